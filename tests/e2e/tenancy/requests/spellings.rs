//! Hosts, paths, server names and headers that Envoy and a backend could read differently.

use berth_testbed::{Authority, Bed, Objects, Request, Value, gateway, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{accepted, route};
use crate::{
    explain::{ask, assert_foretold, resolve},
    security::{
        site::{PASSWORD, WEB, api_key_auth, as_ann, basic_auth, policy, secret, user},
        tokens::Signer,
    },
    tenancy::site::Site,
};

/// Each request, without credentials, and its status. The route for every host and path answers 200.
const CASES: &str = r"
admin.test / 401
admin.test. / 401
admin.test.:80 / 401
ADMIN.Test.:8080 / 401
a.wild.test. / 401
admin.test.. / 400
admin.test:80:80 / 400
me@admin.test / 400
other.test. / 200
[fd00::1]:80 / 200
app.test /admin 401
app.test //admin 401
app.test /%61dmin 401
app.test /a/../admin 401
app.test /a/%2e%2E/admin 401
app.test /a\..\admin 401
app.test /a/..;b/admin 401
app.test /a/%2e%2e;/admin 400
app.test /%2e;/admin 400
app.test /admin%2Fusers 307
app.test /admin;a 400
app.test /admin;a=b/users 400
app.test /;a/admin 400
app.test /admin/users;a 401
app.test /administrator;a 200
app.test /;jsessionid=1?/;/ 200
app.test /shop;jsessionid=1?admin;a 200
app.test /v1/all:delete 401
app.test /v1/all%3adelete 400
app.test /v1;a/all:delete 400
app.test /v1/all:delete;a?b 400
app.test /v1/all%3Aread 200
app.test /caf%C3%A9 401
app.test /caf%c3%a9 400
app.test /files/7/raw 401
app.test /files/7;a/raw 400
app.test /files/7/view?a;b 200
";

#[test]
fn no_spelling_of_a_host_a_path_or_a_header_gets_past_a_guard() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, backend) = site.tenant("team").await;
        tenant.apply(secret("users", json!({".htpasswd": user("ann", PASSWORD)}))).await;
        tenant.apply(secret("keys", json!({"robot": PASSWORD}))).await;
        let request = site.request(WEB, 80).await;

        let mut hosts = route("team/hosts", "admin.test", &[("PathPrefix", "/")]);
        hosts["spec"]["hostnames"] = json!(["admin.test", "*.wild.test"]);
        let paths = [
            ("PathPrefix", "/admin"),
            ("Exact", "/v1/all:delete"),
            ("Exact", "/caf%C3%A9"),
            ("RegularExpression", "/files/[0-9]+/raw"),
        ];
        for route in [hosts, route("team/paths", "app.test", &paths)] {
            guard(&tenant, route, json!({"basicAuth": basic_auth()})).await;
        }
        request.clone().host("app.test").path("/admin").answers(401).await;
        let cluster = resolve(bed).await;
        for case in CASES.lines().filter(|line| !line.is_empty()) {
            let [host, path, status] = case.split(' ').collect::<Vec<_>>()[..] else { panic!("{case}") };
            let sent = request.clone().host(host).path(path);
            assert_eq!(sent.send().await.unwrap().status.to_string(), status, "{case}");
            let explanation =
                ask(&cluster, WEB, "GET", &format!("http://a{path}"), &[format!("host: {host}")]);
            assert_foretold(&explanation, as_ann(&sent).send().await.ok().as_ref());
            assert_eq!(explanation.notes.is_empty(), status != "401", "{case}");
        }
        assert_eq!(request.clone().http2().host("admin.test.:80").send().await.unwrap().status, 401);

        denials(&tenant, &request).await;
        aliases(&tenant, &request).await;

        let authority = Authority::new("team");
        backend.serve_tls(&authority.issue(&["admin.test"]), None).await;
        server_names(bed, &site, &tenant, &authority).await;
        assert_eq!(bed.replicas()[0].metric("berth_xds_rejections_total").await, 0);
        site.finish().await;
    });
}

async fn guard(tenant: &Objects, route: Value, spec: Value) {
    let (kind, name) = (route["kind"].as_str().unwrap(), route["metadata"]["name"].as_str().unwrap());
    tenant.apply(&route).await;
    accepted(tenant, policy(name, kind, name, spec)).await;
}

async fn denials(tenant: &Objects, request: &Request) {
    let anybody = json!({"clientCIDRs": ["0.0.0.0/0"]});
    let rules = json!([
        {"action": "Deny", "principal": anybody, "operation": {"path": {"value": "/a/b"}}},
        {"action": "Deny", "principal": {"headers": [{"name": "host", "values": ["no.rules.test"]}]}},
        {"action": "Allow", "principal": anybody, "operation": {"path": {"value": "/a"}}},
    ]);
    let route = route("team/rules", "*.rules.test", &[("PathPrefix", "/")]);
    guard(tenant, route, json!({"authorization": {"rules": rules}})).await;
    request.clone().host("a.rules.test").answers(403).await;
    for (host, path, status) in [
        ("a.rules.test", "/a/c;d", 200),
        ("a.rules.test", "/a/b;c", 403),
        ("a.rules.test", "/a/;c/b/d", 400),
        ("a.rules.test", "/a/b;c/d", 403),
        ("a.rules.test", "/a/%2E.;/c", 400),
        ("NO.rules.test.:80", "/a", 403),
    ] {
        assert_eq!(
            request.clone().host(host).path(path).send().await.unwrap().status,
            status,
            "{host}{path}"
        );
    }
}

