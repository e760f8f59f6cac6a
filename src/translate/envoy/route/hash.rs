//! Has a consistent hash choose among a rule's weighted backends, as well as among the endpoints of each.

use std::mem::take;

use envoy_types::pb::envoy::{
    config::route::v3::{
        self as pb, CookieMatcher, WeightedCluster,
        route::Action,
        route_action::{
            ClusterSpecifier, HashPolicy, HostRewriteSpecifier,
            hash_policy::{Header, PolicySpecifier},
        },
        weighted_cluster::{self, ClusterWeight, RandomValueSpecifier},
    },
    r#type::matcher::v3::{RegexMatchAndSubstitute, string_matcher::MatchPattern},
};

use super::matcher;
use crate::translate::{
    envoy::{aliases, cors::CORS_FILTER, headers, proto},
    model::{
        http::{Rule, WHOLE},
        traffic::HashKey,
    },
};

/// A new cookie is the start of the request's ID. Tracing changes a later character after the route is chosen.
const ID: &str = "x-request-id";
const ID_LENGTH: usize = 13;

pub(super) fn apply(rule: &Rule, routes: &mut Vec<pb::Route>) {
    let keys = rule.backend_hash_keys();
    if keys.is_empty() {
        return;
    }
    if let Some(joined) = rule.splits_by_backend().then(|| joined(routes)).flatten() {
        *routes = joined;
    }
    for weighted in routes.iter_mut().filter_map(weighted) {
        weighted.random_value_specifier =
            Some(RandomValueSpecifier::UseHashPolicy(proto::flag(true).unwrap_or_default()));
        rescale(&mut weighted.clusters);
    }
    let first: Vec<_> = routes.iter().filter_map(|route| first_visit(keys, route.clone())).collect();
    routes.splice(..0, first);
}

fn weighted(route: &mut pb::Route) -> Option<&mut WeightedCluster> {
    let Some(Action::Route(action)) = &mut route.action else { return None };
    let Some(ClusterSpecifier::WeightedClusters(weighted)) = &mut action.cluster_specifier else {
        return None;
    };
    Some(weighted)
}

/// Envoy takes the hash modulo the sum of the weights. With the same sum whatever the weights, a change moves only the
/// clients that lie between a backend's old bound and its new one.
fn rescale(clusters: &mut [ClusterWeight]) {
    let weight = |cluster: &ClusterWeight| cluster.weight.map_or(0, |weight| u64::from(weight.value));
    let total = clusters.iter().map(weight).sum::<u64>().max(1);
    let (mut sum, mut start) = (0, 0);
    for cluster in clusters {
        sum += weight(cluster);
        let end = (sum * u64::from(WHOLE) / total) as u32;
        (cluster.weight, start) = (proto::count(end - start), end);
    }
}

/// Envoy cannot choose a route by hash, so the routes of backends with filters of their own become one again. `None`
/// if they differ in what a weighted cluster cannot carry.
fn joined(routes: &[pb::Route]) -> Option<Vec<pb::Route>> {
    let mut paths: Vec<(pb::Route, Vec<ClusterWeight>, u32)> = Vec::new();
    let mut when_missing = 0;
    for mut route in routes.iter().cloned() {
        let fraction = route.r#match.as_mut()?.runtime_fraction.take().and_then(|it| it.default_value);
        let end = fraction.map_or(WHOLE, |fraction| fraction.numerator);
        let Some(Action::Route(action)) = &mut route.action else { return None };
        let Some(ClusterSpecifier::Cluster(name)) = action.cluster_specifier.take() else { return None };
        when_missing = when_missing.max(take(&mut action.cluster_not_found_response_code));
        let host = match action.host_rewrite_specifier.take() {
            Some(HostRewriteSpecifier::HostRewriteLiteral(host)) => Some(host),
            Some(_) => return None,
            None => None,
        };
        let configs =
            [CORS_FILTER, aliases::FILTER].map(|name| route.typed_per_filter_config.remove_entry(name));
        let cluster = ClusterWeight {
            name,
            request_headers_to_add: take(&mut route.request_headers_to_add),
            request_headers_to_remove: take(&mut route.request_headers_to_remove),
            response_headers_to_add: take(&mut route.response_headers_to_add),
            response_headers_to_remove: take(&mut route.response_headers_to_remove),
            typed_per_filter_config: configs.into_iter().flatten().collect(),
            host_rewrite_specifier: host
                .map(weighted_cluster::cluster_weight::HostRewriteSpecifier::HostRewriteLiteral),
            ..Default::default()
        };
        let at = paths.iter().position(|(common, ..)| *common == route).unwrap_or_else(|| {
            paths.push((route, Vec::new(), 0));
            paths.len() - 1
        });
        let (_, clusters, start) = &mut paths[at];
        clusters.push(ClusterWeight { weight: proto::count(end.saturating_sub(*start)), ..cluster });
        *start = end;
    }
    // Each match must have made one group, with every backend in it.
    let is_alone =
        |route: &pb::Route| paths.iter().filter(|(other, ..)| other.r#match == route.r#match).count() == 1;
    let backends = paths.first()?.1.len();
    if !paths
        .iter()
        .all(|(route, clusters, end)| is_alone(route) && clusters.len() == backends && *end == WHOLE)
    {
        return None;
    }
    let join = |(mut route, clusters, _): (pb::Route, _, _)| {
        if let Some(Action::Route(action)) = &mut route.action {
            let weighted = WeightedCluster { clusters, ..Default::default() };
            action.cluster_specifier = Some(ClusterSpecifier::WeightedClusters(weighted));
            action.cluster_not_found_response_code = when_missing;
        }
        route
    };
    Some(paths.into_iter().map(join).collect())
}

/// The route for a client that has no cookie yet. Envoy would make one only after it has drawn a backend, and the next
/// request would go by the cookie to another.
fn first_visit(keys: &[HashKey], mut route: pb::Route) -> Option<pb::Route> {
    let [HashKey::Cookie { name, ttl: Some(ttl), attributes }] = keys else { return None };
    weighted(&mut route)?;
    let matcher = route.r#match.as_mut()?;
    matcher.headers.push(matcher::present(ID));
    matcher.cookies.push(CookieMatcher {
        name: name.clone(),
        string_match: Some(proto::pattern(MatchPattern::SafeRegex(proto::regex("(?s).*")))),
        invert_match: true,
    });
    let Some(Action::Route(action)) = &mut route.action else { return None };
    let pattern = Some(proto::regex(&format!("^(.{{{ID_LENGTH}}}).*")));
    let regex_rewrite = Some(RegexMatchAndSubstitute { pattern, substitution: r"\1".into() });
    let id = PolicySpecifier::Header(Header { header_name: ID.into(), regex_rewrite });
    action.hash_policy = vec![HashPolicy { policy_specifier: Some(id), terminal: false }];
    let value = format!("%REQ({ID}):{ID_LENGTH}%");
    route.response_headers_to_add.push(headers::set_cookie(name, &value, *ttl, attributes));
    Some(route)
}
