//! The fields of an EndpointSlice that Berth reads.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DecodeError, Kind, Meta, ObjectRef, Spec, field};
use crate::base::{digest::digest, key::ObjectKey};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Debug, Clone, PartialEq)]
pub struct EndpointSlice {
    service: Option<Box<str>>,
    pub ports: Box<[SlicePort]>,
    /// Only those that can take a request.
    pub endpoints: Box<[Endpoint]>,
    /// For each of those.
    pub topology: Box<[EndpointTopology]>,
}

/// Names that are only compared are kept as their digests.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct EndpointTopology {
    pub zone: Option<Arc<str>>,
    pub node: Option<u64>,
    pub hints: Option<Arc<Hints>>,
}

/// Whose traffic an endpoint should take.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Hints {
    pub zones: Box<[u64]>,
    pub nodes: Box<[u64]>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct SlicePort {
    /// The name of the Service's port.
    pub name: Box<str>,
    pub port: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Endpoint {
    pub address: IpAddr,
    /// Otherwise it is terminating, but still serves.
    pub ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireEndpoint {
    addresses: Vec<String>,
    conditions: WireConditions,
    zone: Option<Arc<str>>,
    node_name: Option<String>,
    hints: Option<WireHints>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireHints {
    for_zones: Vec<WireName>,
    for_nodes: Vec<WireName>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireName {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireConditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

impl WireEndpoint {
    /// A slice's endpoints share the names of their `zones`. One that no node's label could hold is none.
    fn topology(&self, zones: &BTreeSet<&Arc<str>>) -> EndpointTopology {
        let digests = |names: &[WireName]| names.iter().map(|it| digest([&it.name])).collect();
        let hints = self
            .hints
            .as_ref()
            .map(|it| Hints { zones: digests(&it.for_zones), nodes: digests(&it.for_nodes) });
        let zone = self.zone.as_ref().filter(|zone| (1..=63).contains(&zone.len()));
        EndpointTopology {
            zone: zone.and_then(|zone| zones.get(&zone)).map(|zone| Arc::clone(zone)),
            node: self.node_name.as_ref().map(|name| digest([name])),
            hints: hints.map(Arc::new),
        }
    }

    /// Only the first address has a meaning, and one of type FQDN has none.
    fn usable(&self) -> Option<Endpoint> {
        let WireConditions { ready, serving, terminating } = self.conditions;
        let ready = ready.unwrap_or(true);
        let address = self.addresses.first()?.parse::<IpAddr>().ok()?.to_canonical();
        (ready || (serving.unwrap_or(true) && terminating == Some(true)))
            .then_some(Endpoint { address, ready })
    }
}

impl EndpointSlice {
    pub fn service(&self, meta: &Meta) -> Option<ObjectKey> {
        Some(ObjectKey::new(meta.key.namespace.clone(), self.service.as_deref()?))
    }
}

impl Spec for EndpointSlice {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let endpoints: Vec<WireEndpoint> = field(object, "endpoints")?;
        let zones = endpoints.iter().filter_map(|endpoint| endpoint.zone.as_ref()).collect();
        Ok(Self {
            topology: endpoints
                .iter()
                .filter(|it| it.usable().is_some())
                .map(|it| it.topology(&zones))
                .collect(),
            service: object["metadata"]["labels"][SERVICE_LABEL].as_str().map(Box::from),
            ports: field(object, "ports")?,
            endpoints: endpoints.iter().filter_map(WireEndpoint::usable).collect(),
        })
    }

    fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
        self.service(meta).map(|service| ObjectRef::new(Kind::Service, service)).into_iter().collect()
    }
}
