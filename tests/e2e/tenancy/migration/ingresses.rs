//! The Ingresses whose behaviour is tested. Each has the host `NAME.example.com`, unless it joins another's.

use std::net::Ipv4Addr;

use berth_testbed::{Value, json};

/// A path is `TYPE PATH SERVICE`, or that with `:PORT`.
fn ingress(key: &str, host: &str, annotations: &[(&str, &str)], paths: &[&str]) -> Value {
    let (namespace, name) = key.split_once('/').unwrap_or(("shop", key));
    let path = |text: &&str| {
        let [r#type, path, service] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text}") };
        let r#type = if r#type == "Text" { "ImplementationSpecific" } else { r#type };
        json!({"pathType": r#type, "path": path, "backend": backend(service)})
    };
    let annotations =
        annotations.iter().map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), *value));
    let rule = json!({"host": format!("{host}.example.com"), "http": {"paths": paths.iter().map(path).collect::<Value>()}});
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
        "metadata": {"namespace": namespace, "name": name, "annotations": annotations.collect::<Value>()},
        "spec": {"ingressClassName": "nginx", "rules": [rule]},
    })
}

fn backend(text: &str) -> Value {
    let (name, port) = text.split_once(':').unwrap_or((text, "80"));
    let port = port.parse().map_or_else(|_| json!({"name": port}), |number: u16| json!({"number": number}));
    json!({"service": {"name": name, "port": port}})
}

fn with(mut ingress: Value, field: &str, value: Value) -> Value {
    ingress["spec"][field] = value;
    ingress
}

