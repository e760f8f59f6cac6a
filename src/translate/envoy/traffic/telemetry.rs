//! A route's own tracing and statistics.

use envoy_types::pb::envoy::config::route::v3 as pb;

use crate::translate::{
    envoy::{
        proto,
        scope::{Scope, stat_name},
        tracing,
    },
    model::traffic::{NAME_PARTS, RouteTelemetry},
    parameters::Tag,
};

/// `route` is `KIND/NAMESPACE/NAME`. Its namespace always comes first, so that no tenant counts as another.
pub(super) fn statistics(telemetry: &RouteTelemetry, route: &str) -> Option<String> {
    let parts = || route.splitn(3, '/');
    let name = NAME_PARTS
        .iter()
        .zip(parts())
        .fold(telemetry.stat_name.clone()?, |name, (operator, part)| name.replace(operator, part));
    Some(stat_name(&format!("tenant/{}/{name}", parts().nth(1)?)))
}

/// Envoy takes all three shares from a route that has any, so the Gateway's are repeated.
pub(super) fn tracing(scope: Scope, telemetry: &RouteTelemetry) -> Option<pb::Tracing> {
    let is_set = telemetry.traced.is_some() || !telemetry.tags.is_empty();
    let gateways = scope.options.telemetry.tracing.as_ref().filter(|_| is_set)?;
    let share = |millionths| proto::millionths(millionths)?.default_value;
    let tags = telemetry.tags.iter().map(|(key, format)| (key.clone(), Tag::Format(format.clone())));
    Some(pb::Tracing {
        random_sampling: share(telemetry.traced.unwrap_or(gateways.random_share)),
        client_sampling: share(gateways.client_share),
        overall_sampling: share(gateways.overall_share),
        custom_tags: tags.map(tracing::tag).collect(),
        ..Default::default()
    })
}
