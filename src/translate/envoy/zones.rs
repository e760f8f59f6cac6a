//! Arranges a Service's endpoints into localities and priorities, by their zones and by the place of an Envoy.
//!
//! Endpoints that should get no traffic are in a later priority, so Envoy fails over to them by itself.

use std::{collections::BTreeMap, sync::Arc};

use envoy_types::pb::envoy::config::{
    core::v3::Locality,
    endpoint::v3::{ClusterLoadAssignment, LocalityLbEndpoints},
};
use prost::Message;
use serde::Serialize;

use super::{canonical, proto};
use crate::{
    api::{
        endpoint_slice::{EndpointTopology, Hints},
        service::Distribution,
    },
    base::{digest::digest, place::Place},
    translate::model::traffic::{PreferLocal, Zones},
};

/// Each locality takes memory in every worker, and a tenant can write any zone. Further ones count as none.
const MOST_ZONES: usize = 16;
/// What the weights of a priority's localities add up to.
const WHOLE: f64 = 1e6;

/// How to arrange the endpoints of one assignment, which has them all in one locality.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Zoned {
    rule: Rule,
    /// In the order of the assignment's.
    endpoints: Vec<EndpointTopology>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
enum Rule {
    /// Every endpoint has hints of one kind or both.
    Hints,
    Policy(Zones),
}

/// An endpoint's priority, the zone of its locality, and that locality's weight.
type Slot<'a> = (u32, &'a str, Option<u32>);

impl Zoned {
    /// The cluster must weigh localities.
    pub(super) fn by_policy(zones: &Zones, endpoints: Vec<EndpointTopology>) -> Self {
        Self { rule: Rule::Policy(zones.clone()), endpoints }
    }

    /// As kube-proxy does, it heeds a kind of hint only if every endpoint has it. Kubernetes writes none for a Service
    /// without a selector, so there they follow from `distribution`.
    pub(super) fn by_hints(distribution: Distribution, mut endpoints: Vec<EndpointTopology>) -> Option<Self> {
        if endpoints.iter().all(|endpoint| endpoint.hints.is_none()) && distribution != Distribution::Any {
            for endpoint in &mut endpoints {
                let zones = endpoint.zone.iter().map(|zone| digest([&**zone])).collect();
                let nodes =
                    endpoint.node.filter(|_| distribution == Distribution::SameNode).into_iter().collect();
                endpoint.hints = Some(Arc::new(Hints { zones, nodes }));
            }
        }
        let zoned = Self { rule: Rule::Hints, endpoints };
        let is_hinted = zoned.all_have(|hints| &hints.zones) || zoned.all_have(|hints| &hints.nodes);
        (is_hinted && !zoned.endpoints.is_empty()).then_some(zoned)
    }

    fn all_have(&self, kind: fn(&Hints) -> &[u64]) -> bool {
        self.endpoints.iter().all(|it| it.hints.as_ref().is_some_and(|hints| !kind(hints).is_empty()))
    }

    pub(super) fn needs_place(&self) -> bool {
        !matches!(self.rule, Rule::Policy(Zones::Weighted(_)))
    }

    /// Whether it reads [`Place::fleet`].
    pub(crate) fn follows_fleet(&self) -> bool {
        matches!(self.rule, Rule::Policy(Zones::PreferLocal(_)))
    }

    pub(crate) fn arrange(&self, assignment: &[u8], place: &Place) -> Vec<u8> {
        let mut assignment = ClusterLoadAssignment::decode(assignment).unwrap_or_default();
        let endpoints = std::mem::take(&mut assignment.endpoints).into_iter().flat_map(|it| it.lb_endpoints);
        let slots = match &self.rule {
            Rule::Hints => self.hinted(place),
            Rule::Policy(zones) => self.weighed(zones, place),
        };
        let mut groups: BTreeMap<Slot, Vec<_>> = BTreeMap::new();
        slots
            .into_iter()
            .zip(endpoints)
            .for_each(|(slot, endpoint)| groups.entry(slot).or_default().push(endpoint));
        // Envoy's priorities may have no gap.
        let mut ranks: Vec<_> = groups.keys().map(|slot| slot.0).collect();
        ranks.dedup();
        let localities = groups.into_iter().map(|((rank, zone, weight), lb_endpoints)| LocalityLbEndpoints {
            locality: Some(Locality { zone: zone.into(), ..Default::default() }),
            priority: ranks.partition_point(|earlier| *earlier < rank) as u32,
            load_balancing_weight: weight.and_then(proto::count),
            lb_endpoints,
            ..Default::default()
        });
        assignment.endpoints = localities.collect();
        canonical::encode(&assignment)
    }

