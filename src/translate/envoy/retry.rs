//! Holds the timeout and the retry settings that a route's own rule and a BackendTrafficPolicy both use.

use std::time::Duration;

use envoy_types::pb::envoy::{
    config::route::v3::{self as pb, RetryPolicy, retry_policy},
    extensions::retry::host::previous_hosts::v3::PreviousHostsPredicate,
};

use envoy_types::pb::google::protobuf::UInt64Value;

use super::{canonical, proto};
use crate::translate::model::http::Rule;

/// The largest body that is kept for another attempt, unless a policy allows a larger buffer.
pub(super) const KEPT_BODY: u32 = 128 << 10;

/// Has a route that retries keep a body of this size.
pub(super) fn keep_body(bytes: u32, route: &mut pb::Route) {
    if let Some(pb::route::Action::Route(action)) = &route.action
        && action.retry_policy.as_ref().is_some_and(|policy| policy.num_retries != proto::count(0))
    {
        route.request_body_buffer_limit = Some(UInt64Value { value: bytes.into() });
    }
}

/// Without retries the one attempt is the whole request, whose timeout also covers the response's body.
pub(super) fn timeout(rule: &Rule, request: Option<Duration>, retries: bool) -> Duration {
    let once = rule.backend_timeout.filter(|_| !retries);
    request.filter(|time| !time.is_zero()).into_iter().chain(once).min().unwrap_or_default()
}

/// Has a retry go to an endpoint that the request has not yet tried.
pub(super) fn retry_elsewhere() -> RetryPolicy {
    let elsewhere = retry_policy::RetryHostPredicate {
        name: "envoy.retry_host_predicates.previous_hosts".into(),
        config_type: Some(retry_policy::retry_host_predicate::ConfigType::TypedConfig(canonical::pack(
            &PreviousHostsPredicate {},
        ))),
    };
    RetryPolicy {
        retry_host_predicate: vec![elsewhere],
        host_selection_retry_max_attempts: 5,
        ..Default::default()
    }
}
