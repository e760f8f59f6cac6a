//! The schema of a BackendTrafficPolicy's `spec.healthCheck`.

use super::rules::{exactly_for, only_for};
use crate::api::policy::Duration;

words!(ProbeType { HTTP, TCP, GRPC });
words!(HealthCheckEvent { Failure, FailureSeriesStart, Success, HealthyTransition });
words!(HealthCheckSinkType { File });
words!(PayloadType { Text, Binary });

section! {
    HealthCheck {
        /// Has each Envoy probe each endpoint.
        active: ActiveCheck,
        /// Ejects endpoints whose own answers fail.
        passive: PassiveCheck,
        /// When a smaller percentage of endpoints is healthy, all are used. The default is 50; 0 is never.
        #[schemars(range(min = 0, max = 100))]
        panic_threshold: i64,
    }
}

section! {
    #[schemars(extend("required" = ["type"], "x-kubernetes-validations" = [
        exactly_for("HTTP", "http"),
        only_for("TCP", "tcp"),
        only_for("GRPC", "grpc"),
    ]))]
    ActiveCheck {
        /// The protocol of a probe.
        r#type: ProbeType,
        /// How long a probe may take. The default is 1s.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1ms", "1h")))]
        timeout: Duration,
        /// The pause between probes. The default is 3s.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("500ms", "1h")))]
        interval: Duration,
        /// Timeouts, failed connections and retriable statuses in a row that make an endpoint unhealthy. Any other
        /// wrong answer does at once. The default is 3.
        #[schemars(range(min = 1, max = 1000))]
        unhealthy_threshold: i64,
        /// Successes in a row that make it healthy again. The default is 1.
        #[schemars(range(min = 1, max = 1000))]
        healthy_threshold: i64,
        /// The request, and the answer to expect.
        http: HttpProbe,
        /// What to send and expect. By default a connection that opens is enough.
        tcp: TcpProbe,
        /// For gRPC's health service. A backend that is spoken to in HTTP/1.1 gets a TCP probe instead.
        grpc: GrpcProbe,
        /// Logs the probes on Envoy's standard output, in place of the EnvoyProxy's healthCheckLog.
        health_check_log: HealthCheckLogSpec,
        /// Where probes go.
        overrides: ProbeOverrides,
    }
}

section! {
    #[schemars(extend("required" = ["path"], "x-kubernetes-validations" = [{
        "rule": "!has(self.requestBody) || has(self.method) && self.method.upperAscii() in ['POST', 'PUT']",
        "message": "requestBody needs method POST or PUT",
    }]))]
    HttpProbe {
        /// The Host header. By default the hostname of the BackendTLSPolicy, or else SERVICE.NAMESPACE.svc.
        #[schemars(length(min = 1, max = 253))]
        hostname: String,
        /// The path, with a query if need be.
        #[schemars(length(max = 1024), regex(pattern = "^/"))]
        path: String,
        /// The method. The default is GET.
        #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
            "rule": "self.upperAscii() in ['GET', 'HEAD', 'POST', 'PUT', 'DELETE', 'OPTIONS', 'TRACE', 'PATCH']",
            "message": "must be GET, HEAD, POST, PUT, DELETE, OPTIONS, TRACE or PATCH",
        }]))]
        method: String,
        /// The statuses of a healthy endpoint. By default 200.
        #[schemars(length(max = 64), inner(range(min = 100, max = 599)))]
        expected_statuses: Vec<i64>,
        /// The statuses that count towards unhealthyThreshold, instead of failing the endpoint at once.
        #[schemars(length(max = 64), inner(range(min = 100, max = 599)))]
        retriable_statuses: Vec<i64>,
        /// What the first 1024 bytes of the body must contain.
        expected_response: Payload,
        /// The body to send.
        request_body: Payload,
    }
}

section! {
    TcpProbe {
        /// What to send.
        send: Payload,
        /// What the answer must contain.
        receive: Payload,
    }
}

section! {
    GrpcProbe {
        /// The service to ask about. By default the whole server.
        #[schemars(length(max = 1024))]
        service: String,
    }
}

section! {
    ProbeOverrides {
        /// The port of the endpoint to probe, in place of the one that traffic uses.
        #[schemars(range(min = 1, max = 65535))]
        port: i64,
    }
}

section! {
    #[schemars(extend("required" = ["type"], "x-kubernetes-validations" = [
        exactly_for("Text", "text"),
        exactly_for("Binary", "binary"),
    ]))]
    Payload {
        /// Which of the two fields holds it.
        r#type: PayloadType,
        /// Up to 1024 bytes of text.
        #[schemars(length(min = 1, max = 1024))]
        text: String,
        /// Up to 1024 bytes, in base64.
        #[schemars(length(min = 1, max = 1368), extend("format" = "byte"))]
        binary: String,
    }
}

section! {
    PassiveCheck {
        /// Answers of 5xx in a row that eject an endpoint. The default is 5; 0 is never.
        #[serde(rename = "consecutive5XxErrors")]
        #[schemars(range(min = 0, max = u32::MAX))]
        consecutive_5xx_errors: i64,
        /// Answers of 502, 503 or 504 in a row that eject it. By default they count only as 5xx.
        #[schemars(range(min = 0, max = u32::MAX))]
        consecutive_gateway_errors: i64,
        /// Counts failed connections, resets and timeouts apart from the backend's answers, instead of as 5xx.
        split_external_local_origin_errors: bool,
        /// How many of those in a row eject it, when they are counted apart. The default is 5; 0 is never.
        #[schemars(range(min = 0, max = u32::MAX))]
        consecutive_local_origin_failures: i64,
        /// Ejects an endpoint that failed this percentage of at least 50 requests in an interval.
        #[schemars(range(min = 0, max = 100))]
        failure_percentage_threshold: i64,
        /// How often percentages are judged and ejections end. The default is 3s.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("500ms", "1h")))]
        interval: Duration,
        /// How long the first ejection lasts. Repeated ones last multiples of it. The default is 30s.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1ms", "24h")))]
        base_ejection_time: Duration,
        /// The percentage of endpoints that may be ejected at once. The default is 10.
        #[schemars(range(min = 0, max = 100))]
        max_ejection_percent: i64,
        /// Lets one endpoint be ejected even if that exceeds maxEjectionPercent.
        always_eject_one_endpoint: bool,
    }
}

section! {
    HealthCheckLogSpec {
        /// Where events go, as lines of JSON. By default standard output.
        #[schemars(length(min = 1, max = 1))]
        sinks: Vec<HealthCheckSink>,
        /// Failure and Success log every such probe, and are the default. Changes of health are always logged.
        #[schemars(length(max = 4))]
        matches: Vec<HealthCheckEvent>,
    }
}

section! {
    HealthCheckSink {
        /// File is the only type.
        r#type: HealthCheckSinkType,
        /// The file to append to.
        file: HealthCheckFile,
    }
}

section! {
    HealthCheckFile {
        /// An absolute path in Envoy's container. Only a class may name another than /dev/stdout.
        #[schemars(length(min = 1, max = 1024))]
        path: String,
    }
}
