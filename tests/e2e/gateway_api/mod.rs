//! Gateway API through real Envoy, where upstream's conformance suite does not look.

// Clippy exempts only the bodies of tests, and not the functions that they share.
#![allow(clippy::unwrap_used)]

mod backends;
mod crds;
mod reference;
mod routing;
mod secrets;
mod text;

use berth_testbed::{Bed, Envoy, Request, Value, json};

/// An object of Gateway API in namespace `a`.
fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": kind,
        "metadata": {"namespace": "a", "name": name}, "spec": spec,
    })
}

fn gateway(name: &str, listeners: Value) -> Value {
    object("Gateway", name, json!({"gatewayClassName": "berth", "listeners": listeners}))
}

/// A route of Gateway `a/web`.
fn route(kind: &str, name: &str, rules: Value) -> Value {
    object(kind, name, json!({"parentRefs": [{"name": "web"}], "rules": rules}))
}

/// Starts a replica and an Envoy for Gateway `a/web` and its route and backend of the same name, and returns
/// a request that reaches that backend.
async fn start(bed: &Bed) -> (Envoy, Request) {
    bed.class("berth", json!({})).await;
    bed.tenant("a/web", "berth").await;
    bed.start_replicas(1).await;
    let envoy = bed.start_envoy("berth:0").await;
    let request = envoy.request(bed.target_port("a/web", 80).await);
    request.reaches("a/web").await;
    (envoy, request)
}

async fn assert_nothing_rejected(bed: &Bed) {
    assert_eq!(bed.replicas()[0].metric("berth_xds_rejections_total").await, 0);
}
