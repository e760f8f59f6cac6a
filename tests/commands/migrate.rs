//! Tests of `berth migrate` on files. The tests of `tests/e2e/tenancy/migration` send requests through its output.

use serde_json::{Value, json};

use crate::{Run, SITE, berth};

const THEIRS: &str = include_str!("envoy_gateway.yaml");

fn migrate(arguments: &str, input: &str) -> (Run, Vec<Value>) {
    let run = berth(&format!("migrate {arguments} -q -f -"), &[("-", input.as_bytes())]);
    let manifests = serde_saphyr::from_multiple(&run.out).unwrap();
    let checked = berth("check -q --assume all -f -", &[("-", run.out.as_bytes())]);
    assert!(run.out.is_empty() || checked.code == 0, "{}{}{}", checked.out, checked.err, run.err);
    (run, manifests)
}

fn find<'a>(manifests: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = manifests.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name} in {}", json!(manifests)))
}

fn assert_errors(run: &Run, parts: &[&str]) {
    let errors: Vec<_> = run.err.lines().filter(|line| line.contains(": error: ")).collect();
    let all_fit =
        errors.len() == parts.len() && errors.iter().zip(parts).all(|(error, part)| error.contains(part));
    assert!(all_fit && run.code == i32::from(!parts.is_empty()), "{}", run.err);
}

fn ingress(name: &str, host: &str, annotations: Value, paths: &[String]) -> Value {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths: Vec<_> =
        paths.iter().map(|path| json!({"path": path, "pathType": "Prefix", "backend": backend})).collect();
    let annotations = annotations.as_object().unwrap().iter();
    let annotations: Value = annotations
        .map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), value.clone()))
        .collect();
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name, "annotations": annotations},
        "spec": {"ingressClassName": "nginx", "rules": [{"host": host, "http": {"paths": paths}}]},
    })
}

fn whole(name: &str, annotations: Value) -> Value {
    ingress(name, &format!("{name}.example.com"), annotations, &["/".into()])
}

fn lines(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

fn is_closed(manifests: &[Value], name: &str) -> bool {
    let denies = |it: &Value| {
        it["kind"] == "SecurityPolicy" && it["spec"]["authorization"] == json!({"defaultAction": "Deny"})
    };
    manifests.iter().any(|it| denies(it) && it["spec"]["targetRefs"][0]["name"] == name)
}

#[test]
fn what_envoy_gateway_has_is_copied_with_policies_before_routes_and_no_secret() {
    let (run, manifests) = migrate("envoy-gateway", THEIRS);
    assert_errors(
        &run,
        &[
            ":30: error: HTTPRoute shop/scripted: spec.rules[0]: is closed",
            ":44: error: BackendTrafficPolicy shop/limits: spec.future: Berth lacks this field",
            ":58: error: SecurityPolicy shop/newer: spec.futureLogin: Berth lacks this field",
            "error: EnvoyExtensionPolicy shop/script",
        ],
    );
    let kinds: Vec<_> = manifests.iter().map(|it| it["kind"].as_str().unwrap()).collect();
    assert!(
        kinds.ends_with(&["HTTPRoute", "HTTPRoute", "Gateway"]) && !run.out.contains("6NSi9z"),
        "{}",
        run.out
    );
    let gateway = find(&manifests, "Gateway", "web-berth");
    assert_eq!(
        (&gateway["spec"]["gatewayClassName"], &gateway["metadata"]["annotations"]),
        (&json!("berth"), &Value::Null)
    );

    let (_, in_place) = migrate("envoy-gateway --suffix= --class berth-dedicated", THEIRS);
    assert_eq!(find(&in_place, "Gateway", "web")["spec"]["gatewayClassName"], "berth-dedicated");
    assert_eq!(find(&in_place, "SecurityPolicy", "staff")["spec"]["targetRefs"][0]["name"], "web");
}

#[test]
fn a_class_keeps_its_parameters_and_a_patch_closes_its_gateway() {
    let theirs = "
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: eg}
spec:
  controllerName: gateway.envoyproxy.io/gatewayclass-controller
  parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, namespace: system, name: private}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {namespace: system, name: private}
spec:
  mergeGateways: true
  provider: {type: Kubernetes, kubernetes: {envoyService: {annotations: {example.com/internal: 'true'}}}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: old}
spec: {gatewayClassName: eg, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata: {name: proxied}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: old}]
  enableProxyProtocol: true
  connection: {maxAcceptPerSocketEvent: 1}
