//! Envoy Gateway's objects, unchanged.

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
  oidc: {clientID: shop}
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
        "./eg.yaml:28: error: SecurityPolicy default/login: spec.oidc: Berth lacks this field",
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
