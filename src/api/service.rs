//! A Service, as a backend.

use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Meta, ObjectRef, Spec, field, policy, quota::ServiceUsage};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    pub r#type: Box<str>,
    pub external_name: Box<str>,
    /// The primary family first.
    pub ip_families: Box<[Box<str>]>,
    pub ports: Box<[ServicePort]>,
    #[serde(skip)]
    pub usage: ServiceUsage,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub name: Box<str>,
    pub port: u16,
    /// `TCP` if absent.
    pub protocol: Option<Box<str>>,
    pub app_protocol: Option<Box<str>>,
}

impl Service {
    pub fn prefers_ipv6(&self) -> bool {
        self.ip_families.first().is_some_and(|family| &**family == "IPv6")
    }
}

impl Spec for Service {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        Ok(Self { usage: ServiceUsage::decode(object)?, ..field(object, "spec")? })
    }

    fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
        vec![policy::namespace(&meta.key)]
    }
}
