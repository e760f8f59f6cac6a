//! A Gateway, its parameters and its ports' targets in; its Service out.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceSpec;
use serde_json::{Value, json};

use super::manifest::Manifest;
use crate::{
    api::{
        View,
        gateway::{Gateway, Infrastructure},
        gateway_service::listener_port,
    },
    base::{
        key::{ListenerPort, ObjectKey},
        names,
    },
    ports::{Exposure, Targets},
    translate::parameters::{Parameters, ServiceGrant, Setting, draft_service, patch},
};

/// A named target that no pod has, so the port gets no endpoints. The port stays listed, and so keeps its
/// NodePort and its place on the balancer.
const CLOSED: &str = "closed";
/// A Service must have a port. One whose Gateway has none keeps its address with this one, closed.
const PLACEHOLDER: ListenerPort = ListenerPort::tcp(9);
/// Changes when a Gateway is restored, which voids a late deletion of the Service as an orphan.
const GATEWAY_UID_ANNOTATION: &str = "berth.dev/gateway-uid";
const FENCE_ANNOTATION: &str = "berth.dev/fence";

/// All that a Service is made from, apart from its ports.
#[derive(Debug, Clone)]
pub struct Template {
    controller: String,
    gateway: ObjectKey,
    uid: Box<str>,
    infrastructure: Infrastructure,
    parameters: Arc<Parameters>,
    grant: ServiceGrant,
    /// The live spec, if the Service may take no more balancers and NodePorts than that does.
    frozen: Option<ServiceSpec>,
}

impl Template {
    pub fn new(
        controller: &str,
        gateway: View<'_, Gateway>,
        parameters: &Arc<Parameters>,
        grant: &ServiceGrant,
    ) -> Self {
        Self {
            controller: controller.to_owned(),
            gateway: gateway.meta.key.clone(),
            uid: gateway.meta.uid.clone(),
            infrastructure: gateway.infrastructure.clone(),
            parameters: parameters.clone(),
            grant: grant.clone(),
            frozen: None,
        }
    }

    pub(super) fn keep_usage_of(&mut self, live: ServiceSpec) {
        self.frozen = Some(live);
    }

    /// A Service has no selector until a port is first pointed, and keeps it from then on: Kubernetes
    /// leaves the EndpointSlices of a Service that loses its selector as they were.
    pub fn render(&self, exposure: &Exposure, targets: &Targets, has_selector: bool) -> Manifest {
        let selects = has_selector || targets.values().any(Option::is_some);
        let mut ports: Vec<Value> =
            targets.iter().map(|(listener, target)| port(*listener, *target)).collect();
        if ports.is_empty() {
            ports.push(port(PLACEHOLDER, None));
        }
        let ours = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {
                "namespace": exposure.service.namespace,
                "name": exposure.service.name,
                "labels": names::labels(&exposure.fleet, &exposure.class, Some(&self.gateway)),
                "annotations": {
                    names::CONTROLLER_ANNOTATION: self.controller,
                    names::GATEWAY_ANNOTATION: self.gateway.to_string(),
                    GATEWAY_UID_ANNOTATION: self.uid,
                    names::CLASS_ANNOTATION: exposure.class,
                    names::FLEET_ANNOTATION: exposure.fleet.to_string(),
                },
            },
            "spec": {
                "ports": ports,
                "selector": selects.then(|| json!({names::FLEET_LABEL: names::fleet_label(&exposure.fleet)})),
                "loadBalancerIP": self.grant.load_balancer_ip,
            },
        });
        let mut service = draft_service(&self.parameters, &self.infrastructure);
        json_patch::merge(&mut service, &ours);
        if let Some(patch) = &self.parameters.service().patch {
            patch::apply_to_service(&mut service, patch);
        }
        self.grant.corrections.iter().for_each(|(setting, value)| setting.write(&mut service, value));
        if let Some(live) = &self.frozen {
            restore_usage(&mut service, &json!(live));
        }
        Manifest::new(service)
    }
}