    /// Those for the Envoy's node, then those for its zone, then the rest.
    fn hinted(&self, place: &Place) -> Vec<Slot<'_>> {
        type Names = fn(&Hints) -> &[u64];
        let kinds: [(_, Names); 2] = [(&place.node, |it| &it.nodes), (&place.zone, |it| &it.zones)];
        let own = kinds
            .map(|(name, kind)| Some((digest([name.as_deref()?]), kind)).filter(|_| self.all_have(kind)));
        let rank = |endpoint: &EndpointTopology| {
            let hints = endpoint.hints.as_deref()?;
            own.iter().position(|own| own.is_some_and(|(name, kind)| kind(hints).contains(&name)))
        };
        self.endpoints.iter().map(|endpoint| (rank(endpoint).unwrap_or(own.len()) as u32, "", None)).collect()
    }

    fn weighed(&self, zones: &Zones, place: &Place) -> Vec<Slot<'_>> {
        let mut counts: BTreeMap<&str, u32> = BTreeMap::new();
        let names = self.endpoints.iter().map(|endpoint| {
            let zone = endpoint
                .zone
                .as_deref()
                .filter(|zone| counts.len() < MOST_ZONES || counts.contains_key(zone));
            *counts.entry(zone.unwrap_or_default()).or_default() += 1;
            zone.unwrap_or_default()
        });
        let names: Vec<_> = names.collect();
        let shares = match zones {
            Zones::Weighted(weights) => {
                normalized(counts.keys().map(|zone| (*zone, *weights.get(*zone).unwrap_or(&1))))
            }
            Zones::PreferLocal(settings) => local_shares(settings, &counts, place),
        };
        let slot = |zone| match (shares[zone] * WHOLE).ceil() as u32 {
            0 => (1, zone, Some(counts[zone])),
            weight => (0, zone, Some(weight)),
        };
        names.into_iter().map(slot).collect()
    }
}

/// They add up to 1, unless all are 0.
fn normalized<'a>(weights: impl Iterator<Item = (&'a str, impl Into<f64>)>) -> BTreeMap<&'a str, f64> {
    let mut shares: BTreeMap<_, f64> = weights.map(|(zone, weight)| (zone, weight.into())).collect();
    let sum = shares.values().sum::<f64>().max(f64::MIN_POSITIVE);
    shares.values_mut().for_each(|share| *share /= sum);
    shares
}

/// An Envoy keeps as much in its zone as leaves all endpoints equally loaded, if all Envoys are. The rest goes to the
/// zones that have a greater part of the endpoints than of the Envoys.
fn local_shares<'a>(
    settings: &PreferLocal,
    counts: &BTreeMap<&'a str, u32>,
    place: &Place,
) -> BTreeMap<&'a str, f64> {
    let even = normalized(counts.iter().map(|(zone, count)| (*zone, *count)));
    let is_on = counts.values().sum::<u32>() >= settings.least_endpoints;
    let Some(own) = place.zone.as_deref().filter(|_| is_on) else { return even };
    let envoys = match place.fleet.is_empty() {
        true => normalized(counts.keys().copied().chain([own]).map(|zone| (zone, 1))),
        false => normalized(place.fleet.iter().map(|(zone, pods)| (&**zone, *pods))),
    };
    let of_envoys = |zone: &str| envoys.get(zone).copied().unwrap_or(0.0);
    let kept = match counts.get(own) {
        Some(count) if settings.force_from.is_some_and(|least| *count >= least) => 1.0,
        Some(_) => (even[own] / of_envoys(own)).min(1.0),
        None => 0.0,
    };
    let spare = normalized(even.iter().map(|(zone, share)| (*zone, (share - of_envoys(zone)).max(0.0))));
    let enabled = f64::from(settings.percent) / 100.0;
    let share = |(zone, even): (&'a str, f64)| {
        let local = if zone == own { kept } else { (1.0 - kept) * spare[zone] };
        (zone, enabled * local + (1.0 - enabled) * even)
    };
    even.into_iter().map(share).collect()
}
