//! Builds the tables of the edges that the files' Gateways are behind, with stand-ins for what only a cluster has.

use std::net::Ipv4Addr;

use super::Cluster;
use crate::translate::{
    edges::{EdgeChanges, Edges},
    model::edge::EdgeSecret,
};

/// The first of the range for benchmarks, which no Service has.
const FIRST_CLUSTER_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

impl Cluster {
    pub(crate) fn edges(&self) -> Edges {
        let mut edges = Edges::default();
        let behind = self.gateways().filter(|(_, resolved)| resolved.accepted && resolved.edge.is_some());
        for (address, (key, resolved)) in (FIRST_CLUSTER_IP.to_bits()..).zip(behind) {
            let mut resolved = resolved.clone();
            if let Some((demand, link)) = resolved.edge.as_mut().zip(resolved.model.options.edge.as_mut()) {
                demand.cluster_ip = Some(Ipv4Addr::from_bits(address).into());
                link.secret = Some(EdgeSecret::derive(b"stand-in", key));
            }
            edges.set(key, [&resolved], self.translator.index(), &mut EdgeChanges::new());
        }
        edges
    }
}
