//! Configures a cluster's circuit breakers.

use envoy_types::pb::envoy::{
    config::cluster::v3::{
        Cluster,
        circuit_breakers::{Thresholds, thresholds::RetryBudget},
    },
    r#type::v3::Percent,
};

use crate::translate::{envoy::proto, model::traffic::Breaker};

/// No limit goes above `most`, which is the class's for the whole Gateway.
pub(super) fn apply(breaker: &Breaker, most: u32, cluster: &mut Cluster) {
    let limit = |value: Option<u32>| value.and_then(|value| proto::count(value.min(most)));
    let breakers = cluster.circuit_breakers.get_or_insert_default();
    for own in &mut breakers.thresholds {
        own.max_connections = limit(breaker.connections).or(own.max_connections);
        own.max_pending_requests = limit(breaker.pending).or(own.max_pending_requests);
        own.max_requests = limit(breaker.requests).or(own.max_requests);
        own.max_retries = limit(breaker.retries).or(own.max_retries);
        own.retry_budget = breaker.budget.as_ref().map(|budget| RetryBudget {
            budget_percent: Some(Percent { value: budget.percent }),
            min_retry_concurrency: limit(budget.least),
            ..Default::default()
        });
    }
    if let max_connections @ Some(_) = limit(breaker.connections_per_endpoint) {
        breakers.per_host_thresholds = vec![Thresholds { max_connections, ..Default::default() }];
    }
}