async fn aliases(tenant: &Objects, request: &Request) {
    let mut provider = Signer(1).provider("a");
    provider["extractFrom"] = json!({"headers": [{"name": "x_token"}]});
    provider["claimToHeaders"] = json!([
        {"claim": "sub", "header": "x-claimed-by"}, {"claim": "sub", "header": "x_claimed_by"},
        {"claim": "absent", "header": "x-absent"},
    ]);
    let (mut basic, mut keys) = (basic_auth(), api_key_auth());
    (basic["forwardUsernameHeader"], keys["forwardClientIDHeader"]) = ("x-name".into(), "x-client".into());
    let service = json!({"backendRefs": [{"name": "web", "port": 80}], "headersToBackend": ["x-granted"]});
    let judged = json!({"action": "Deny", "principal": {"headers": [{"name": "x-judged", "values": ["1"]}]}});
    let spec = json!({
        "jwt": {"providers": [provider]}, "basicAuth": basic, "apiKeyAuth": keys, "extAuth": {"http": service},
        "authorization": {"defaultAction": "Allow", "rules": [judged]},
    });
    let mut filtered = route("team/headers", "headers.test", &[("PathPrefix", "/")]);
    let edits = json!({"remove": ["x-user", "x-token"], "set": [{"name": "x-set", "value": "ours"}]});
    filtered["spec"]["rules"][0]["filters"] =
        json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": edits}]);
    let mut early = policy(
        "early",
        "Gateway",
        "web",
        json!({"headers": {"earlyRequestHeaders": {"remove": ["x-early"]}}}),
    );
    early["kind"] = "ClientTrafficPolicy".into();
    accepted(tenant, early).await;
    guard(tenant, filtered, spec).await;

    // Its service is never reached, and cannot say which headers it would have set.
    let service = json!({"failOpen": true, "grpc": {"backendRefs": [{"name": "web", "port": 80}]}});
    let unlisted = route("team/grpc", "grpc.test", &[("PathPrefix", "/")]);
    guard(tenant, unlisted, json!({"extAuth": service})).await;
    let last = route("team/last", "last.test", &[("PathPrefix", "/")]);
    guard(tenant, last, json!({"authorization": {}})).await;
    request.clone().host("last.test").answers(403).await;

    let own = "x_forwarded_for x-forwarded_proto x_forwarded_client_cert x_envoy_external_address x_request_id x_early";
    let ruled = "x_user x.user x_set x-claimed_by x_absent x_name x_client x_granted x_judged";
    let ordinary = "session_id x_user_agent";
    let all = [own, ruled, ordinary].join(" ");
    let token = Signer(1).token(json!({"sub": "ann"}));
    let forged = all.split(' ').fold(as_ann(request), |request, name| request.header(name, "forged"));
    let forged = forged.header("x-key", PASSWORD).header("x_token", &token);
    for (host, passing) in
        [("headers.test", ordinary), ("open.test", &format!("{ruled} {ordinary}")), ("grpc.test", "")]
    {
        for request in [forged.clone(), forged.clone().http2()] {
            let headers = request.host(host).echo().await.headers;
            let passed: Vec<_> = all.split(' ').filter(|name| headers.contains_key(*name)).collect();
            assert_eq!(passed.join(" "), passing, "{host}");
        }
    }
    let headers = forged.host("headers.test").echo().await.headers;
    let set = ["x-claimed-by", "x_claimed_by", "x-name", "x-client", "x-set"].map(|name| &*headers[name]);
    assert_eq!(set, ["ann", "ann", "ann", "robot", "ours"]);
}

async fn server_names(bed: &Bed, site: &Site<'_>, tenant: &Objects, authority: &Authority) {
    let mut passthrough = gateway("team/tls", "berth", &[443]);
    passthrough["spec"]["listeners"][0]["protocol"] = "TLS".into();
    passthrough["spec"]["listeners"][0]["tls"] = json!({"mode": "Passthrough"});
    // Only this version allows a route for every name.
    let route = |name: &str, hostnames: &[&str]| {
        json!({
            "apiVersion": "gateway.networking.k8s.io/v1alpha2", "kind": "TLSRoute",
            "metadata": {"namespace": "team", "name": name},
            "spec": {
                "parentRefs": [{"name": "tls"}], "hostnames": hostnames,
                "rules": [{"backendRefs": [{"name": "web", "port": 443}]}],
            },
        })
    };
    tenant.apply(passthrough).await;
    tenant.apply(route("rest", &[])).await;
    guard(tenant, route("tls", &["admin.test"]), json!({"authorization": {}})).await;
    tenant.programmed("team/tls").await;
    let address = site.bystander.envoy.address(bed.target_port("team/tls", 443).await);
    for (name, answered) in
        [("other.test", true), ("admin.test", false), ("ADMIN.test", false), ("admin.test.", false)]
    {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(&client_hello(name, authority).await).await.unwrap();
        assert_eq!(stream.read_u8().await.is_ok(), answered, "{name}");
    }
}

/// TLS libraries tidy a server name, so one of the same length is replaced in what they send.
async fn client_hello(name: &str, authority: &Authority) -> Vec<u8> {
    let (listener, tidy) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), "x".repeat(name.len()));
    let request = Request::to(listener.local_addr().unwrap()).tls(&tidy, &authority.pem());
    let client = tokio::spawn(async move { request.send().await });
    let (mut stream, mut hello) = (listener.accept().await.unwrap().0, vec![0; 5]);
    stream.read_exact(&mut hello).await.unwrap();
    hello.resize(5 + usize::from(u16::from_be_bytes([hello[3], hello[4]])), 0);
    stream.read_exact(&mut hello[5..]).await.unwrap();
    client.abort();
    let at = hello.windows(tidy.len()).position(|window| window == tidy.as_bytes()).unwrap();
    hello[at..at + name.len()].copy_from_slice(name.as_bytes());
    hello
}
