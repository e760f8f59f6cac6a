//! Input that Envoy would reject, or that Berth does not know, costs its own rule or backend and no more.

use berth::translate::Settings;
use serde_json::{Value, json};

use crate::{
    cluster::{CONTROLLER, Cluster, gateway, route, to_app, with_web},
    print,
};

fn filter(r#type: &str, field: &str, settings: Value) -> Value {
    json!({"filters": [{"type": r#type, field: settings}]})
}

fn headers(settings: Value) -> Value {
    filter("RequestHeaderModifier", "requestHeaderModifier", settings)
}

fn rewrite(path: &str) -> Value {
    filter("URLRewrite", "urlRewrite", json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": path}}))
}

fn redirect(settings: Value) -> Value {
    filter("RequestRedirect", "requestRedirect", settings)
}

/// A part of a rule, and the start of the message after `spec.rules[0].`.
fn bad_rules() -> Vec<(Value, &'static str)> {
    let path = |r#type: &str, value: &str| json!({"matches": [{"path": {"type": r#type, "value": value}}]});
    vec![
        (
            path("RegularExpression", "/(?=a)"),
            "matches[0].path.value: \"/(?=a)\" is not a regular expression of RE2",
        ),
        (
            path("RegularExpression", ".{900}"),
            "matches[0].path.value: regular expression \".{900}\" is too large",
        ),
        (path("PathPrefix", "/a?b"), "matches[0].path.value: \"/a?b\" has a query"),
        (path("Glob", "/*"), "matches[0].path.type: \"Glob\" is not supported"),
        (json!({"matches": [{"method": "QUERY"}]}), "matches[0].method: \"QUERY\" is not supported"),
        (
            json!({"matches": [{"headers": [{"name": "a b", "value": "c"}]}]}),
            "matches[0].headers[0].name: \"a b\" is not",
        ),
        (
            json!({"matches": [{"queryParams": [{"type": "Near", "name": "a", "value": "c"}]}]}),
            "matches[0].queryParams[0].type:",
        ),
        (json!({"filters": [{"type": "ExternalAuth"}]}), "filters[0].externalAuth: is required"),
        (json!({"filters": [{"type": "ExtensionRef"}]}), "filters[0].extensionRef: is required"),
        (json!({"filters": [{"type": "CORS"}]}), "filters[0].cors: is required"),
        (
            headers(json!({"set": [{"name": "Host", "value": "a"}]})),
            "filters[0].requestHeaderModifier.set[0].name: header \"Host\"",
        ),
        (
            headers(json!({"remove": [":path"]})),
            "filters[0].requestHeaderModifier.remove[0]: \":path\" is not",
        ),
        (
            headers(json!({"add": [{"name": "a", "value": "b\r\nc"}]})),
            "filters[0].requestHeaderModifier.add[0].value: \"b\\r\\nc\" has a control",
        ),
        (
            headers(json!({"add": [{"name": "a", "value": "%".repeat(9000)}]})),
            "filters[0].requestHeaderModifier.add[0].value: is longer",
        ),
        (rewrite("/a\nb"), "filters[0].urlRewrite.path.replaceFullPath: \"/a\\nb\" has a space, a control"),
        (rewrite("a"), "filters[0].urlRewrite.path.replaceFullPath: \"a\" does not start with a slash"),
        (
            redirect(json!({"statusCode": 305})),
            "filters[0].requestRedirect.statusCode: \"305\" is not supported",
        ),
        (redirect(json!({"scheme": "ftp"})), "filters[0].requestRedirect.scheme: \"ftp\" is not supported"),
        (
            redirect(json!({"port": 70000})),
            "filters[0].requestRedirect.port: 70000 is not between 1 and 65535",
        ),
        (
            filter("CORS", "cors", json!({"allowOrigins": ["https://a.*.org"]})),
            "filters[0].cors.allowOrigins[0]:",
        ),
        (
            filter(
                "RequestMirror",
                "requestMirror",
                json!({"backendRef": {"name": "app", "port": 80}, "fraction": {"numerator": 1, "denominator": 0}}),
            ),
            "filters[0].requestMirror.fraction.denominator: 0 is not between",
        ),
        (
            json!({"backendRefs": [{"name": "app", "port": 80, "weight": -1}]}),
            "backendRefs[0].weight: -1 is not between",
        ),
        (
            json!({"backendRefs": [{"name": "app", "port": 80, "filters": [{"type": "New"}]}]}),
            "backendRefs[0].filters[0].type: \"New\"",
        ),
        (json!({"timeouts": {"request": "1d"}}), "timeouts.request: \"1d\" is not a duration"),
        (json!({"retry": {"attempts": 5000}}), "retry.attempts: 5000 is not between 0 and 1000"),
        (json!({"retry": {"backoff": "2h"}}), "retry.backoff: is longer than an hour"),
        (json!({"sessionPersistence": {"type": "Url"}}), "sessionPersistence.type: "),
        (
            json!({"sessionPersistence": {"idleTimeout": "1m"}}),
            "sessionPersistence.idleTimeout: is not supported",
        ),
        (json!({"sessionPersistence": {"sessionName": "a b"}}), "sessionPersistence.sessionName: "),
        (
            json!({"sessionPersistence": {"cookieConfig": {"lifetimeType": "Permanent"}}}),
            "sessionPersistence.absoluteTimeout: must be",
        ),
        (
            json!({"sessionPersistence": {"type": "Header", "header": {"name": "Host"}}}),
            "sessionPersistence.header.name: ",
        ),
        (
            json!({"sessionPersistence": {"type": "Header", "absoluteTimeout": "1m"}}),
            "sessionPersistence.absoluteTimeout: needs",
        ),
    ]
}

#[test]
fn a_bad_rule_reaches_no_backend_names_its_field_and_spares_its_sibling() {
    let mut cluster = with_web();
    for (part, message) in bad_rules() {
        let mut bad = to_app()[0].clone();
        json_patch::merge(&mut bad, &part);
        cluster.put("HTTPRoute a/app", route(json!([bad])));
        let accepted = cluster.settle().condition("HTTPRoute a/app", "/parents/0", "Accepted");
        assert!(
            accepted.starts_with(&format!("False UnsupportedValue: spec.rules[0].{message}")),
            "{accepted}"
        );
        assert_eq!(cluster.status("Gateway a/web")["listeners"][0]["attachedRoutes"], 0);
        let config = print::config(cluster.config("a/web"));
        assert!(!config.contains("a/app/80"), "{config}");
        // Only a rule whose matches are all unknown can have no requests to refuse.
        assert_eq!(config.contains(r#""status":500"#), part.get("matches").is_none(), "{config}");

        cluster.put("HTTPRoute a/app", route(json!([bad, {"backendRefs": [{"name": "app", "port": 443}]}])));
        let partly = cluster.settle().condition("HTTPRoute a/app", "/parents/0", "PartiallyInvalid");
        assert!(
            partly.starts_with(&format!("True UnsupportedValue: Dropped Rule(s): spec.rules[0].{message}")),
            "{partly}"
        );
        assert!(print::config(cluster.config("a/web")).contains("a/app/443"));
    }
    cluster.put("HTTPRoute a/app", route(to_app()));
    assert_eq!(cluster.settle().condition("HTTPRoute a/app", "/parents/0", "PartiallyInvalid"), "");
}

#[test]
fn rules_that_cannot_be_decoded_are_reported_on_their_route() {
    let mut cluster = with_web();
    cluster.put("HTTPRoute a/app", route(json!([{"timeouts": {"request": 5}}])));
    let accepted = cluster.settle().condition("HTTPRoute a/app", "/parents/0", "Accepted");
    assert!(
        accepted.starts_with("False UnsupportedValue: spec.rules[0].timeouts.request: invalid type"),
        "{accepted}"
    );
}

#[test]
fn a_tls_policy_that_cannot_be_decoded_does_not_leave_its_backend_in_plain_text() {
    let mut cluster = with_web();
    cluster.put("HTTPRoute a/app", route(to_app()));
    let targets = json!([{"group": "", "kind": "Service", "name": "app"}]);
    cluster.put("BackendTLSPolicy a/app", json!({"targetRefs": targets, "validation": {"hostname": 5}}));
    let accepted = cluster.settle().condition("BackendTLSPolicy a/app", "/ancestors/0", "Accepted");
    assert!(accepted.starts_with("False Invalid: spec.validation.hostname:"), "{accepted}");
    assert!(!print::config(cluster.config("a/web")).contains("a/app/80"));
}

#[test]
fn a_bad_listener_keeps_its_port_and_spares_the_others() {
    let cases = [
        (json!({"protocol": "QUIC"}), "UnsupportedProtocol: spec.listeners[0].protocol:"),
        (json!({"hostname": "a.*.org"}), "UnsupportedValue: spec.listeners[0].hostname:"),
        (
            json!({"protocol": "TLS", "tls": {"mode": "Peek"}}),
            "UnsupportedValue: spec.listeners[0].tls.mode:",
        ),
        (
            json!({"protocol": "HTTPS", "tls": {"mode": "Passthrough"}}),
            "UnsupportedValue: spec.listeners[0].tls.mode:",
        ),
        (
            json!({"allowedRoutes": {"namespaces": {"from": "Near"}}}),
            "UnsupportedValue: spec.listeners[0].allowedRoutes.namespaces.from:",
        ),
        (
            json!({"filters": {"requests": [{"type": "ExternalAuth"}]}}),
            "UnsupportedValue: spec.listeners[0].filters:",
        ),
    ];
    let mut cluster = Cluster::new();
    for (part, message) in cases {
        let mut bad = json!({"name": "bad", "port": 81, "protocol": "HTTP"});
        json_patch::merge(&mut bad, &part);
        cluster.put("Gateway a/web", gateway(json!([bad, {"name": "good", "port": 80, "protocol": "HTTP"}])));
        let accepted = cluster.settle().condition("Gateway a/web", "/listeners/0", "Accepted");
        assert!(accepted.starts_with(&format!("False {message}")), "{accepted}");
        let resolved = cluster.translator.resolved(&"a/web".parse().unwrap()).unwrap();
        assert_eq!(json!([resolved.declared, resolved.served]), json!([["TCP/81", "TCP/80"], ["TCP/80"]]));
    }
}

#[test]
fn no_endpoint_leads_to_envoys_own_host_or_link() {
    let mut cluster = with_web();
    cluster.put("HTTPRoute a/app", route(to_app()));
    let addresses = [
        "127.0.0.1",
        "127.8.8.8",
        "169.254.0.9",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "::",
        "fe80::1",
        "::ffff:127.0.0.1",
    ];
    for (address, served) in
        addresses.map(|address| (address, false)).into_iter().chain([("192.0.2.1", true)])
    {
        cluster.apply(json!({
            "kind": "EndpointSlice",
            "metadata": {"namespace": "a", "name": "app", "labels": {"kubernetes.io/service-name": "app"}},
            "ports": [{"name": "http", "port": 8080}], "endpoints": [{"addresses": [address]}],
        }));
        assert_eq!(
            print::config(cluster.settle().config("a/web")).contains("lb_endpoints"),
            served,
            "{address}"
        );
    }
}

#[test]
fn an_external_name_needs_the_operators_leave_and_must_be_another_hosts() {
    let cases = [(false, "a.org", false), (true, "a.org.", true), (true, "192.0.2.1", true)];
    let local = ["localhost", "a.localhost.", "127.0.0.1", "127.1", "0x7f000001", "169.254.0.9"]
        .map(|name| (true, name, false));
    for (external_name_backends, name, served) in cases.into_iter().chain(local) {
        let settings = Settings {
            controller_name: CONTROLLER.into(),
            namespace: "berth".into(),
            cluster_domain: berth::base::names::CLUSTER_DOMAIN.into(),
            rate_limit_service: None,
            external_name_backends,
            local: None,
        };
        let mut cluster = Cluster::with(settings);
        cluster.add_class();
        cluster.put("Gateway a/web", gateway(json!([{"name": "http", "port": 80, "protocol": "HTTP"}])));
        cluster.put("Service a/app", json!({"type": "ExternalName", "externalName": name}));
        cluster.put("HTTPRoute a/app", route(to_app()));
        let resolved = cluster.settle().condition("HTTPRoute a/app", "/parents/0", "ResolvedRefs");
        assert_eq!(resolved.starts_with("True"), served, "{name}: {resolved}");
        assert_eq!(print::config(cluster.config("a/web")).contains("a/app/80"), served, "{name}");
    }
}