pub(super) fn all(client: Ipv4Addr) -> Vec<Value> {
    let client = &client.to_string();
    let whole = |name, annotations: &[(&str, &str)]| ingress(name, name, annotations, &["Prefix / a"]);
    let secure = |ingress: Value| {
        let tls = json!([{"hosts": [ingress["spec"]["rules"][0]["host"]], "secretName": "tls"}]);
        with(ingress, "tls", tls)
    };
    let on = |host, name: &str, annotations: &[(&str, &str)]| {
        ingress(name, host, annotations, &[&format!("Prefix /{name} a")])
    };
    let canary = |name, annotations: &[(&str, &str)]| {
        let annotations = [annotations, &[("canary", "true")]].concat();
        [
            on("canary", name, &[]),
            ingress(&format!("{name}-next"), "canary", &annotations, &[&format!("Prefix /{name} b")]),
        ]
    };
    let basic = |secret| [("auth-type", "basic"), ("auth-secret", secret), ("auth-realm", "staff")];
    let mut all = vec![
        ingress(
            "paths",
            "paths",
            &[],
            &[
                "Exact /exact a",
                "Prefix /dir b",
                "Text /text a",
                "Prefix /text/deep b",
                "Text /te c",
                "Prefix /named c:http",
            ],
        ),
        with(ingress("default", "default", &[], &["Prefix /own a"]), "defaultBackend", backend("b")),
        // These are the examples of ingress-nginx's page on path matching.
        ingress("plain", "regex", &[], &["Prefix /foo/bar a", "Prefix /foo/bar/ b", "Exact /exact a"]),
        ingress("rewritten", "regex", &[("rewrite-target", "/$1")], &["Text /foo/bar/(.+) c"]),
        ingress(
            "order",
            "order",
            &[("use-regex", "true")],
            &["Prefix /foo/bar/bar a", "Text /foo/bar/[A-Z0-9]{3} b", "Text /(.*) c"],
        ),
        ingress("order-api", "order", &[], &["Prefix /api a"]),
        ingress(
            "strip",
            "rewrite",
            &[("rewrite-target", "/$2"), ("x-forwarded-prefix", "/app")],
            &["Text /app(/|$)(.*) a"],
        ),
        ingress(
            "fixed",
            "rewrite",
            &[("rewrite-target", "/index"), ("upstream-vhost", "inner.example")],
            &["Prefix /fixed b"],
        ),
        secure(whole("secure", &[])),
        ingress("secure-open", "secure", &[("ssl-redirect", "false")], &["Prefix /open b"]),
        secure(whole("www.forced", &[("force-ssl-redirect", "true"), ("from-to-www-redirect", "true")])),
        on("redirect", "moved", &[("permanent-redirect", "https://new.example.org/home")]),
        on(
            "redirect",
            "kept",
            &[
                ("permanent-redirect", "https://new.example.org$request_uri"),
                ("permanent-redirect-code", "308"),
            ],
        ),
        on("redirect", "away", &[("temporal-redirect", "http://new.example.org:8080/later")]),
        whole("root", &[("app-root", "/app"), ("server-alias", "alias.example.com")]),
        on("limits", "default-size", &[]),
        on("limits", "small", &[("proxy-body-size", "1k")]),
        on("limits", "unlimited", &[("proxy-body-size", "0")]),
        on("limits", "slow", &[("proxy-read-timeout", "1")]),
        on("limits", "rate", &[("limit-rpm", "1"), ("limit-burst-multiplier", "3")]),
        on("limits", "exempt", &[("limit-rpm", "1"), ("limit-whitelist", client)]),
        on("guards", "inside", &[("whitelist-source-range", &format!("192.0.2.0/24, {client}"))]),
        on("guards", "outside", &[("allowlist-source-range", "192.0.2.0/24")]),
        on("guards", "denied", &[("denylist-source-range", client)]),
        on("guards", "not-denied", &[("denylist-source-range", "192.0.2.0/24")]),
        on("guards", "basic", &basic("sha")),
        on("guards", "bcrypt", &basic("bcrypt")),
        on("guards", "digest", &[("auth-type", "digest"), ("auth-secret", "sha")]),
        on("guards", "snippet", &[("configuration-snippet", "deny all;")]),
        on("guards", "firewall", &[("enable-modsecurity", "true")]),
        on(
            "guards",
            "external",
            &[("auth-url", "http://login.blog.svc.cluster.local/check"), ("auth-response-headers", "x-user")],
        ),
        on("guards", "cors", &[("enable-cors", "true"), ("cors-allow-origin", "https://*.example.org")]),
        on("guards", "any-origin", &[("enable-cors", "true")]),
        ingress("guards", "guards", &[], &["Prefix / b"]),
        secure(ingress("mutual", "mutual", &[("auth-tls-secret", "shop/ca")], &["Prefix /admin a"])),
        ingress("mutual-other", "mutual", &[], &["Prefix / b"]),
        ingress(
            "sticky",
            "affinity",
            &[
                ("affinity", "cookie"),
                ("session-cookie-name", "route"),
                ("session-cookie-max-age", "600"),
                ("session-cookie-secure", "true"),
            ],
            &["Prefix /sticky pair"],
        ),
        ingress(
            "persistent",
            "affinity",
            &[("affinity", "cookie"), ("affinity-mode", "persistent")],
            &["Prefix /persistent pair"],
        ),
        ingress("hashed", "affinity", &[("upstream-hash-by", "$http_x_user")], &["Prefix /hashed pair"]),
        ingress("spread", "affinity", &[], &["Prefix /spread pair"]),
        secure(ingress("grpc", "grpc", &[("backend-protocol", "GRPC")], &["Prefix / a"])),
        ingress(
            "verified",
            "protocol",
            &[
                ("backend-protocol", "HTTPS"),
                ("proxy-ssl-verify", "on"),
                ("proxy-ssl-secret", "shop/ca"),
                ("proxy-ssl-name", "inner.example"),
            ],
            &["Prefix /verified c:https"],
        ),
        ingress("https", "protocol", &[("backend-protocol", "HTTPS")], &["Prefix /unverified b:443"]),
        ingress("through", "through", &[("ssl-passthrough", "true")], &["Prefix / b:443"]),
        secure(whole("shared", &[])),
        ingress("blog/posts", "shared", &[], &["Prefix /blog login"]),
    ];
    all.extend(canary(
        "header",
        &[("canary-by-header", "x-next"), ("canary-by-cookie", "next"), ("canary-weight", "0")],
    ));
    all.extend(canary(
        "full",
        &[("canary-by-header", "x-next"), ("canary-by-cookie", "next"), ("canary-weight", "100")],
    ));
    all.extend(canary("value", &[("canary-by-header", "x-next"), ("canary-by-header-value", "yes")]));
    all.extend(canary("pattern", &[("canary-by-header", "x-next"), ("canary-by-header-pattern", "^v[2-9]")]));
    all.extend(canary("half", &[("canary-weight", "500"), ("canary-weight-total", "1000")]));
    all
}
