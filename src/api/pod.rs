//! A Pod, of which only its addresses are read.

use std::net::IpAddr;

use ahash::HashSet;
use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Kind, Spec, field};
use crate::base::{digest::digest, key::ObjectKey, names};

#[derive(Debug, Clone, PartialEq)]
pub struct Pod {
    /// None once it has ended, though its status still shows them.
    pub addresses: Box<[IpAddr]>,
    /// Its addresses are its node's.
    pub host_network: bool,
    /// An Envoy of a fleet, or a replica. A tenant who makes a pod look like one shuts only itself out.
    pub is_berths: bool,
}

/// The pods that a list had, at eight bytes each.
#[derive(Debug, Default)]
pub struct PodSet(HashSet<u64>);

impl PodSet {
    pub fn insert(&mut self, pod: &ObjectKey) {
        self.0.insert(Self::member(&pod.namespace, name_digest(Kind::Pod, &pod.name)));
    }

    pub fn contains(&self, namespace: &str, name_digest: u64) -> bool {
        self.0.contains(&Self::member(namespace, name_digest))
    }

    fn member(namespace: &str, name_digest: u64) -> u64 {
        digest([namespace.as_bytes(), &name_digest.to_be_bytes()])
    }
}

/// No object's name starts with it. What follows is the digest of a name.
pub(crate) const DIGEST_MARK: char = '#';

/// What stands for a name within its namespace.
pub(crate) fn name_digest(kind: Kind, name: &str) -> u64 {
    let given = name.strip_prefix(DIGEST_MARK).and_then(|digits| digits.parse().ok());
    given.unwrap_or_else(|| digest([kind.name(), name]))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireStatus {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<WireAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireAddress {
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    host_network: bool,
    containers: Vec<WireContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireContainer {
    ports: Vec<WirePort>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePort {
    name: String,
}

impl Spec for Pod {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let (spec, status): (WireSpec, WireStatus) = (field(object, "spec")?, field(object, "status")?);
        let labels = &object["metadata"]["labels"];
        let is_replica = labels["app.kubernetes.io/name"] == "berth"
            && spec.containers.iter().flat_map(|container| &container.ports).any(|port| port.name == "xds");
        let has_ended = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let addresses = status.pod_ips.iter().filter(|_| !has_ended);
        Ok(Self {
            addresses: addresses
                .filter_map(|it| Some(it.ip.parse::<IpAddr>().ok()?.to_canonical()))
                .collect(),
            host_network: spec.host_network,
            is_berths: is_replica || labels[names::FLEET_LABEL].is_string(),
        })
    }
}
