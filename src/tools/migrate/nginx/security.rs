//! Converts the annotations for source ranges, authentication and CORS to a SecurityPolicy, and closes an Ingress
//! whose guard cannot be carried.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    Context,
    annotations::{Annotations, Closed, local_key, parse_flag, split},
    filters,
    traffic::{Traffic, duration},
    upstream,
};
use crate::{
    api::Kind,
    base::key::ObjectKey,
    tools::migrate::{Output, input::Source},
};

/// nginx sends the service every header. Envoy always sends `Host` and `Authorization`.
const HEADERS_TO_SERVICE: [&str; 7] =
    ["cookie", "accept", "user-agent", "x-api-key", "x-forwarded-for", "x-forwarded-proto", "x-request-id"];
const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";

/// The fields of the policy, with none that is null.
pub(super) fn read(
    annotations: &mut Annotations,
    source: &Source,
    traffic: &mut Traffic,
    cx: &Context,
    output: &mut Output,
) -> Value {
    close_for_uncarried(annotations);
    let parts = [
        ("authorization", source_ranges(annotations, cx)),
        ("basicAuth", basic(annotations, source, cx)),
        ("extAuth", external(annotations, source, traffic, cx, output)),
        ("cors", cors(annotations)),
    ];
    let guards = parts.iter().filter(|(name, part)| *name != "cors" && part.is_some()).count();
    if annotations.own("satisfy") == Some("any") && guards > 1 {
        annotations.lose("satisfy", "a request must pass every guard, and not just one");
    }
    parts.into_iter().filter_map(|(name, part)| Some((name, part?))).collect()
}

fn close_for_uncarried(annotations: &mut Annotations) {
    const SNIPPET: &str = "Envoy cannot run nginx's directives, which may refuse requests";
    for (name, what) in [("configuration-snippet", Closed::Paths), ("server-snippet", Closed::Hosts)] {
        if annotations.own(name).is_some() {
            annotations.close(what, name, SNIPPET);
        }
    }
    annotations.skip("auth-tls-");
    if annotations.own("auth-tls-secret").is_some()
        && annotations.own("auth-tls-verify-client") != Some("off")
    {
        let cause = "is not carried: validate client certificates with a ClientTrafficPolicy";
        annotations.close(Closed::Hosts, "auth-tls-secret", cause);
    }
    annotations.skip("modsecurity-transaction-id");
    for name in ["enable-modsecurity", "enable-owasp-core-rules"] {
        if annotations.text(name).is_some_and(|text| parse_flag(text) != Some(false)) {
            annotations.close(
                Closed::Paths,
                name,
                "Envoy has no ModSecurity: attach a firewall with an EnvoyExtensionPolicy",
            );
        }
    }
}

pub(super) fn block(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.into())).map(|block: IpNet| block.trunc())
}

fn source_ranges(annotations: &mut Annotations, cx: &Context) -> Option<Value> {
    let allow = if annotations.own("allowlist-source-range").is_some() { "allowlist" } else { "whitelist" };
    let rule = |action, list: &str| {
        let blocks =
            split(list).into_iter().map(|text| Some(block(text)?.to_string())).collect::<Option<Vec<_>>>();
        Some(json!({"action": action, "principal": {"clientCIDRs": blocks.filter(|it| !it.is_empty())?}}))
    };
    let mut rules = Vec::new();
    if let Some(list) = cx.controller.setting("block-cidrs") {
        // Without `defaultAction`, the rule that could not be read denies everything.
        let Some(blocked) = rule("Deny", list) else { return Some(json!({})) };
        rules.push(blocked);
    }
    let mut otherwise = "Allow";
    for (name, action) in
        [("denylist-source-range".to_owned(), "Deny"), (format!("{allow}-source-range"), "Allow")]
    {
        let Some(list) = annotations.text(&name) else { continue };
        match rule(action, list) {
            None => annotations.close(Closed::Paths, &name, "must be a list of addresses or blocks of them"),
            Some(_) if cx.controller.is_behind_proxy => {
                annotations.close(
                    Closed::Paths,
                    &name,
                    "would judge the address of the proxy in front, and not the client's",
                );
            }
            Some(rule) => rules.push(rule),
        }
        otherwise = if action == "Allow" { "Deny" } else { otherwise };
    }
    annotations.skip("whitelist-source-range");
    (!rules.is_empty()).then(|| json!({"defaultAction": otherwise, "rules": rules}))
}

