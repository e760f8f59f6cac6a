//! Says where the edge sends a connection, in the form of one text that Envoy looks up and then takes apart.
//!
//! A cluster for each Gateway would cost 18 KiB, and a filter chain for each would reload the listener for every new
//! one. So a Gateway is only a target, `CLUSTER ADDRESS SECRET`, which is the name of a match or of a route.

use std::net::SocketAddr;

use crate::{
    base::{digest::digest, key::ObjectKey},
    translate::model::edge_table::Entry,
};

/// The namespaces on shared fleets have this many clusters among them. Each fleet closes the connections that are
/// over a namespace's own budget, so a cluster's limit is only reached if the fleet has more Envoys than the edge.
const SHARED_CLUSTERS: u64 = 1024;

/// No namespace has this name.
const OWNER: (&str, &str) = ("-", "edge");

/// What the resources that all of an edge's Gateways share belong to.
pub(crate) fn table_key() -> ObjectKey {
    ObjectKey::new(OWNER.0, OWNER.1)
}

pub(super) fn shared_name(rest: impl std::fmt::Display) -> String {
    format!("{}/{}/{rest}", OWNER.0, OWNER.1)
}

/// The cluster against whose limit the Gateway's connections count.
pub(super) fn cluster_of(gateway: &ObjectKey, entry: &Entry) -> String {
    if entry.is_dedicated {
        shared_name(format_args!("namespace/{}", gateway.namespace))
    } else {
        shared_name(digest([gateway.namespace.as_bytes()]) % SHARED_CLUSTERS)
    }
}

pub(super) fn address(entry: &Entry, port: u16) -> SocketAddr {
    SocketAddr::new(entry.cluster_ip, port)
}

pub(super) fn target(gateway: &ObjectKey, entry: &Entry, port: u16) -> String {
    format!("{} {} {}", cluster_of(gateway, entry), address(entry, port), entry.secret.reveal())
}

/// The formats that give the parts of a target.
pub(super) struct Parts {
    pub cluster: String,
    pub address: String,
    pub secret: String,
}

impl Parts {
    /// `target` is an expression. Where it gives no target, the cluster is one that does not exist.
    pub(super) fn of(target: &str) -> Self {
        let part = |pattern: &str| format!(r"%CEL(re.extract({target},'{pattern}',r'\1'))%");
        Self { cluster: part("^([^ ]+) "), address: part(" ([^ ]+) "), secret: part(" ([^ ]+)$") }
    }
}
