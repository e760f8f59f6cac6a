//! What the xDS server reports of each Envoy: its stream, and what it accepted and rejected.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        fleet::NodeId,
        key::{ContainerPort, ObjectKey, Transport},
    },
    translate::envoy::ResourceKind,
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

/// An [`Acceptance`] as it travels between replicas, which may be of two releases.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WireAcceptance {
    stamp: Option<u64>,
    ports: Vec<u16>,
    /// `ports` with their transports. Where this is absent, a number stands for both.
    transports: Option<Vec<ContainerPort>>,
    rejections: Vec<Rejection>,
}

impl From<Acceptance> for WireAcceptance {
    fn from(Acceptance { stamp, ports, rejections }: Acceptance) -> Self {
        let numbers = ports.iter().map(|(_, number)| *number).collect();
        Self { stamp, ports: numbers, transports: Some(ports), rejections }
    }
}

impl From<WireAcceptance> for Acceptance {
    fn from(WireAcceptance { stamp, ports, transports, rejections }: WireAcceptance) -> Self {
        let over = |transport: Transport| ports.iter().map(move |number| (transport, *number));
        let ports = transports.unwrap_or_else(|| over(Transport::Tcp).chain(over(Transport::Udp)).collect());
        Self { stamp, ports, rejections }
    }
}
