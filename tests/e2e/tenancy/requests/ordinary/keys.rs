//! Key sets whose server is down, and Secrets that an editor on Windows has saved.

use std::net::TcpListener;

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_testbed::{Authority, Value, gateway, json};

use super::{Tenant, header_of, only, rule};
use crate::security::{key_server::KeyServer, tokens::Signer};

pub(super) async fn keys_outlast_edits_while_their_server_is_down(tenant: &Tenant<'_>) {
    let (ip, server) = (tenant.bed.ip(), KeyServer::default());
    server.publish(Signer(2).key_set());
    let port = server.serve(TcpListener::bind((ip, 0)).unwrap(), None);
    tenant.service_at("login", "http", port).await;

    let guard = async |name: &str, provider: Value| {
        let jwt = json!({"jwt": {"providers": [provider]}});
        tenant.policy("SecurityPolicy", name, &format!("HTTPRoute/web/{name}"), jwt).await;
        tenant.get(&format!("/{name}")).answers(401).await;
    };
    let remote = |uri: String| json!({"name": "a", "remoteJWKS": {"uri": uri, "cacheDuration": "2s"}});
    let signed = |signer, name| Signer(signer).signs(&tenant.get(&format!("/{name}")), json!({}));
    tenant.rules(["address", "service", "other"].map(|name| rule(name, only("web"), json!({}))).into()).await;
    for (name, uri) in [("address", format!("http://{ip}:{port}")), ("service", "http://login/keys".into())] {
        guard(name, remote(uri)).await;
        signed(2, name).answers(200).await;
    }
    let all_pass = async |signer| {
        for name in ["address", "service"].into_iter().cycle().take(16) {
            assert_eq!(signed(signer, name).send().await.unwrap().status, 200, "{name}");
        }
    };

    server.publish("<h1>Back soon</h1>".into());
    tenant.endpoints("login", &[]).await;
    guard("other", Signer(4).provider("b")).await;
    all_pass(2).await;
    let late = json!({"headers": {"lateResponseHeaders": {"set": [{"name": "x-new", "value": "listener"}]}}});
    tenant.policy("ClientTrafficPolicy", "late", "Gateway/web", late).await;
    header_of(&tenant.get("/"), "x-new").await;
    all_pass(2).await;

    server.publish(Signer(3).key_set());
    signed(3, "address").answers(200).await;
    signed(2, "address").answers(401).await;
}

/// With a byte-order mark and CRLF, in base64.
fn saved(texts: &[&str], is_utf16: bool) -> String {
    let text: String =
        texts.iter().flat_map(|text| ["\u{feff}".to_owned(), text.replace('\n', "\r\n")]).collect();
    STANDARD.encode(match is_utf16 {
        true => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        false => text.into_bytes(),
    })
}

pub(super) async fn secrets_may_be_saved_on_windows(tenant: &Tenant<'_>) {
    let (authority, stranger) = (Authority::new("own"), Authority::new("stranger"));
    let certificate = authority.issue(&["example.com"]);
    let (mut web, mut rules) = (gateway(&tenant.key("web"), "berth", &[80]), Vec::new());
    for (encoding, port, is_utf16) in [("utf8", 443, false), ("utf16", 444, true)] {
        let apply = async |kind: &str, name: &str, entries: &[(&str, &[&str])]| {
            let metadata = json!({"namespace": tenant.namespace, "name": format!("{name}-{encoding}")});
            let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
            object[if kind == "Secret" { "data" } else { "binaryData" }] =
                entries.iter().map(|(key, texts)| (*key, saved(texts, is_utf16))).collect();
            tenant.objects.apply(object).await;
            metadata["name"].clone()
        };
        let chain = [&*certificate.pem, &authority.pem()];
        let tls = apply("Secret", "tls", &[("tls.crt", &chain), ("tls.key", &[&certificate.key_pem])]).await;
        let ca = apply("ConfigMap", "ca", &[("ca.crt", &[&stranger.pem(), &authority.pem()])]).await;
        let listener = json!({"name": encoding, "port": port, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": tls}]}});
        web["spec"]["listeners"].as_array_mut().unwrap().push(listener);
        let clients = json!({"tls": {"clientValidation": {"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": ca}]}}});
        tenant.policy("ClientTrafficPolicy", encoding, &format!("Gateway/web/{encoding}"), clients).await;

        let users =
            apply("Secret", "users", &[(".htpasswd", &["ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\n"])]).await;
        let keys = apply("Secret", "keys", &[("ann", &["sesame\n"])]).await;
        let jwks = apply("ConfigMap", "jwks", &[("jwks", &[&(Signer(2).key_set() + "\n")])]).await;
        let provider = json!({"name": "a", "localJWKS": {"type": "ValueRef", "valueRef": {"name": jwks}}});
        for (kind, spec) in [
            ("basic", json!({"basicAuth": {"users": {"name": users}}})),
            (
                "key",
                json!({"apiKeyAuth": {"credentialRefs": [{"name": keys}], "extractFrom": [{"headers": ["x-key"]}]}}),
            ),
            ("jwt", json!({"jwt": {"providers": [provider]}})),
        ] {
            let name = format!("{kind}-{encoding}");
            tenant.policy("SecurityPolicy", &name, &format!("HTTPRoute/web/{name}"), spec).await;
            rules.push(rule(&name, only("web"), json!({})));
        }
    }
    tenant.objects.apply(web).await;
    tenant.rules(rules).await;
    for (encoding, port) in [("utf8", 443), ("utf16", 444)] {
        let secure = tenant.site.request(&tenant.key("web"), port).await.tls("example.com", &authority.pem());
        let get = |kind| secure.clone().client_certificate(&certificate).path(&format!("/{kind}-{encoding}"));
        for (kind, header, value) in [
            ("basic", "authorization", format!("Basic {}", STANDARD.encode("ann:password"))),
            ("key", "x-key", "sesame".into()),
            ("jwt", "authorization", format!("Bearer {}", Signer(2).token(json!({})))),
        ] {
            get(kind).answers(401).await;
            get(kind).header(header, &value).answers(200).await;
        }
        assert!(secure.send().await.is_err(), "a client without a certificate was served");
    }
}
