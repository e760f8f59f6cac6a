//! Tests of the commands on Envoy Gateway's objects, unchanged.

use crate::{SITE, berth};

const THEIRS: &str = "apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: berth}
spec:
  controllerName: gateway.envoyproxy.io/gatewayclass-controller
  parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, namespace: default, name: proxy}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {name: proxy}
spec:
  mergeGateways: true
  provider: {type: Kubernetes, kubernetes: {envoyDeployment: {replicas: 3}}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: limits}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: web}]
  retry: {numRetries: 7}
  dns: {respectDnsTtl: true}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: login}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: preview}]
  saml: {clientID: shop}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata: {name: patch}
";

const FILES: [(&str, &[u8]); 2] = [("site.yaml", SITE.as_bytes()), ("eg.yaml", THEIRS.as_bytes())];

#[test]
fn check_names_each_field_and_kind_that_berth_lacks() {
    berth("check -q -f .", &FILES).assert_lines(&[
        "./eg.yaml:12: error: EnvoyProxy default/proxy: spec.mergeGateways: Berth lacks this field",
        "./eg.yaml:21: error: BackendTrafficPolicy default/limits: spec.dns: Berth lacks this field",
        "./eg.yaml:28: error: SecurityPolicy default/login: spec.saml: Berth lacks this field",
        "./eg.yaml:31: error: EnvoyPatchPolicy default/patch: kind: Berth lacks this kind",
    ]);
}

#[test]
fn translate_applies_what_berth_has_and_closes_what_it_cannot_guard() {
    let list = berth("translate --to status -o json -f .", &FILES).json();
    let accepted = |name: &str| {
        let policy =
            list["items"].as_array().unwrap().iter().find(|it| it["metadata"]["name"] == name).unwrap();
        assert_eq!(policy["apiVersion"], "berth.dev/v1alpha1");
        berth_testbed::condition(&policy["status"]["ancestors"][0], "Accepted").unwrap()["status"].clone()
    };
    assert_eq!([accepted("limits"), accepted("login")], ["True", "False"]);
    assert!(berth("translate --to envoy -f .", &FILES).out.contains("num_retries: 7"));
}

#[test]
fn check_says_what_a_cluster_closes_until_a_policy_is_copied() {
    let gateway = |name: &str, class: &str| {
        format!(
            "apiVersion: gateway.networking.k8s.io/v1\nkind: Gateway\nmetadata: {{name: {name}}}\n\
            spec: {{gatewayClassName: {class}, listeners: [{{name: http, port: 80, protocol: HTTP}}]}}\n---\n"
        )
    };
    let route = |parents: &str| {
        format!(
            "apiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {{name: app}}\n\
            spec: {{parentRefs: [{parents}], rules: [{{}}]}}\n---\n"
        )
    };
    let policy = |group: &str, target: &str| {
        format!(
            "apiVersion: {group}/v1alpha1\nkind: SecurityPolicy\nmetadata: {{name: login}}\nspec:\n  \
            targetRefs: [{{group: gateway.networking.k8s.io, {target}}}]\n  basicAuth: {{users: {{name: users}}}}\n---\n"
        )
    };
    let check = |parts: &[&String]| {
        let text: String = parts.iter().map(|part| part.as_str()).collect();
        berth("check -q -f all.yaml", &[("all.yaml", text.as_bytes())])
    };
    let (old, new) = (gateway("old", "eg"), gateway("new", "berth"));
    let (before, after) = (route("{name: old}"), route("{name: old}, {name: new}"));
    for (target, moved) in [
        ("kind: HTTPRoute, name: app", "kind: HTTPRoute, name: app"),
        ("kind: Gateway, name: old", "kind: Gateway, name: new"),
    ] {
        let (theirs, copy) = (policy("gateway.envoyproxy.io", target), policy("berth.dev", moved));
        check(&[&before, &old, &new, &theirs]).assert_lines(&[]);
        let run = check(&[&after, &old, &new, &theirs]);
        run.assert_lines(&[
            "all.yaml:4: error: HTTPRoute default/app: spec.parentRefs[1]: SecurityPolicy default/login of",
        ]);
        assert_eq!(run.code, 1);
        check(&[&after, &old, &new, &theirs, &copy]).assert_lines(&[]);
        check(&[&after, &old, &new, &copy, &theirs]).assert_lines(&[]);
    }
}
