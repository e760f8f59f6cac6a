//! The objects that most tests start from.

use serde_json::{Value, json};

use crate::{
    Backend, Bed,
    objects::{metadata, split},
};

/// Berth's own namespace in the bed.
pub const NAMESPACE: &str = "berth-system";
pub const CONTROLLER: &str = "berth.dev/gateway-controller";
const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";

/// A Gateway with an HTTP listener `http-PORT` for each port.
pub fn gateway(key: &str, class: &str, ports: &[u16]) -> Value {
    let listener = |port| json!({"name": format!("http-{port}"), "port": port, "protocol": "HTTP"});
    json!({
        "apiVersion": GATEWAY_API, "kind": "Gateway", "metadata": metadata(key),
        "spec": {"gatewayClassName": class, "listeners": ports.iter().map(listener).collect::<Vec<_>>()},
    })
}

/// An HTTPRoute that sends all of a Gateway's requests to port 80 of a Service. Both are names in the route's
/// namespace.
pub fn http_route(key: &str, gateway: &str, service: &str) -> Value {
    json!({
        "apiVersion": GATEWAY_API, "kind": "HTTPRoute", "metadata": metadata(key),
        "spec": {"parentRefs": [{"name": gateway}], "rules": [{"backendRefs": [{"name": service, "port": 80}]}]},
    })
}

impl Bed {
    /// Applies a GatewayClass and an EnvoyProxy of the same name, for Envoys that the bed runs. `fleet` is that
    /// part of its spec: `{}`, `{"mode": "Dedicated"}`, `{"maxGateways": 2}`.
    pub async fn class(&self, name: &str, fleet: Value) {
        let provider = json!({"type": "External", "kubernetes": {"envoyService": {"type": "ClusterIP"}}});
        self.apply(json!({
            "apiVersion": "berth.dev/v1alpha1", "kind": "EnvoyProxy",
            "metadata": {"namespace": NAMESPACE, "name": name}, "spec": {"fleet": fleet, "provider": provider},
        }))
        .await;
        let parameters =
            json!({"group": "berth.dev", "kind": "EnvoyProxy", "namespace": NAMESPACE, "name": name});
        self.apply(json!({
            "apiVersion": GATEWAY_API, "kind": "GatewayClass", "metadata": {"name": name},
            "spec": {"controllerName": CONTROLLER, "parametersRef": parameters},
        }))
        .await;
    }

    /// A Gateway on port 80, a route and a backend, all three called `key`.
    pub async fn tenant(&self, key: &str, class: &str) -> Backend {
        let name = split(key).1;
        let backend = self.backend(key).await;
        self.apply(http_route(key, name, name)).await;
        self.apply(gateway(key, class, &[80])).await;
        backend
    }
}
