//! Defines what a command asks a replica, and the answers. A command must read the replicas of other releases.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    base::{
        fleet::{FleetId, NodeId},
        key::{ListenerPort, ObjectKey},
    },
    ports::Slot,
    translate::envoy::ResourceKind,
    xds::report::Rejection,
};

/// The ServiceAccount, in Berth's namespace, whose tokens open the endpoint. It has no rights.
pub const INSPECTOR: &str = "berth-inspector";
/// A token for this audience is of no use at the API server, nor one for the API server here.
pub const AUDIENCE: &str = "berth.dev/inspect-tls";
/// That of the replicas which have no TLS. What is sent to them in plain text opens no other.
pub const PLAIN_AUDIENCE: &str = "berth.dev/inspect";
/// The API server keeps `Authorization` for itself.
pub const TOKEN_HEADER: &str = "berth-token";

pub const ACCOUNT_PATH: &str = "/v1/account";
pub const QUARANTINE_PATH: &str = "/v1/quarantine";
/// Followed by `/NAMESPACE/NAME`.
pub const CONFIG_PATH: &str = "/v1/config";

/// A replica's account of the control plane, and of the Envoys that it serves.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Account {
    pub version: String,
    /// The identity that holds the leader's Lease and renews it.
    pub leader: Option<Arc<str>>,
    /// The pods on the ring.
    pub ring: Vec<Arc<str>>,
    /// The Gateways that have a listener, sorted, in each fleet that it serves.
    pub fleets: BTreeMap<FleetId, Vec<ObjectKey>>,
    /// The Gateways of every edge, sorted, whether or not it serves that edge.
    pub edges: BTreeMap<FleetId, Vec<ObjectKey>>,
    pub streams: Vec<Stream>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stream {
    pub node: NodeId,
    pub connected: Time,
    pub ready: bool,
    /// Those of its fleet's Gateways, sorted, that it has not accepted as they are now.
    pub behind: Vec<ObjectKey>,
    pub rejections: Vec<Rejection>,
    pub last_rejection: Option<PastRejection>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PastRejection {
    pub time: Time,
    #[serde(flatten)]
    pub rejection: Rejection,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Quarantined {
    pub slot: Slot,
    pub gateway: ObjectKey,
    pub listener: ListenerPort,
    pub until: Time,
}

/// One Gateway's resources, with keys and the values of headers redacted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Config {
    pub gateway: ObjectKey,
    pub fleet: FleetId,
    /// Whether the replica holds them for an Envoy, or built them only to answer.
    pub served: bool,
    pub resources: Vec<Printed>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Printed {
    pub kind: ResourceKind,
    pub name: Arc<str>,
    /// As Envoy's `/config_dump` shows it.
    pub version: String,
    pub resource: Value,
}

pub(super) fn time(at: SystemTime) -> Time {
    Time(Timestamp::try_from(at).unwrap_or(Timestamp::MAX))
}
