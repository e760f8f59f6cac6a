//! The schema of a BackendTrafficPolicy's `spec.telemetry`.

use std::collections::BTreeMap;

use super::Fraction;

section! {
    RouteTelemetry {
        /// Changes how its routes' requests are traced, if the EnvoyProxy has tracing.
        tracing: RouteTracing,
        /// Gives its routes statistics of their own.
        metrics: RouteMetrics,
    }
}

section! {
    RouteTracing {
        /// The share of requests to trace. The EnvoyProxy's overallSamplingFraction still holds.
        sampling_fraction: Fraction,
        /// More attributes of each span, as in the EnvoyProxy's tags, whose place they take.
        #[schemars(extend("maxProperties" = 64))]
        tags: BTreeMap<String, String>,
    }
}

section! {
    RouteMetrics {
        /// Letters, digits, -, _ and /, and any of %ROUTE_KIND%, %ROUTE_NAMESPACE% and %ROUTE_NAME%.
        #[schemars(length(min = 1, max = 128))]
        route_stat_name: String,
    }
}
