//! Checks `loadBalancer.zoneAware`, and builds its model.

use super::{ANY_COUNT, list, number, optional, present, required};
use crate::{
    api::backend_traffic::{LoadBalancer, LoadBalancerType, PreferLocalZone},
    translate::{
        model::traffic::{PreferLocal, Zones},
        resolve::{
            fault::{At, Fault},
            values,
        },
    },
};

pub(super) fn check(balancer: &LoadBalancer) -> Result<Option<Zones>, Fault> {
    let Some(spec) = &balancer.zone_aware else { return Ok(None) };
    let weights = list("weightedZones", &spec.weighted_zones, |each| {
        let weight = present("weight", &each.weight, |weight| values::number(*weight, ANY_COUNT))?;
        Ok((required("zone", &each.zone)?.clone(), weight))
    });
    let local = optional("preferLocal", &spec.prefer_local, prefer_local);
    let refuse = |cause| Err(Fault::unsupported(cause).at("zoneAware.preferLocal"));
    match (local.at("zoneAware")?, weights.at("zoneAware")?) {
        (Some(_), _) if balancer.r#type == Some(LoadBalancerType::ConsistentHash) => {
            refuse("cannot be used with type ConsistentHash")
        }
        (Some(_), weights) if !weights.is_empty() => refuse("cannot be used with weightedZones"),
        (Some(local), _) => Ok(Some(Zones::PreferLocal(local))),
        (None, weights) => Ok((!weights.is_empty()).then(|| Zones::Weighted(weights.into_iter().collect()))),
    }
}

fn prefer_local(spec: &PreferLocalZone) -> Result<PreferLocal, Fault> {
    let force_from = optional("force", &spec.force, |force| {
        number("minEndpointsInZoneThreshold", force.min_endpoints_in_zone_threshold, ANY_COUNT)
    })?;
    Ok(PreferLocal {
        least_endpoints: number("minEndpointsThreshold", spec.min_endpoints_threshold, ANY_COUNT)?
            .unwrap_or(6),
        force_from: force_from.map(|least| least.unwrap_or(1)),
        percent: number("percentageEnabled", spec.percentage_enabled, 0..=100)?.unwrap_or(100),
    })
}
