//! Tests of `jwt`.

use std::{fs, net::TcpListener, process::Command};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use berth_testbed::{Authority, Backend, Value, ensure, eventually, json};
use ring::{
    hmac,
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};

use super::{
    key_server::KeyServer,
    site::{Site, config_map, expect, passed_on, secret, with},
    tokens::{Signer, bearing, sign},
};

/// ring cannot make RSA keys, so here is a public one and a token that it verifies.
const RSA_MODULUS: &str = "\
    nRVcPF_8FK6H1AD3F2ab0dhzqxXHtKH3paHbjS2B3Hm_cdYnrQxFIIpBdn96arlxzq8HODZwzIAGL7ZCAgtFpCXdMfCGAjPaCwI_\
    2vpkxI3fkWIgautHAG4SiK8HKNRvECGf3h94rzLScsYzU8V9J9KdziwDl26B4UhG8jgGmJfQydaygkZEtrc2GAfluyLip8yOuYvK\
    32E5rxW_k09dWOjh2Sh7rhff8iBHXDYsDMXmk4RxaEPcMmoO-8_2a7AS6HoyUAkL_rTxuJlMXLtv4Vb0RAHWyTddIunW-3JK_6RC\
    uEEHsr4uMdaUOSU4ARxdzu_QHedb8bR4Jd0Al_Zi6w";
const RSA_TOKEN: &str = "\
    eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.GXx-BsuAMICQ76yAWfwZercCwlxoWDo5JeGPdB4f17xQbo58kWjssrflvQER\
    j3K4QsvPtrH-Lr2f-pJnQmdCeXD8zcQTRIEMtvEvuUiaYIYQIUxvkDZBIamipccN9W3RH9Broo8jhCQlxUazoDT0jF2Bqvk4Z3xx\
    5L2yk2MXFCNus2Q8Klb0AX_Xzpv-VurdhY7_Qd30AERCFNDQGKHd0WX7cUZywR9rrb71AcBs2k_YjrcCA6rcQ1SyNA9ROHLsOneR\
    IHMV1VUoCCqedMleXTJWX_lOnSmfXnWnpeNjWWi8j-LiJLDIEMkPjScXQ0-ZlVIUXJxtnAFt9RYoMuw6KQ";

const ISSUER: &str = "https://login.example.com";

pub(super) async fn local_keys(site: &Site<'_>) {
    let request = site.guard("jwt", site.documented("jwt.md", "jwt-local").await).await;
    let claims = |changes: Value| {
        let mut claims = json!({"iss": ISSUER, "aud": "shop", "sub": "ann", "org": {"id": 7}});
        json_patch::merge(&mut claims, &changes);
        claims
    };
    let signed = |changes| Signer::DOCUMENTED.signs(&request, claims(changes));
    let token = Signer::DOCUMENTED.token(claims(json!({})));
    expect([
        (request.clone(), 401),
        (request.clone().path(&format!("/?access_token={token}")), 200),
        (Signer(2).signs(&request, claims(json!({}))), 401),
        (bearing(&request, &sign("none", claims(json!({})), |_| Vec::new())), 401),
        (signed(json!({"iss": "https://example.org"})), 401),
        (signed(json!({"aud": "bank"})), 403),
        (signed(json!({"exp": 1})), 401),
    ])
    .await;
    let headers = signed(json!({})).header("x-user", "root").echo().await.headers;
    assert_eq!((&*headers["x-user"], &*headers["x-org"]), ("ann", "7"));
    assert_eq!(headers["authorization"], format!("Bearer {token}"));
    assert_eq!(passed_on(signed(json!({"sub": null})).header("x-user", "root"), "x-user").await, None);

    let mut provider = Signer(2).provider("a");
    provider["extractFrom"] = json!({"headers": [{"name": "X-Token", "valuePrefix": "jwt="}], "cookies": ["session"], "params": ["t"]});
    let request = site.guard("extract", json!({"jwt": {"providers": [provider]}})).await;
    let token = Signer(2).token(json!({}));
    expect([
        (with(&request, "x-token", &format!("jwt={token}")), 200),
        (with(&request, "x-token", &token), 401),
        (with(&request, "cookie", &format!("session={token}")), 200),
        (request.clone().path(&format!("/?t={token}")), 200),
        (bearing(&request, &token), 401),
    ])
    .await;
}

pub(super) async fn kinds_of_key(site: &Site<'_>) {
    let random = SystemRandom::new();
    let pkcs8 = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
    let pair = EcdsaKeyPair::from_pkcs8(&ES256, pkcs8.as_ref(), &random).unwrap();
    let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
    let keys = json!({"keys": [
        {"kty": "RSA", "use": "enc", "alg": "RSA-OAEP"},
        {"kty": "RSA", "n": RSA_MODULUS, "e": "AQAB"},
        {"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)},
        {"kty": "oct", "k": BASE64.encode([7; 32])},
    ]});
    site.bed.apply(secret("signing", json!({"any-name": keys.to_string()}))).await;
    let provider = json!({"name": "a", "localJWKS": {"type": "ValueRef", "valueRef": {"kind": "Secret", "name": "signing"}}});
    let request = site.guard("kinds", json!({"jwt": {"providers": [provider]}})).await;
    let mac = |byte| {
        sign("HS256", json!({}), |text| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &[byte; 32]), text).as_ref().to_vec()
        })
    };
    let curve = sign("ES256", json!({}), |text| pair.sign(&random, text).unwrap().as_ref().to_vec());
    expect(
        [(RSA_TOKEN.into(), 200), (curve, 200), (mac(7), 200), (mac(8), 401)]
            .map(|(token, status)| (bearing(&request, &token), status)),
    )
    .await;
}