fn basic(annotations: &mut Annotations, source: &Source, cx: &Context) -> Option<Value> {
    annotations.skip("auth-secret");
    annotations.skip("auth-realm");
    let r#type = annotations.own("auth-type")?;
    let key = annotations.own("auth-secret").and_then(|written| local_key(written, &source.key.namespace));
    let (name, cause) = match key {
        _ if r#type != "basic" => ("auth-type", "Envoy has only basic authentication".into()),
        _ if annotations.own("auth-secret-type") == Some("auth-map") => {
            ("auth-secret-type", "Berth reads one htpasswd file, under the key auth".into())
        }
        None => ("auth-type", "needs an auth-secret in the Ingress's own namespace".into()),
        Some(key) => match cx.input.get(Kind::Secret, &key).map(unusable_users) {
            Some(Some(cause)) => ("auth-secret", format!("Secret {key} {cause}")),
            usable => {
                if usable.is_none() {
                    let message = "was not read, and the paths answer 500 unless all its hashes are those of `htpasswd -s`";
                    annotations.note("auth-secret", &format!("Secret {key} {message}"));
                }
                return Some(json!({"users": {"name": key.name}}));
            }
        },
    };
    annotations.close(Closed::Paths, name, &cause);
    None
}

/// Quotes nothing of the Secret.
fn unusable_users(secret: &Source) -> Option<String> {
    let entry =
        |key: &str| match (secret.value["stringData"][key].as_str(), secret.value["data"][key].as_str()) {
            (Some(text), _) => Some(text.to_owned()),
            (None, encoded) => Some(String::from_utf8_lossy(&STANDARD.decode(encoded?).ok()?).into_owned()),
        };
    let Some(file) = entry(".htpasswd").or_else(|| entry("auth")) else {
        return Some("has no key auth".into());
    };
    let users = file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let others = users.filter(|line| !line.contains(":{SHA}")).count();
    let remedy =
        "Envoy checks only SHA-1, and not bcrypt, MD5 or crypt: set the passwords again with `htpasswd -s`";
    (others > 0).then(|| format!("has other hashes for {others} of its users. {remedy}"))
}

