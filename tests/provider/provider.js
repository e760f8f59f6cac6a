// An OpenID provider with its own login and consent pages, which take any name and password.
//
//   node provider.js SETTINGS
//
// SETTINGS is JSON. Access tokens are JWTs, and those of the client `brief` last two seconds. `/token?flaky` fails every
// other call and does not say when its tokens expire, and `/moved/PATH` redirects to `/PATH`.
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import http from 'node:http';
import https from 'node:https';
import Provider from 'oidc-provider';

const { issuer, plainPort, clients, cert, key } = JSON.parse(process.argv[2]);
const signing = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey;
const provider = new Provider(issuer, {
  clients: clients.map((client) => ({ grant_types: ['authorization_code', 'refresh_token'], ...client })),
  jwks: { keys: [signing.export({ format: 'jwk' })] },
  cookies: { keys: [randomUUID()] },
  claims: { openid: ['sub'], email: ['email'] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@example.com` }) }),
  issueRefreshToken: () => true,
  ttl: { AccessToken: (_context, _token, client) => (client.clientId === 'brief' ? 2 : 3600) },
  features: {
    resourceIndicators: {
      defaultResource: () => 'urn:default',
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: 'email', accessTokenFormat: 'jwt' }),
    },
  },
});

let calls = 0;
provider.use(async (context, next) => {
  if (context.path.startsWith('/moved/')) return context.redirect(context.path.slice('/moved'.length));
  const isFlaky = context.querystring === 'flaky';
  if (isFlaky && calls++ % 2 === 0) return void (context.status = 503);
  await next();
  if (isFlaky) delete context.body.expires_in;
});

const { hostname, port } = new URL(issuer);
http.createServer(provider.callback()).listen(plainPort, hostname, () => {
  https.createServer({ cert, key }, provider.callback()).listen(Number(port), hostname, () => console.log('listening'));
});
