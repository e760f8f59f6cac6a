//! Retries, and the timeouts of a request. What the rule itself sets comes first.

use std::time::Duration;

use envoy_types::pb::envoy::config::route::v3::{
    RetryPolicy, RouteAction, retry_policy::RetryBackOff, route_action::MaxStreamDuration,
};

use crate::translate::{
    envoy::{
        proto,
        retry::{retry_elsewhere, timeout},
    },
    model::{
        http::Rule,
        traffic::{Retry, Traffic},
    },
};

const DEFAULT_TRIGGERS: [&str; 4] = ["connect-failure", "refused-stream", "unavailable", "cancelled"];

pub(super) fn apply(traffic: &Traffic, rule: &Rule, action: &mut RouteAction) {
    if let (None, Some(retry)) = (&rule.retry, &traffic.retry) {
        action.retry_policy = Some(policy(retry, rule.backend_timeout.or(retry.timeout)));
    }
    let retries = action.retry_policy.as_ref().is_some_and(|policy| policy.num_retries != proto::count(0));
    action.timeout =
        Some(proto::duration(timeout(rule, rule.request_timeout.or(traffic.timeouts.request), retries)));
    action.idle_timeout = traffic.timeouts.idle.map(proto::duration);
    action.max_stream_duration = (traffic.timeouts.stream).map(|time| MaxStreamDuration {
        max_stream_duration: Some(proto::duration(time)),
        ..Default::default()
    });
}

fn policy(retry: &Retry, each: Option<Duration>) -> RetryPolicy {
    let mut triggers = retry.triggers.clone();
    if triggers.is_empty() {
        triggers.extend(DEFAULT_TRIGGERS);
        // Envoy counts an attempt that timed out as a reset.
        triggers.extend(each.and(Some("reset")));
    }
    triggers.extend(retry.codes.first().and(Some("retriable-status-codes")));
    RetryPolicy {
        retry_on: triggers.join(","),
        num_retries: proto::count(retry.attempts),
        retriable_status_codes: retry.codes.clone(),
        per_try_timeout: each.map(proto::duration),
        retry_back_off: retry.backoff.map(|(base, most)| RetryBackOff {
            base_interval: Some(proto::duration(base)),
            max_interval: most.map(proto::duration),
        }),
        ..retry_elsewhere()
    }
}
