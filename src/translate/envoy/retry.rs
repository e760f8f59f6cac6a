//! Holds the timeout and the retry settings that a route's own rule and a BackendTrafficPolicy both use.

use std::time::Duration;

use envoy_types::pb::envoy::{
    config::route::v3::{RetryPolicy, retry_policy},
    extensions::retry::host::previous_hosts::v3::PreviousHostsPredicate,
};

use super::canonical;
use crate::translate::model::http::Rule;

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
