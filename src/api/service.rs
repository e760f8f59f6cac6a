//! A Service, as a backend.

use std::net::IpAddr;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{DecodeError, Meta, ObjectRef, Spec, field, policy, quota::ServiceUsage};
use crate::base::names;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    pub r#type: Box<str>,
    pub external_name: Box<str>,
    /// The primary family first.
    pub ip_families: Box<[Box<str>]>,
    pub ports: Box<[ServicePort]>,
    pub traffic_distribution: Distribution,
    #[serde(skip)]
    pub usage: ServiceUsage,
    #[serde(rename = "clusterIPs", deserialize_with = "addresses")]
    pub cluster_ips: Box<[IpAddr]>,
    /// It is a Gateway's.
    #[serde(skip)]
    pub is_berths: bool,
}

/// Which endpoints a client should prefer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Distribution {
    #[serde(rename = "PreferSameZone", alias = "PreferClose")]
    SameZone,
    #[serde(rename = "PreferSameNode")]
    SameNode,
    #[default]
    #[serde(other)]
    Any,
}

/// A headless Service has the word `None`.
fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<[IpAddr]>, D::Error> {
    let written = Option::<Vec<String>>::deserialize(deserializer)?;
    Ok(written.iter().flatten().filter_map(|text| text.parse().ok()).collect())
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
    pub(crate) fn of_api_server() -> crate::base::key::ObjectKey {
        crate::base::key::ObjectKey::new("default", "kubernetes")
    }

    pub(crate) fn prefers_ipv6(&self) -> bool {
        self.ip_families.first().is_some_and(|family| &**family == "IPv6")
    }
}

impl Spec for Service {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let is_berths = object["metadata"]["labels"][names::FLEET_LABEL].is_string();
        Ok(Self { is_berths, usage: ServiceUsage::decode(object)?, ..field(object, "spec")? })
    }

    fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
        vec![policy::namespace(&meta.key)]
    }
}
