//! The reports themselves.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::wire::WireAcceptance;
use crate::{
    envoy::ResourceKind,
    fleet::NodeId,
    key::{ContainerPort, ObjectKey},
};

/// A change in what one replica knows of one of its Envoys. Each replaces the last of its subject.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The Envoy has a stream here. It is ready once it has accepted its readiness listener. A reconnected
    /// Envoy's `Gateway` reports come before it is called ready.
    Connected { node: NodeId, ready: bool },
    /// `None` when the Envoy holds nothing of the Gateway any more.
    Gateway { node: NodeId, gateway: ObjectKey, acceptance: Option<Acceptance> },
    /// It counts only for an Envoy that is connected.
    Overload { node: NodeId, overload: Overload },
    /// Ends all that was said of the Envoy.
    Disconnected { node: NodeId },
}

/// What load a shared Envoy has turned away lately.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overload {
    /// It is short of memory.
    pub is_shedding: bool,
    /// The Gateways that are at their part of their namespace's budget.
    pub refusing: BTreeSet<ObjectKey>,
}

/// Where one Envoy stands with one Gateway.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "WireAcceptance", into = "WireAcceptance")]
pub struct Acceptance {
    /// The stamp of the last configuration that the Envoy accepted whole.
    pub stamp: Option<u64>,
    /// The container ports, sorted, whose listener it accepted together with the routes and secrets.
    pub ports: Vec<ContainerPort>,
    /// The current resources that it rejected, and that are withheld from it.
    pub rejections: Vec<Rejection>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rejection {
    pub kind: ResourceKind,
    pub name: Arc<str>,
    /// Safe to show to the Gateway's owner: never key material, nor anything of another Gateway.
    pub cause: String,
}

/// What the leader hears from a member, itself included.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Arrival {
    /// All that the member knows, which replaces what it said before.
    Snapshot {
        member: Arc<str>,
        reports: Vec<Report>,
    },
    Changes {
        member: Arc<str>,
        reports: Vec<Report>,
    },
    /// The member's stream ended, so what it said is no longer known to hold.
    Lost {
        member: Arc<str>,
    },
}
