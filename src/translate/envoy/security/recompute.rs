//! Has Envoy pick a route again, once a policy has set the headers that rules match.
//!
//! A request keeps the filters of its first route. So the new route must be one that would have run the same
//! filters under the same policies, which a mark in its metadata says. Any other answers 403.

use envoy_types::pb::{
    envoy::{config::route::v3::Route, extensions::filters::http::set_filter_state::v3::Config},
    google::protobuf::{Any, Struct, Value, value::Kind},
};

use super::authorization;
use crate::{
    base::digest::digest,
    translate::{envoy::canonical, model::policy::Policies},
};

const NAMESPACE: &str = "berth.guards";

/// Marks the route, and returns the filters to run in place of `after`, the rule's other guards.
pub(super) fn apply(route: &mut Route, policies: &Policies, after: &[(String, Any)]) -> Vec<(String, Any)> {
    let (traffic, security) = policies.names();
    let mut filters: Vec<_> = route.typed_per_filter_config.keys().map(String::as_str).collect();
    filters.sort_unstable();
    let names = [traffic.unwrap_or_default()].into_iter().chain(security).chain(filters).map(str::as_bytes);
    let mark = format!("{:016x}", digest(names.chain(after.iter().map(|(_, config)| &config.value[..]))));
    let fields = [(mark.clone(), Value { kind: Some(Kind::BoolValue(true)) })].into();
    route.metadata.get_or_insert_default().filter_metadata.insert(NAMESPACE.into(), Struct { fields });
    // The filters that set the headers clear the route only when they do, which would leave a forged header its route.
    let clear = canonical::pack(&Config { clear_route_cache: true, ..Default::default() });
    let own = [("recompute", clear), ("same-guards", authorization::require_of_route(NAMESPACE, mark))];
    own.map(|(name, config)| (name.to_owned(), config)).into_iter().chain(after.iter().cloned()).collect()
}