pub(super) async fn providers_and_tolerance(site: &Site<'_>) {
    site.bed.apply(config_map("second", json!({"a": "ignored", "jwks": Signer(3).key_set()}))).await;
    let second = json!({
        "name": "b", "localJWKS": {"type": "ValueRef", "valueRef": {"name": "second"}},
        "claimToHeaders": [{"claim": "sub", "header": "x-user"}],
    });
    for (name, field, missing, invalid) in [
        ("two", None, 401, 401),
        ("optional", Some("optional"), 200, 401),
        ("lenient", Some("failOpen"), 200, 200),
    ] {
        let mut jwt = json!({"providers": [Signer(2).provider("a"), second]});
        if let Some(field) = field {
            jwt[field] = true.into();
        }
        let request = site.guard(name, json!({"jwt": jwt})).await.header("x-user", "root");
        let signed = |signer| Signer(signer).signs(&request, json!({"sub": "ann"}));
        expect([(request.clone(), missing), (signed(4), invalid)]).await;
        assert_eq!(passed_on(signed(3), "x-user").await.as_deref(), Some("ann"), "{name}");
        // Only the provider that names the header can set it, whichever lets the request pass.
        for (request, _) in [(signed(2), 200), (request.clone(), missing), (signed(4), invalid)]
            .into_iter()
            .filter(|row| row.1 == 200)
        {
            assert_eq!(passed_on(request, "x-user").await, None, "{name}");
        }
    }
}

/// The bed's mounts are its own.
fn mount(arguments: &[&str]) {
    assert!(Command::new("mount").args(arguments).status().unwrap().success(), "mount {arguments:?}");
}

pub(super) async fn remote_keys(site: &Site<'_>) {
    let (bed, ip) = (site.bed, site.bed.ip());
    let (authority, stranger) = (Authority::new("public"), Authority::new("stranger"));
    let hosts = bed.directory().join("hosts");
    fs::write(&hosts, format!("127.0.0.1 localhost home.test.\n{ip} login.example.com. other.test.\n"))
        .unwrap();
    mount(&["--bind", hosts.to_str().unwrap(), "/etc/hosts"]);
    mount(&["-t", "tmpfs", "tmpfs", "/etc/ssl/certs"]);
    fs::write("/etc/ssl/certs/ca-certificates.crt", authority.pem()).unwrap();

    let server = KeyServer::default();
    server.publish(Signer(2).key_set());
    let serve = |port, by: Option<&Authority>| {
        let certificate = by.map(|by| by.issue(&["login.example.com"]));
        server.serve(TcpListener::bind((ip, port)).unwrap(), certificate.as_ref())
    };
    let (_, plain, untrusted) = (serve(443, Some(&authority)), serve(0, None), serve(0, Some(&stranger)));
    // A server of the test's own, which only Envoy's host can reach.
    let home = server.serve(site.envoy.host().enter(|| TcpListener::bind("127.0.0.1:0").unwrap()), None);

    let claims = || json!({"iss": ISSUER, "aud": "shop"});
    let request = site.guard("remote", site.documented("jwt.md", "jwt-remote").await).await;
    expect([(Signer(2).signs(&request, claims()), 200), (Signer(3).signs(&request, claims()), 401)]).await;

    bed.apply(Backend::service("team/login")).await;
    let mut slice = Backend::endpoint_slice("team/login", &[]);
    (slice["endpoints"], slice["ports"]) =
        (json!([{"addresses": [ip]}]), json!([{"name": "http", "port": plain}]));
    bed.apply(slice).await;
    let fetching = async |name, keys: Value| {
        site.guard(name, json!({"jwt": {"providers": [{"name": "a", "remoteJWKS": keys}]}})).await
    };
    for (name, keys, status) in [
        ("by-address", json!({"uri": format!("http://{ip}:{plain}/by-address")}), 200),
        (
            "by-service",
            json!({"uri": "http://unknown.test/by-service", "backendRefs": [{"name": "login", "port": 80}]}),
            200,
        ),
        ("misnamed", json!({"uri": "https://other.test/misnamed"}), 401),
        ("untrusted", json!({"uri": format!("https://login.example.com:{untrusted}/untrusted")}), 401),
        ("home", json!({"uri": format!("http://home.test:{home}/home")}), 401),
    ] {
        expect([(Signer(2).signs(&fetching(name, keys).await, claims()), status)]).await;
        assert_eq!(server.requests(&format!("/{name}")) > 0, status == 200, "{name}");
    }

    let url = |path| format!("http://other.test:{plain}/{path}");
    let _ = fetching("eager", json!({"uri": url("fail/eager")})).await;
    let _ = fetching("patient", json!({"uri": url("fail/patient"), "failedRefetchDuration": "1h"})).await;
    let brief = fetching("brief", json!({"uri": url("brief"), "cacheDuration": "1s"})).await;
    for request in [&brief, &request] {
        expect([(Signer(2).signs(request, claims()), 200)]).await;
    }
    server.publish(Signer(3).key_set());
    Signer(3).signs(&brief, claims()).answers(200).await;
    expect([(Signer(3).signs(&request, claims()), 401)]).await;
    let fetches = || ["/fail/eager", "/fail/patient"].map(|path| server.requests(path));
    let [eager, patient] = fetches();
    eventually("two more fetches", async || {
        ensure!(fetches()[0] >= eager + 2, "{:?}", fetches());
        Ok(())
    })
    .await;
    assert_eq!(fetches()[1], patient);
    for name in ["eager", "brief", "misnamed", "untrusted", "home"] {
        bed.delete("SecurityPolicy", &format!("team/{name}")).await;
    }
}
