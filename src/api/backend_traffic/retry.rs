//! The schema of a BackendTrafficPolicy's `spec.retry`.

use crate::api::policy::Duration;

pub(crate) const MOST_RETRIES: i64 = 100;

/// Spelt as Envoy spells them.
pub(crate) const TRIGGERS: [&str; 13] = [
    "5xx",
    "gateway-error",
    "reset",
    "reset-before-request",
    "connect-failure",
    "retriable-4xx",
    "refused-stream",
    "retriable-status-codes",
    "cancelled",
    "deadline-exceeded",
    "internal",
    "resource-exhausted",
    "unavailable",
];

section! {
    Retry {
        /// How many further attempts may follow the first. The default is 2.
        #[schemars(range(min = 0, max = MOST_RETRIES))]
        num_retries: i64,
        /// The failures to retry. By default a failed connection, a refused stream, 503, and gRPC's
        /// UNAVAILABLE and CANCELLED.
        retry_on: RetryOn,
        /// The timing of each attempt.
        per_retry: PerRetry,
    }
}

section! {
    RetryOn {
        /// Kinds of failure, in place of the default ones.
        #[schemars(length(max = 16), extend("items" = {"type": "string", "enum": TRIGGERS}))]
        triggers: Vec<String>,
        /// Statuses, in place of 503.
        #[schemars(length(max = 64), inner(range(min = 100, max = 599)))]
        http_status_codes: Vec<i64>,
    }
}

section! {
    PerRetry {
        /// How long each attempt, the first too, may wait for the start of a response. 0s is no limit.
        timeout: Duration,
        /// The wait before a retry: a random time below a bound that doubles with each one.
        back_off: BackOff,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.baseInterval) || !has(self.maxInterval) || duration(self.baseInterval) <= duration(self.maxInterval)",
        "message": "baseInterval must not be above maxInterval",
    }]))]
    BackOff {
        /// The first bound. The default is 25ms.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1ms", "1h")))]
        base_interval: Duration,
        /// The highest bound. The default is ten times the first.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1ms", "1h")))]
        max_interval: Duration,
    }
}
