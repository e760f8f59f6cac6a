//! The schema of a BackendTrafficPolicy's `spec.faultInjection`.

use crate::api::policy::Duration;

section! {
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.delay) || has(self.abort)", "message": "set delay, abort or both"},
    ]))]
    FaultInjection {
        /// Holds requests back.
        delay: Delay,
        /// Answers requests in the backend's place.
        abort: Abort,
    }
}

section! {
    #[schemars(extend("required" = ["fixedDelay"]))]
    Delay {
        /// For how long.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1ms", "5m")))]
        fixed_delay: Duration,
        /// The share of requests. The default is 100.
        #[schemars(range(min = 0, max = 100))]
        percentage: serde_json::Number,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.httpStatus) != has(self.grpcStatus)", "message": "set one of httpStatus and grpcStatus"},
    ]))]
    Abort {
        /// The status of the answer.
        #[schemars(range(min = 200, max = 599))]
        http_status: i64,
        /// The status of the answer, for gRPC.
        #[schemars(range(min = 0, max = 16))]
        grpc_status: i64,
        /// The share of requests. The default is 100.
        #[schemars(range(min = 0, max = 100))]
        percentage: serde_json::Number,
    }
}