/// Puts back the fields of `live`, a spec, that decide which balancers and NodePorts a Service takes.
fn restore_usage(service: &mut Value, live: &Value) {
    let mut fields = vec!["allocateLoadBalancerNodePorts", "externalTrafficPolicy", "healthCheckNodePort"];
    if service["spec"]["type"] != live["type"] {
        fields.extend(["type", "loadBalancerClass", "loadBalancerSourceRanges", "loadBalancerIP"]);
    }
    fields.into_iter().for_each(|name| Setting::Field(name).write(service, &live[name]));
    let ports = service["spec"]["ports"].as_array_mut().into_iter().flatten();
    for port in ports.filter(|port| port.get("nodePort").is_some()) {
        let held =
            live["ports"].as_array().into_iter().flatten().find(|it| patch::is_same_item("port", it, port));
        json_patch::merge(port, &json!({"nodePort": held.and_then(|held| held.get("nodePort"))}));
    }
}

fn port(listener: ListenerPort, target: Option<u16>) -> Value {
    let protocol = listener.transport.as_str();
    json!({
        "name": format!("{}-{}", protocol.to_lowercase(), listener.number),
        "protocol": protocol,
        "port": listener.number,
        "targetPort": target.map_or(json!(CLOSED), Value::from),
    })
}

/// The ports of a live Service with the unlisted ones removed, and any other target closed. An apply cannot
/// do this: it removes only what Berth owns, and of a restored Service it owns nothing.
pub(crate) fn confined_ports(live: &Value, targets: &Targets) -> Value {
    let confine = |held: &Value| {
        let target = targets.get(&listener_port(held)?)?;
        let mut held = held.clone();
        if target.is_none_or(|target| held["targetPort"] != target) {
            held["targetPort"] = CLOSED.into();
        }
        Some(held)
    };
    let live = live["spec"]["ports"].as_array().map_or(&[][..], Vec::as_slice);
    let mut ports: Vec<Value> = live.iter().filter_map(confine).collect();
    if ports.is_empty() {
        let placeholder = live.iter().find(|held| listener_port(held) == Some(PLACEHOLDER));
        let mut placeholder = placeholder.cloned().unwrap_or_else(|| port(PLACEHOLDER, None));
        placeholder["targetPort"] = CLOSED.into();
        ports.push(placeholder);
    }
    ports.into()
}

/// A live Service, confined, and sure to differ from what is stored so that its resource version moves.
pub(crate) fn fenced(mut live: Value, targets: &Targets) -> Value {
    live["spec"]["ports"] = confined_ports(&live, targets);
    live["metadata"]["annotations"][FENCE_ANNOTATION] = live["metadata"]["resourceVersion"].clone();
    live
}

/// Whether a live Service needs no write.
pub(crate) fn is_current(live: &Value, manifest: &Manifest, targets: &Targets) -> bool {
    manifest.is_carried_by(live) && confined_ports(live, targets) == live["spec"]["ports"]
}

/// A live Service as a `ClusterIP`, the only state from which its balancer class can change. The API server
/// clears the other fields that the type forbids.
pub(crate) fn without_balancer(mut live: Value) -> Value {
    live["spec"]["type"] = "ClusterIP".into();
    for field in ["loadBalancerSourceRanges", "loadBalancerIP"] {
        live["spec"][field] = Value::Null;
    }
    live
}

#[cfg(test)]
mod tests {
    use super::*;

    fn confined(live: &[(u16, Option<u16>)], targets: &[(u16, Option<u16>)]) -> Value {
        let ports: Vec<Value> =
            live.iter().map(|(number, to)| port(ListenerPort::tcp(*number), *to)).collect();
        let targets = targets.iter().map(|(number, to)| (ListenerPort::tcp(*number), *to)).collect();
        confined_ports(&json!({"spec": {"ports": ports}}), &targets)
    }

    #[test]
    fn confining_removes_unlisted_ports_closes_wrong_targets_and_points_nothing() {
        let live = [(80, Some(1)), (81, Some(2)), (82, Some(3)), (83, None)];
        let ports = confined(&live, &[(80, Some(1)), (81, Some(7)), (83, Some(4))]);
        assert_eq!(
            ports,
            json!([(80, Some(1)), (81, None), (83, None)].map(|(n, to)| port(ListenerPort::tcp(n), to)))
        );
    }

    #[test]
    fn a_service_with_no_port_left_keeps_a_closed_placeholder() {
        assert_eq!(confined(&[(80, Some(1))], &[]), json!([port(PLACEHOLDER, None)]));
    }
}
