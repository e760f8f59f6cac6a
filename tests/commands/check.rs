//! Tests of `berth check`.

use serde_json::json;

use crate::{SITE, berth};

const MISTAKES: &str = r#"apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs:
    - {name: web, sectionName: https}
    - {name: wbe}
    - {name: preview}
  hostname: [shop.example.com]
  rules:
    - matches:
        - path: {type: RegularExpression, value: "/(?=a)"}
    - backendRefs:
        - {name: gone, port: 80}
---
apiVersion: berth.dev/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: retries}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: app}]
  retry:
    numRetries: "3"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
"#;

#[test]
fn every_mistake_is_reported_at_its_line() {
    let files =
        [("in/site.yaml", SITE.as_bytes()), ("in/shop.yml", MISTAKES.as_bytes()), ("in/notes.txt", b"{")];
    let run = berth("check -f in --quiet", &files);
    run.assert_lines(&[
        "in/shop.yml:6: error: HTTPRoute default/shop: spec.parentRefs[0]: Gateway default/web: ",
        "in/shop.yml:7: error: HTTPRoute default/shop: spec.parentRefs[1]: Gateway default/wbe does not exist",
        "in/shop.yml:9: error: HTTPRoute default/shop: spec.hostname: is not a field: did you mean hostnames?",
        "in/shop.yml:12: error: HTTPRoute default/shop: spec.rules[0].matches[0].path",
        "in/shop.yml:14: error: HTTPRoute default/shop: spec.rules[1].backendRefs[0]",
        "in/shop.yml:22: error: BackendTrafficPolicy default/retries: spec.retry.numRetries: must be a whole number",
    ]);
    assert_eq!((run.code, &*run.err), (1, "errors: 6; objects checked: 7; of other kinds: 1\n"));

    let data = berth("check -q -o json -f in/site.yaml in/shop.yml", &files).json();
    let missing = &data["problems"][4];
    assert_eq!(
        json!([data["errors"], missing["line"], missing["reason"]]),
        json!([6, 14, "BackendNotFound"])
    );
}

#[test]
fn what_is_kept_elsewhere_is_assumed_unless_the_files_are_said_to_be_all() {
    let route = "
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: edge, namespace: infra}]
";
    let run = berth("check -f - -n team-a", &[("-", route.as_bytes())]);
    let at = |severity| {
        format!("(standard input):6: {severity}: HTTPRoute team-a/shop: spec.parentRefs[0]: Gateway")
    };
    run.assert_lines(&[&at("note")]);
    assert_eq!(run.code, 0);
    let run = berth("check -f - -n team-a --assume none", &[("-", route.as_bytes())]);
    run.assert_lines(&[&at("error")]);
    assert_eq!(run.code, 1);
}

#[test]
fn a_name_that_nothing_could_have_is_never_assumed() {
    for (from, to, missing) in [
        ("gatewayClassName: berth", "gatewayClassName: Berth", "GatewayClass Berth does not exist"),
        ("[{name: web},", "[{name: Web},", "Gateway default/Web does not exist"),
    ] {
        let run = berth("check --assume all -f -", &[("-", SITE.replace(from, to).as_bytes())]);
        assert!(run.code == 1 && run.out.contains(missing), "{run:?}");
    }
}

#[test]
fn a_broken_file_is_a_finding_and_a_missing_one_is_a_failure() {
    let run = berth(
        "check -f a.yaml b.yaml",
        &[("a.yaml", b"a: 1\nb: [\n"), ("b.yaml", b"a: 1\n{{ if .x }}\nb: 1\n")],
    );
    run.assert_lines(&["a.yaml:", "b.yaml:2: error: is a template"]);
    assert_eq!(run.code, 1);
    for (arguments, cause) in [
        ("check -f none.yaml", "none.yaml: error: No such file"),
        ("check -f top", "top: error: has no objects: add -R"),
        ("check -f https://example.com/a.yaml", "URLs are not fetched"),
        ("check", "--filename"),
    ] {
        let run = berth(arguments, &[("top/inner/site.yaml", SITE.as_bytes())]);
        assert!(run.code == 2 && run.err.contains(cause), "{arguments}: {run:?}");
    }
    assert_eq!(berth("check -f top -R", &[("top/inner/site.yaml", SITE.as_bytes())]).code, 0);
}