";
    let (run, manifests) = migrate("envoy-gateway", &format!("{theirs}---\n{SITE}"));
    assert_errors(&run, &[]);
    assert_eq!(manifests.len(), 4, "Berth's own objects are not copied: {}", run.out);
    let parameters = &find(&manifests, "EnvoyProxy", "eg-berth")["spec"];
    assert_eq!(parameters["fleet"]["mode"], "Shared");
    assert_eq!(
        parameters["provider"]["kubernetes"]["envoyService"]["annotations"]["example.com/internal"],
        "true"
    );
    assert_eq!(find(&manifests, "Gateway", "old-berth")["spec"]["gatewayClassName"], "eg-berth");
    assert_errors(
        &migrate("envoy-gateway --class berth", theirs).0,
        &["GatewayClass eg: spec.parametersRef"],
    );

    let tracing =
        "telemetry: {tracing: {provider: {backendRefs: [{name: collector, port: 4317, weight: 1}]}}}";
    let traced = theirs.replace("mergeGateways: true", tracing);
    let run = berth("migrate envoy-gateway -f -", &[("-", traced.as_bytes())]);
    assert!(run.out.contains("namespace: system") && !run.err.contains("weight"), "{run:?}");

    let patch = "apiVersion: gateway.envoyproxy.io/v1alpha1\nkind: EnvoyPatchPolicy\nmetadata: {name: patch}\n\
        spec: {targetRef: {group: gateway.networking.k8s.io, kind: GatewayClass, name: eg}}";
    let (run, manifests) = migrate("envoy-gateway", &format!("{theirs}---\n{patch}"));
    assert_errors(&run, &["Gateway default/old: is closed", "EnvoyPatchPolicy default/patch: kind"]);
    assert!(is_closed(&manifests, "old-berth"));
    assert_eq!(find(&manifests, "SecurityPolicy", "closed-gateway-old-berth")["spec"]["enforced"], true);
}

#[test]
fn a_namespace_with_hundreds_of_ingresses_keeps_to_gateway_apis_limits() {
    let long = "a-name-that-is-much-too-long-".repeat(4);
    let mut all: Vec<_> = (0..300)
        .map(|n| {
            let host = format!("site-{n}.{}.example.com", &long[..59]);
            let mut ingress =
                ingress(&format!("{long}{n}"), &host, json!({"proxy-body-size": "8m"}), &["/".into()]);
            ingress["spec"]["tls"] = json!([{"secretName": "tls"}]);
            ingress
        })
        .collect();
    let paths: Vec<_> = (0..100).map(|n| format!("/part-{n}")).collect();
    all.push(ingress("wide", "*.wide.example.com", json!({}), &paths));
    all.push(ingress(
        "next",
        "*.wide.example.com",
        json!({"canary": "true", "canary-by-header": "a", "canary-by-cookie": "b"}),
        &paths[..9],
    ));
    let (run, manifests) = migrate("ingress-nginx", &lines(&all));
    assert_errors(&run, &[]);
    assert!(manifests.iter().all(|it| it["metadata"]["name"].as_str().unwrap().len() <= 63));
    let count = |field: &str| {
        manifests.iter().filter_map(|it| it["spec"][field].as_array()).map(Vec::len).sum::<usize>()
    };
    assert_eq!((count("listeners"), count("rules")), (601, 600 + 100 + 9 * 4));
    assert_eq!(find(&manifests, "Gateway", "ingress-berth")["spec"]["gatewayClassName"], "berth-edge");
    all.reverse();
    assert_eq!(berth("migrate ingress-nginx -f -", &[("-", lines(&all).as_bytes())]).out, run.out);
}

#[test]
fn an_annotation_that_cannot_be_carried_is_an_error_and_closes_its_route_if_it_guards() {
    let cases = [
        ("server-snippet", "deny all;", true),
        ("modsecurity-snippet", "SecRuleEngine On", true),
        ("auth-future", "on", true),
        ("auth-type", "basic", true),
        ("auth-url", "https://$host/oauth2/auth", true),
        ("whitelist-source-range", "10.0.0.0/33", true),
        ("rewrite-target", "/page?id=$1", true),
        ("permanent-redirect", "https://example.org/$arg_to", true),
        ("backend-protocol", "FCGI", true),
        ("limit-connections", "5", false),
        ("proxy-read-timeout", "1h", false),
        ("custom-http-errors", "404", false),
    ];
    for (name, value, closes) in cases {
        let (run, manifests) = migrate("ingress-nginx", &lines(&[whole("web", json!({name: value}))]));
        assert_errors(
            &run,
            &[&format!("Ingress default/web: metadata.annotations.nginx.ingress.kubernetes.io/{name}: ")],
        );
        assert_eq!(is_closed(&manifests, "web-berth"), closes, "{name}");
    }
    assert_errors(
        &migrate("ingress-nginx", &lines(&[whole("web", json!({"proxy-buffer-size": "8k"}))])).0,
        &[],
    );

    let guarded = json!({"use-regex": "true", "whitelist-source-range": "10.0.0.0/8"});
    let (run, manifests) = migrate(
        "ingress-nginx",
        &lines(&[ingress("web", "example.com", guarded, &["/admin/(?!public)".into()])]),
    );
    assert_errors(&run, &["paths[0].path: is not a regular expression of RE2"]);
    let only = json!([{"matches": [{"path": {"type": "RegularExpression", "value": "(?i)/admin/.*"}}]}]);
    assert_eq!(find(&manifests, "HTTPRoute", "web-berth")["spec"]["rules"], only);

    let through = json!({"ssl-passthrough": "true", "auth-type": "basic", "auth-secret": "users"});
    let (run, manifests) = migrate("ingress-nginx", &lines(&[whole("web", through)]));
    assert!(run.code == 1 && is_closed(&manifests, "web-berth"), "{run:?}");
    let refused =
        json!({"enable-cors": "true", "cors-allow-origin": "a b", "whitelist-source-range": "10.0.0.0/8"});
    let (run, manifests) = migrate("ingress-nginx", &lines(&[whole("web", refused)]));
    assert!(run.code == 1 && is_closed(&manifests, "web-berth"), "{run:?}");

    let hostless = lines(&[ingress("web", "", json!({}), &["/".into()])]);
    assert_errors(&migrate("ingress-nginx", &hostless).0, &["the edge routes by hostname"]);
    assert_errors(&migrate("ingress-nginx --class berth", &hostless).0, &[]);
}

