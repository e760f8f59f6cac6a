//! How a shared Envoy's descriptors, ports and memory for traffic are divided, by fleet and by namespace.
//!
//! | of its descriptors | for |
//! |---|---|
//! | a quarter | listeners, each of which has a socket for every worker |
//! | two thirds | connections, each of which has one to its client and one to its backend |
//! | the rest | Envoy itself, health checks and logs |

use super::{FleetMode, Parameters};

/// What is assumed of Envoys that Berth does not run, unless `concurrency` says.
const ASSUMED_WORKERS: u32 = 4;
/// It takes this many namespaces to use up a fleet's ports.
const SHARES: usize = 4;
/// The same for its connections.
const CONNECTION_SHARES: u32 = 3;
/// A range of ports this narrow is not divided among namespaces, and none of it is held back.
const NARROW_RANGE: usize = 256;
/// What a namespace's traffic may take of the memory limit, however much configuration others have.
const TRAFFIC_PERCENT: u64 = 15;

/// Counts of container ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PortBudget {
    /// Held in one fleet.
    pub fleet: usize,
    /// A Gateway joins a fleet only up to this many held, which leaves room for those in it to grow.
    pub held_to_join: usize,
    /// The same for those that are held or in quarantine.
    pub taken_to_join: usize,
    /// Held or in quarantine, by one namespace in one fleet.
    pub namespace: usize,
    /// The same in all of the class's fleets, which bounds how many fleets one namespace can start.
    pub namespace_in_class: usize,
}

impl PortBudget {
    pub fn new(descriptors: u32, workers: u32, range: usize, fleets_per_namespace: usize) -> Self {
        let fleet = (descriptors / 4 / workers.max(1)).max(1) as usize;
        let namespace = fleet.div_ceil(SHARES).min((range / SHARES).max(NARROW_RANGE));
        Self {
            fleet,
            held_to_join: fleet - fleet / SHARES,
            taken_to_join: range - range.saturating_sub(NARROW_RANGE) / SHARES,
            namespace,
            namespace_in_class: namespace.min(range).saturating_mul(fleets_per_namespace.max(SHARES)),
        }
    }
}

/// What one namespace's traffic may take of each Envoy, over all of its Gateways on the fleet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TrafficBudget {
    pub bytes: u64,
    /// The most of those that large bodies get. Envoy counts them from nothing when their limit changes, so this does
    /// not follow the fleet's configuration.
    pub body_bytes: u64,
    pub connections: u32,
}

impl Parameters {
    /// A dedicated fleet has no use for it.
    pub fn port_budget(&self) -> PortBudget {
        PortBudget::new(
            self.limits.descriptors_per_envoy,
            self.workers().unwrap_or(ASSUMED_WORKERS),
            self.port_range.len(),
            self.limits.gateways_per_namespace.div_ceil(self.max_gateways.max(1)),
        )
    }

    /// The client connections that one shared Envoy holds, over all of its listeners.
    pub(crate) fn fleet_connections(&self) -> Option<u32> {
        (self.mode == FleetMode::Shared).then_some(self.limits.descriptors_per_envoy / 3)
    }

    /// `room` is the bytes that configuration leaves for it, if that is known. `None` for a dedicated fleet, and for
    /// Envoys whose memory is not known.
    pub(crate) fn traffic_budget(&self, room: Option<u64>) -> Option<TrafficBudget> {
        let assured = self.envoy_memory()? / 100 * TRAFFIC_PERCENT;
        Some(TrafficBudget {
            bytes: room.unwrap_or(assured),
            body_bytes: assured / 2,
            connections: self.fleet_connections()? / CONNECTION_SHARES,
        })
    }
}
