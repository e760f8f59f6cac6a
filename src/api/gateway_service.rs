//! The Service that Berth creates for a Gateway.

use std::{collections::BTreeMap, str::FromStr, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{DecodeError, Meta, ObjectRef, Spec, field, policy, quota::ServiceUsage};
use crate::base::{
    fleet::FleetId,
    key::{ListenerPort, NameError, ObjectKey, PortMap},
    names,
};

/// A Service with the fleet label but without Berth's annotations is not one, and fails to decode.
#[derive(Debug, Clone, PartialEq)]
pub struct GatewayService {
    pub controller: String,
    pub gateway: ObjectKey,
    pub class: Arc<str>,
    pub fleet: FleetId,
    pub forwarding: Forwarding,
    /// The balancer's IPs and hostnames for a `LoadBalancer`, else the cluster IPs.
    pub addresses: Vec<String>,
    pub is_node_port: bool,
    pub usage: ServiceUsage,
    /// The labels, annotations and spec as compact JSON, in which the leader looks for drift.
    applied: Box<str>,
}

/// Where a Service sends traffic.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Forwarding {
    /// The fleet label that its selector matches.
    pub selects: Option<String>,
    /// The ports whose target is a number. A closed port's is a name that no pod has.
    pub targets: PortMap,
}

impl Forwarding {
    pub fn of(service: &Value) -> Self {
        let target =
            |port: &Value| Some((listener_port(port)?, u16::try_from(port["targetPort"].as_u64()?).ok()?));
        Self {
            selects: service["spec"]["selector"][names::FLEET_LABEL].as_str().map(str::to_owned),
            targets: service["spec"]["ports"].as_array().into_iter().flatten().filter_map(target).collect(),
        }
    }
}

/// The listener port that an item of a Service's `spec.ports` stands for.
pub(crate) fn listener_port(port: &Value) -> Option<ListenerPort> {
    format!("{}/{}", port["protocol"].as_str().unwrap_or("TCP"), port["port"]).parse().ok()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireMeta {
    annotations: BTreeMap<String, String>,
}

impl WireMeta {
    fn annotation<T: FromStr<Err = NameError>>(&self, name: &str) -> Result<T, DecodeError> {
        self.text(name)?.parse().map_err(|error: NameError| fault(name, &error.to_string()))
    }

    fn text(&self, name: &str) -> Result<&str, DecodeError> {
        self.annotations.get(name).map(String::as_str).ok_or_else(|| fault(name, "is missing"))
    }
}

fn fault(annotation: &str, cause: &str) -> DecodeError {
    DecodeError { field: format!("metadata.annotations[{annotation}]"), cause: cause.to_owned() }
}

fn addresses(service: &Value) -> Vec<String> {
    let texts: Vec<&Value> = if service["spec"]["type"] == "LoadBalancer" {
        let ingress = service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        ingress.flat_map(|point| [&point["ip"], &point["hostname"]]).collect()
    } else {
        service["spec"]["clusterIPs"].as_array().into_iter().flatten().collect()
    };
    texts
        .into_iter()
        .filter_map(Value::as_str)
        .filter(|text| !matches!(*text, "" | "None"))
        .map(From::from)
        .collect()
}

impl GatewayService {
    pub fn applied(&self) -> Value {
        serde_json::from_str(&self.applied).unwrap_or_default()
    }

    /// Whether this is where Berth puts the Service that it claims to be. Tenants can write annotations,
    /// but not in Berth's namespace, so they can speak for no fleet but a dedicated one of their own.
    pub(crate) fn is_genuine(&self, key: &ObjectKey, controller: &str, own_namespace: &str) -> bool {
        self.controller == controller
            && *key.name == names::service_name(&self.gateway)
            && *key.namespace == *self.fleet.namespace(own_namespace)
            && !matches!(&self.fleet, FleetId::Dedicated(owner) if *owner != self.gateway)
    }
}

impl Spec for GatewayService {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let wire: WireMeta = field(object, "metadata")?;
        let metadata = json!({"labels": object["metadata"]["labels"], "annotations": wire.annotations});
        Ok(Self {
            controller: wire.text(names::CONTROLLER_ANNOTATION)?.to_owned(),
            gateway: wire.annotation(names::GATEWAY_ANNOTATION)?,
            class: wire.annotation::<ObjectKey>(names::CLASS_ANNOTATION)?.name,
            fleet: wire.annotation(names::FLEET_ANNOTATION)?,
            forwarding: Forwarding::of(object),
            addresses: addresses(object),
            is_node_port: object["spec"]["type"] == "NodePort",
            usage: ServiceUsage::decode(object)?,
            applied: json!({"metadata": metadata, "spec": object["spec"]}).to_string().into(),
        })
    }

    fn links(&self, _meta: &Meta) -> Vec<ObjectRef> {
        vec![policy::namespace(&self.gateway)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_genuine(namespace: &str, gateway: &str, fleet: &str) -> bool {
        let annotations = json!({
            names::CONTROLLER_ANNOTATION: "ours", names::CLASS_ANNOTATION: "berth",
            names::GATEWAY_ANNOTATION: gateway, names::FLEET_ANNOTATION: fleet,
        });
        let service = GatewayService::decode(&json!({"metadata": {"annotations": annotations}})).unwrap();
        let key = ObjectKey::new(namespace, names::service_name(&service.gateway));
        service.is_genuine(&key, "ours", "berth-system")
    }

    #[test]
    fn a_tenants_service_speaks_for_no_fleet_or_gateway_but_its_own() {
        assert!(is_genuine("berth-system", "a/web", "berth:0"));
        assert!(is_genuine("a", "a/web", "a/web"));
        assert!(!is_genuine("a", "a/web", "berth:0"));
        assert!(!is_genuine("a", "b/web", "b/web"));
        assert!(!is_genuine("a", "b/web", "a/web"));
    }
}
