//! The features of a `BackendTrafficPolicy`, as its author wrote them.
//!
//! The CRD is generated from these types, and their comments are its descriptions.

mod balancer;
mod circuit_breaker;
mod compressor;
mod connection;
mod fault;
mod health_check;
mod rate_limit;
mod response_override;
mod retry;
mod rules;
mod telemetry;
mod timeout;
mod transfer;

pub(crate) use balancer::*;
pub(crate) use circuit_breaker::*;
pub(crate) use compressor::*;
pub(crate) use connection::*;
pub(crate) use fault::*;
pub(crate) use health_check::*;
pub(crate) use rate_limit::*;
pub(crate) use response_override::*;
pub(crate) use retry::*;
pub(crate) use telemetry::*;
pub(crate) use timeout::*;
pub(crate) use transfer::*;

use super::envoy_proxy::RoutingType;
use super::policy::{Http2Settings, Quantity, TcpKeepalive};

section! {
    /// How the traffic of a Gateway, a listener, a route or a rule is sent to its backends.
    BackendTrafficSpec {
        /// How an endpoint is chosen. By default LeastRequest for HTTP, and RoundRobin for TCP and UDP.
        load_balancer: LoadBalancer,
        /// Tries a failed request again. A rule's own retry takes its place.
        retry: Retry,
        /// How long connections and requests may take.
        timeout: Timeout,
        /// How much one Envoy may ask of a backend at once. What exceeds it gets 503.
        circuit_breaker: CircuitBreaker,
        /// Spans and statistics of its routes.
        telemetry: RouteTelemetry,
        /// Takes failing endpoints out of use.
        health_check: HealthCheck,
        /// Answers 429 to requests beyond a rate.
        rate_limit: RateLimit,
        /// Delays or fails requests on purpose.
        fault_injection: FaultInjection,
        /// The encodings in which responses may be compressed.
        #[schemars(length(max = 3), extend("x-kubernetes-validations" = [
            {"rule": "self.all(a, self.exists_one(b, a.type == b.type))", "message": "each type may be listed once"},
        ]))]
        compressor: Vec<Compressor>,
        /// An older name for compressor, which takes its place if both are set.
        #[schemars(length(max = 3))]
        compression: Vec<Compressor>,
        /// Limits how fast the bodies of requests and responses pass.
        bandwidth_limit: BandwidthLimit,
        /// What a request may be upgraded to. The default is websocket alone.
        #[schemars(length(max = 2))]
        http_upgrade: Vec<HttpUpgrade>,
        /// Replaces responses. The first entry that matches applies.
        #[schemars(length(max = 16))]
        response_override: Vec<ResponseOverride>,
        /// Reads the whole of a request before sending any of it on.
        request_buffer: RequestBuffer,
        /// Answers 413 to a request whose Content-Length is larger. No body is held, so one without that header passes.
        #[schemars(extend("x-kubernetes-validations" = Quantity::between("1", "4095Mi")))]
        max_content_length: Quantity,
        /// Has the kernel probe idle connections to backends.
        tcp_keepalive: TcpKeepalive,
        /// Starts each connection to a backend with the client's address.
        proxy_protocol: ProxyProtocol,
        /// Buffers and spare connections.
        connection: Connection,
        /// Settings for backends that are spoken to in HTTP/2.
        http2: Http2Settings,
        /// Speaks to the backend in the version of HTTP that the client used.
        use_client_protocol: bool,
        /// Endpoint sends traffic to a Service's pods, and Service to its cluster IP. By default the EnvoyProxy's.
        routing_type: RoutingType,
    }
}