#[test]
fn no_message_steers_a_terminal_or_quotes_a_secret() {
    let text = r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"},
        "data": {"tls.key": "hunter2!"}, "\u001b[2J\n::error": 1}"#;
    let run = berth("check -f s.json", &[("s.json", text.as_bytes())]);
    run.assert_lines(&[r"s.json:2: error: Secret default/s: \u{1b}[2J\n::error:", "s.json:2: error: Secret"]);
    let broken = berth("check -f s.yaml", &[("s.yaml", b"stringData:\n  tls.key: \"hunter2\n")]);
    assert!(broken.code == 1 && !format!("{run:?}{broken:?}").contains("hunter2"), "{run:?} {broken:?}");
}

#[test]
fn the_examples_have_no_error() {
    let run = berth(&format!("check -R -f {}/examples", env!("CARGO_MANIFEST_DIR")), &[]);
    assert_eq!(run.code, 0, "{run:?}");
}

#[test]
fn what_the_shared_class_does_not_let_a_gateway_ask_of_its_service_is_reported() {
    for (asked, cause) in [
        ("infrastructure: {annotations: {a: b}}", "is not among the class's tenants.serviceAnnotations"),
        ("addresses: [{value: 192.0.2.1}]", "192.0.2.1 is not among the class's tenants.addresses"),
    ] {
        let gateway = format!(
            "{{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {{name: web}}, spec: \
             {{gatewayClassName: berth, listeners: [{{name: http, protocol: HTTP, port: 80}}], {asked}}}}}"
        );
        let run = berth("check -q -f web.yaml", &[("web.yaml", gateway.as_bytes())]);
        assert!(run.code == 1 && run.out.contains(cause), "{run:?}");
    }
}

#[test]
fn an_address_rule_is_not_blamed_for_the_service_of_a_gateway_that_is_assumed() {
    let files = "
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: edge, namespace: infra}]
---
apiVersion: berth.dev/v1alpha1
kind: SecurityPolicy
metadata: {name: office}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: shop}]
  authorization:
    rules: [{action: Allow, principal: {clientCIDRs: [192.0.2.0/24]}}]
";
    let run = berth("check -q -f - -n team-a", &[("-", files.as_bytes())]);
    run.assert_lines(&[]);
    assert_eq!(run.code, 0);
}

#[test]
fn the_gateways_of_a_namespace_share_its_budget() {
    let object = |kind: &str, name: String, spec| {
        let version = "gateway.networking.k8s.io/v1";
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    let check = |gateways: usize| {
        let parents: Vec<_> = (0..gateways).map(|n| json!({"name": format!("g{n}")})).collect();
        let gateway = json!({"gatewayClassName": "berth", "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}]});
        let mut objects: Vec<_> =
            (0..gateways).map(|n| object("Gateway", format!("g{n}"), gateway.clone())).collect();
        for n in 0..125 {
            let hostnames: Vec<_> = (0..16).map(|at| format!("{n}-{at}.example.org")).collect();
            objects.push(object(
                "HTTPRoute",
                format!("r{n}"),
                json!({"parentRefs": parents, "hostnames": hostnames}),
            ));
        }
        let rules: Vec<_> =
            (0..16).map(|n| json!({"matches": [{"path": {"value": format!("/{n}")}}]})).collect();
        objects.push(object("HTTPRoute", "hostless".into(), json!({"parentRefs": parents, "rules": rules})));
        let text: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
        berth("check -q -f -", &[("-", text.as_bytes())])
    };
    check(1).assert_lines(&[]);
    let run = check(8);
    assert!(run.code == 1 && run.out.contains("its namespace past its share"), "{run:?}");
}
