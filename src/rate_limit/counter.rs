//! Reads which counter a descriptor means, and what its limit is.

use std::sync::Arc;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;

use crate::{
    api::backend_traffic::RateUnit,
    base::{digest::digest, fleet::FleetId},
    translate::model::descriptor::{COST, COUNTER, LIMIT, MOST_COST, OWN_LIMIT, VALUE},
};

pub(super) struct Counter {
    /// The namespace whose budget it comes out of.
    pub tenant: Arc<str>,
    pub id: u64,
    /// Clients choose how many of its kind there are.
    pub is_distinct: bool,
    pub requests: u32,
    pub unit: RateUnit,
    pub cost: u64,
}

impl Counter {
    /// Only a shared fleet, which the operator runs, is believed about the tenant.
    pub(super) fn of(fleet: &FleetId, descriptor: &RateLimitDescriptor) -> Option<Self> {
        let all = |key| descriptor.entries.iter().filter(move |it| it.key == key).map(|it| it.value.as_str());
        let name = all(COUNTER).next()?;
        let tenant = match fleet {
            FleetId::Shared { .. } => name.split_once('/')?.0.into(),
            FleetId::Dedicated(gateway) => gateway.namespace.clone(),
            FleetId::Edge(_) => return None,
        };
        let (requests, unit) = all(OWN_LIMIT).chain(all(LIMIT)).find_map(limit)?;
        let cost = all(COST).find_map(number).map_or(1, |cost| cost.ceil() as u64).min(MOST_COST.into());
        let id = digest([name].into_iter().chain(all(VALUE)));
        Some(Self { tenant, id, is_distinct: all(VALUE).next().is_some(), requests, unit, cost })
    }
}

/// Envoy holds the numbers of metadata as floats, and may print them as such.
fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number| *number >= 0.0)
}

fn limit(text: &str) -> Option<(u32, RateUnit)> {
    let (requests, unit) = text.split_once('/')?;
    let unit = RateUnit::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(unit))?;
    Some((number(requests)? as u32, unit))
}
