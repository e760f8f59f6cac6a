//! The fields of an EndpointSlice that Berth reads.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Kind, Meta, ObjectRef, Spec, field};
use crate::base::key::ObjectKey;

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Debug, Clone, PartialEq)]
pub struct EndpointSlice {
    service: Option<Box<str>>,
    pub ports: Box<[SlicePort]>,
    /// Only those that can take a request.
    pub endpoints: Box<[Endpoint]>,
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
#[serde(default)]
struct WireEndpoint {
    addresses: Vec<String>,
    conditions: WireConditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireConditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

impl WireEndpoint {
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
        Ok(Self {
            service: object["metadata"]["labels"][SERVICE_LABEL].as_str().map(Box::from),
            ports: field(object, "ports")?,
            endpoints: endpoints.iter().filter_map(WireEndpoint::usable).collect(),
        })
    }

    fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
        self.service(meta).map(|service| ObjectRef::new(Kind::Service, service)).into_iter().collect()
    }
}
