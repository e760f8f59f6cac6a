//! The schema of a BackendTrafficPolicy's `spec.circuitBreaker`.

section! {
    CircuitBreaker {
        /// Open connections. Further requests wait for one.
        #[schemars(range(min = 0, max = u32::MAX))]
        max_connections: i64,
        /// Requests that wait for a connection.
        #[schemars(range(min = 0, max = u32::MAX))]
        max_pending_requests: i64,
        /// Requests under way.
        #[schemars(range(min = 0, max = u32::MAX))]
        max_parallel_requests: i64,
        /// Retries under way. The default is 1024.
        #[schemars(range(min = 0, max = u32::MAX))]
        max_parallel_retries: i64,
        /// Closes a connection after this many requests. 0, the default, is no limit.
        #[schemars(range(min = 0, max = u32::MAX))]
        max_requests_per_connection: i64,
        /// Limits for each endpoint.
        per_endpoint: PerEndpoint,
        /// Limits retries to a share of the requests under way, in place of maxParallelRetries.
        retry_budget: RetryBudget,
    }
}

section! {
    PerEndpoint {
        /// Open connections.
        #[schemars(range(min = 0, max = u32::MAX))]
        max_connections: i64,
    }
}

section! {
    #[schemars(extend("required" = ["percent"]))]
    RetryBudget {
        /// The share.
        percent: Fraction,
        /// The retries that may be under way whatever the share. The default is 3.
        #[schemars(range(min = 0, max = u32::MAX))]
        min_retry_concurrency: i64,
    }
}

section! {
    #[schemars(extend("required" = ["numerator"], "x-kubernetes-validations" = [{
        "rule": "self.numerator <= (has(self.denominator) ? self.denominator : 100)",
        "message": "numerator must not be above denominator, whose default is 100",
    }]))]
    Fraction {
        /// The part.
        #[schemars(range(min = 0, max = i32::MAX))]
        numerator: i64,
        /// The whole. The default is 100.
        #[schemars(range(min = 1, max = i32::MAX))]
        denominator: i64,
    }
}