#[test]
fn the_controllers_config_map_gives_every_ingress_its_defaults_and_guards() {
    let with = |data: Value| {
        let metadata = json!({"namespace": "ingress-nginx", "name": "ingress-nginx-controller"});
        let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        let own = json!({"whitelist-source-range": "192.0.2.0/24", "enable-global-auth": "false"});
        migrate("ingress-nginx", &lines(&[config, whole("plain", json!({})), whole("own", own)]))
    };
    let (run, manifests) = with(json!({
        "proxy-body-size": "8m", "whitelist-source-range": "10.0.0.0/8", "global-auth-url": "http://login.auth.svc/check",
    }));
    assert_errors(&run, &[]);
    assert_eq!(find(&manifests, "BackendTrafficPolicy", "ingress-berth")["spec"]["maxContentLength"], "8Mi");
    let guards = |name| {
        let spec = &find(&manifests, "SecurityPolicy", name)["spec"];
        json!([
            spec["authorization"]["rules"][0]["principal"]["clientCIDRs"][0],
            spec["extAuth"]["http"]["pathOverride"]
        ])
    };
    assert_eq!(
        [guards("plain-berth"), guards("own-berth")],
        [json!(["10.0.0.0/8", "/check"]), json!(["192.0.2.0/24", null])]
    );

    let (run, manifests) = with(json!({"block-user-agents": "curl"}));
    assert_errors(&run, &["data.block-user-agents"]);
    assert!(is_closed(&manifests, "plain-berth") && is_closed(&manifests, "own-berth"));
}

#[test]
fn a_service_outside_the_cluster_that_the_class_does_not_allow_is_an_error() {
    let class = json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass", "metadata": {"name": "strict"},
        "spec": {"controllerName": "berth.dev/gateway-controller"},
    });
    let input = lines(&[class, whole("web", json!({"auth-url": "https://login.example.org/check"}))]);
    let run = berth("migrate ingress-nginx --class strict -f -", &[("-", input.as_bytes())]);
    assert_errors(&run, &["login.example.org is not among the class's tenants.backends.domains"]);
}

#[test]
fn input_with_nothing_to_convert_is_not_a_success() {
    for from in ["envoy-gateway", "ingress-nginx"] {
        assert_eq!(berth(&format!("migrate {from} -f -"), &[("-", SITE.as_bytes())]).code, 2);
    }
}

#[test]
fn check_says_that_it_cannot_check_an_ingress() {
    let ingress = lines(&[whole("web", json!({}))]);
    let alone = berth("check -f web.yaml", &[("web.yaml", ingress.as_bytes())]);
    alone.assert_lines(&["web.yaml:2: error: Ingress default/web: kind: Berth does not serve Ingresses"]);
    let beside = berth("check -f .", &[("web.yaml", ingress.as_bytes()), ("site.yaml", SITE.as_bytes())]);
    assert!(
        (alone.code, beside.code) == (1, 0) && beside.out.contains("note: Ingress default/web"),
        "{beside:?}"
    );
}

#[test]
fn check_does_not_miss_the_parameters_of_a_class_in_a_dump_without_them() {
    let dump = "
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: berth}
spec:
  controllerName: berth.dev/gateway-controller
  parametersRef: {group: berth.dev, kind: EnvoyProxy, namespace: berth-system, name: berth}
---
apiVersion: v1
kind: Service
metadata: {namespace: berth-system, name: berth}
spec: {ports: [{port: 18000}]}
";
    berth("check -q -f -", &[("-", dump.as_bytes())]).assert_lines(&[]);
    assert_eq!(berth("check -q --assume none -f -", &[("-", dump.as_bytes())]).code, 1);
}
