//! Checks `circuitBreaker`, and builds its model.

use super::{ANY_COUNT, number, optional, present};
use crate::{
    api::backend_traffic::{CircuitBreaker, Fraction},
    translate::{
        model::traffic::{Breaker, RetryBudget},
        resolve::{fault::Fault, values},
    },
};

pub(super) fn check(spec: &CircuitBreaker) -> Result<Breaker, Fault> {
    let count = |field, value| number(field, value, ANY_COUNT);
    let per_endpoint = spec.per_endpoint.as_ref().and_then(|each| each.max_connections);
    Ok(Breaker {
        connections: count("maxConnections", spec.max_connections)?,
        pending: count("maxPendingRequests", spec.max_pending_requests)?,
        requests: count("maxParallelRequests", spec.max_parallel_requests)?,
        retries: count("maxParallelRetries", spec.max_parallel_retries)?,
        requests_per_connection: count("maxRequestsPerConnection", spec.max_requests_per_connection)?,
        connections_per_endpoint: count("perEndpoint.maxConnections", per_endpoint)?,
        budget: optional("retryBudget", &spec.retry_budget, |budget| {
            let least = count("minRetryConcurrency", budget.min_retry_concurrency)?;
            Ok(RetryBudget { percent: present("percent", &budget.percent, percent)?, least })
        })?,
    })
}

fn percent(spec: &Fraction) -> Result<f64, Fault> {
    let whole: u32 = number("denominator", spec.denominator, 1..=i32::MAX.into())?.unwrap_or(100);
    let part: u32 = present("numerator", &spec.numerator, |part| values::number(*part, 0..=whole.into()))?;
    Ok(100.0 * f64::from(part) / f64::from(whole))
}
