//! The routes for CONNECT requests, which have no path and so match no other.

use envoy_types::pb::envoy::config::route::v3::{
    self as pb,
    route::Action,
    route_action::{UpgradeConfig, upgrade_config::ConnectConfig},
    route_match::{ConnectMatcher, PathSpecifier},
};

use crate::translate::model::traffic::Tunnel;

/// A copy of a route that forwards, with all its other conditions and its filters.
pub(super) fn route(tunnel: Tunnel, mut route: pb::Route) -> Option<pb::Route> {
    let Some(Action::Route(action)) = &mut route.action else { return None };
    let connect_config = (tunnel == Tunnel::Terminated).then(ConnectConfig::default);
    action.upgrade_configs =
        vec![UpgradeConfig { upgrade_type: "CONNECT".into(), enabled: None, connect_config }];
    (action.retry_policy, action.regex_rewrite) = (None, None);
    action.prefix_rewrite.clear();
    action.request_mirror_policies.clear();
    route.r#match.as_mut()?.path_specifier = Some(PathSpecifier::ConnectMatcher(ConnectMatcher {}));
    Some(route)
}
