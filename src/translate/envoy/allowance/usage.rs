//! The statistics that say how a shared Envoy's listeners are used, and their text form.

use std::collections::HashMap;

use crate::{
    base::key::ObjectKey,
    translate::envoy::{overload::SHEDDING_FROM, resource::owner_of},
};

/// Only a replica's certificate opens it.
pub(crate) const USAGE_PORT: u16 = 19002;
pub(crate) const USAGE_PATH: &str = "/usage";

pub(super) const PRESSURE: &str = "overload.envoy.resource_monitors.fixed_heap.pressure";

/// Of Envoy's admin interface. The statistics of single workers have one more dot.
pub(crate) const ADMIN_QUERY: &str = "/stats?usedonly&filter=\
    %5E(listener%5C.%5B%5E.%5D*%5C.downstream_cx_(active%7Coverflow)%7C\
    udp%5C..*downstream_sess_active%7Chttp%5C..*downstream_rq_active%7Cextension.*rq_blocked%7C\
    overload%5C..*heap%5C.pressure)$";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct PortUsage {
    pub open: u64,
    pub requests: u64,
    /// Since Envoy started.
    pub refused_connections: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub is_shedding: bool,
    /// By the prefix of their statistics.
    ports: HashMap<String, PortUsage>,
    /// Since Envoy started.
    refused_bodies: HashMap<ObjectKey, u64>,
}

impl Usage {
    pub(crate) fn parse(page: &str) -> Self {
        let mut usage = Self::default();
        let stats = page.lines().filter_map(|line| {
            let (name, value) = line.rsplit_once(": ")?;
            Some((name, value.parse::<u64>().ok().filter(|value| *value > 0)?))
        });
        for (name, value) in stats {
            usage.is_shedding |= name == PRESSURE && value as f64 >= SHEDDING_FROM * 100.0;
            if let Some(filter) = name.strip_prefix("extension_config_discovery.http_filter.") {
                usage.refused_bodies.extend(owner_of(filter).map(|gateway| (gateway, value)));
                continue;
            }
            let mut parts = name.split('.');
            let (Some(prefix), Some(last)) = (parts.nth(1), parts.next_back()) else { continue };
            let port = usage.ports.entry(prefix.to_owned()).or_default();
            match last {
                "downstream_cx_active" | "downstream_sess_active" => port.open = value,
                "downstream_rq_active" => port.requests = value,
                "downstream_cx_overflow" => port.refused_connections = value,
                _ => {}
            }
        }
        usage
    }

    pub(super) fn refused_bodies(&self, gateway: &ObjectKey) -> u64 {
        self.refused_bodies.get(gateway).copied().unwrap_or(0)
    }

    pub(super) fn of(&self, stat_prefix: &str) -> PortUsage {
        self.ports.get(stat_prefix).copied().unwrap_or_default()
    }
}