fn external(
    annotations: &mut Annotations,
    source: &Source,
    traffic: &mut Traffic,
    cx: &Context,
    output: &mut Output,
) -> Option<Value> {
    let inherits =
        annotations.flag("enable-global-auth") != Some(false) && annotations.own("auth-url").is_none();
    let name = |part: &str| format!("{}auth-{part}", if inherits { "global-" } else { "" });
    for part in [
        "method",
        "signin",
        "response-headers",
        "request-redirect",
        "cache-",
        "always-set-cookie",
        "snippet",
        "proxy-set-headers",
    ] {
        annotations.skip(&format!("auth-{part}"));
    }
    let (url, written) = (name("url"), annotations.text(&name("url"))?);
    let parsed =
        written.parse::<http::Uri>().ok().filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
    let Some(uri) = parsed.filter(|it| !written.contains(['$', '@']) && it.host().is_some()) else {
        let cause = "must be a URL with no variable and no password. For single sign-on, use oidc in a SecurityPolicy";
        annotations.close(Closed::Paths, &url, cause);
        return None;
    };
    if uri.path().ends_with("/oauth2/auth") {
        let cause =
            "oauth2-proxy allows a request with 202, and Envoy takes only 200: use oidc in a SecurityPolicy";
        annotations.close(Closed::Paths, &url, cause);
        return None;
    }
    for part in ["snippet", "proxy-set-headers"].map(name) {
        if annotations.text(&part).is_some() {
            annotations.close(Closed::Paths, &part, "is not carried, and the service may decide by it");
        }
    }
    annotations.note(
        &url,
        "the service must allow with 200. It gets the request's own method and Host, and no X-Original-URL",
    );
    for part in ["method", "request-redirect", "cache-key", "always-set-cookie"] {
        annotations.lose(&name(part), "Envoy has no such setting for an authorization service");
    }
    if let Some(page) = annotations.text(&name("signin")) {
        let redirect = filters::location(page.split_once('?').map_or(page, |(start, _)| start), 302);
        annotations
            .lose(&name("signin"), "Envoy cannot tell the sign-in page which address the client asked for");
        redirect.into_iter().for_each(|redirect| traffic.replace_status(401, json!({"redirect": redirect})));
    }
    let service = json!({
        "backendRefs": [service(&uri, source, cx, output)],
        "pathOverride": uri.query().map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path())),
        "headersToBackend": annotations.list(&name("response-headers")),
    });
    // A header that the service is sent is not removed from the request, so a client could forge its answer.
    let answered = annotations.list(&name("response-headers")).unwrap_or_default();
    let sent = HEADERS_TO_SERVICE
        .iter()
        .filter(|sent| **sent == "cookie" || !answered.iter().any(|it| it.eq_ignore_ascii_case(sent)));
    Some(json!({"http": service, "headersToExtAuth": sent.collect::<Vec<_>>(), "statusOnError": 500}))
}

/// A Service for a name in the cluster, and a Backend for any other.
fn service(uri: &http::Uri, source: &Source, cx: &Context, output: &mut Output) -> Value {
    let (host, is_secure) =
        (uri.host().unwrap_or_default().to_lowercase(), uri.scheme_str() == Some("https"));
    let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let bare = host.trim_end_matches('.');
    let local = bare.strip_suffix(&*cx.settings.cluster_domain).map_or(bare, |it| it.trim_end_matches('.'));
    let key = local
        .strip_suffix(".svc")
        .unwrap_or(local)
        .split_once('.')
        .map(|(name, namespace)| ObjectKey::new(namespace, name));
    let is_service = |key: &ObjectKey| {
        !key.namespace.contains('.')
            && (local.ends_with(".svc") || cx.input.get(Kind::Service, key).is_some())
    };
    let (key, from) = (key.filter(is_service), if is_secure { Kind::Backend } else { Kind::SecurityPolicy });
    if let Some(key) = &key {
        output.grant(source, from, &source.key.namespace, Kind::Service, key);
    }
    match key.filter(|_| !is_secure) {
        Some(key) => json!({"namespace": key.namespace, "name": key.name, "port": port}),
        // nginx does not verify this certificate. Whoever could forge it would decide who is let in.
        None => {
            let tls = is_secure.then(|| json!({"wellKnownCACertificates": "System", "sni": bare}));
            upstream::backend(source, bare, port.into(), tls, output)
        }
    }
}

fn cors(annotations: &mut Annotations) -> Option<Value> {
    annotations.skip("cors-");
    annotations.flag("enable-cors").filter(|on| *on)?;
    let origins =
        annotations.list("cors-allow-origin").filter(|it| !it.contains(&"*")).unwrap_or_else(|| vec!["*"]);
    // Browsers send no credentials where nginx answers `*`. Envoy would answer with each site's own origin.
    let has_credentials = annotations.flag("cors-allow-credentials").unwrap_or(true) && origins != ["*"];
    let methods = annotations.own("cors-allow-methods").unwrap_or(CORS_METHODS).to_uppercase();
    Some(json!({
        "allowOrigins": origins,
        "allowMethods": split(&methods),
        "allowHeaders": split(annotations.own("cors-allow-headers").unwrap_or(CORS_HEADERS)),
        "exposeHeaders": annotations.list("cors-expose-headers"),
        "allowCredentials": has_credentials,
        "maxAge": duration(annotations.number("cors-max-age").unwrap_or(1_728_000)),
    }))
}
