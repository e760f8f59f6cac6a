//! `ClientTrafficPolicy`'s settings, as their author wrote them.

mod http;
mod tls;

pub(crate) use http::*;
pub use tls::*;

use super::policy::{Duration, Http2Settings, Quantity, TcpKeepalive};

section! {
    /// How a Gateway's listeners treat their clients' connections and requests.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.http2) || \
            (has(self.http2.maxConcurrentStreams) ? self.http2.maxConcurrentStreams : 100) * \
            (has(self.http2.initialStreamWindowSize) ? \
            quantity(string(self.http2.initialStreamWindowSize)).asInteger() : 65536) <= 268435456",
        "message": "http2.maxConcurrentStreams times http2.initialStreamWindowSize must not exceed 256Mi",
    }]))]
    ClientTrafficSpec {
        /// Expects a PROXY protocol header, version 1 or 2, and takes the client's address from it.
        proxy_protocol: ProxyProtocol,
        /// The same as an empty proxyProtocol, which takes precedence.
        enable_proxy_protocol: bool,
        /// Takes the client's address from a header that a trusted proxy sets.
        #[serde(rename = "clientIPDetection")]
        client_ip_detection: ClientIpDetection,
        /// The handshake of listeners that end TLS.
        tls: ClientTls,
        /// How a request's path is normalised before it is matched.
        path: PathSettings,
        /// What is done to the headers of every request and response.
        headers: HeaderSettings,
        /// How long a client may take.
        timeout: ClientTimeout,
        /// Limits on connections.
        connection: ClientConnection,
        /// Turns on TCP keepalive probes.
        tcp_keepalive: TcpKeepalive,
        /// Options of HTTP/1.
        http1: Http1Settings,
        /// Options of HTTP/2.
        http2: Http2Settings,
        /// Serves HTTPS listeners over HTTP/3 too, on a UDP port of the same number.
        http3: Http3Settings,
        /// A path at which Envoy itself answers 200, or 503 while its pod is stopping.
        health_check: HealthCheck,
    }
}

section! {
    Http3Settings {}
}

section! {
    ProxyProtocol {
        /// Also accepts connections without the header.
        optional: bool,
    }
}

section! {
    ClientTimeout {
        /// Timeouts of connections.
        tcp: TcpClientTimeout,
        /// Timeouts on HTTP and HTTPS listeners. 0s turns one off.
        http: HttpClientTimeout,
    }
}

section! {
    TcpClientTimeout {
        /// How long a connection to a TCP or TLS listener may be silent. The default is 1h, and 0s is for ever.
        idle_timeout: Duration,
        /// How long a TLS handshake may take. The default is 15s.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1ms", "2m")))]
        tls_handshake_timeout: Duration,
        /// How long a client may take to send its PROXY header or TLS ClientHello. The default is 15s.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1ms", "2m")))]
        connection_inspection_timeout: Duration,
    }
}

section! {
    HttpClientTimeout {
        /// How long a whole request may take to arrive. By default there is no limit.
        request_received_timeout: Duration,
        /// How long a request's headers may take to arrive. The default is 60s.
        request_headers_received_timeout: Duration,
        /// How long a connection may have no request. The default is 1h.
        idle_timeout: Duration,
        /// How long a request and its response may both be silent. The default is 5m.
        stream_idle_timeout: Duration,
    }
}

section! {
    ClientConnection {
        /// How many connections there may be, and how long each may last.
        connection_limit: ConnectionLimit,
        /// The bytes that Envoy buffers for one connection. The default is 32Ki.
        #[schemars(extend("x-kubernetes-validations" = Quantity::between("1Ki", "16Mi")))]
        buffer_limit: Quantity,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.closeDelay) || has(self.value)",
        "message": "closeDelay needs value",
    }]))]
    ConnectionLimit {
        /// Open connections to one listener in each Envoy. It cannot raise the class's connectionsPerGateway.
        #[schemars(range(min = 1))]
        value: i64,
        /// How long a connection past the limit is held before it is closed. By default not at all.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("0s", "10s")))]
        close_delay: Duration,
        /// The age at which an HTTP connection is drained, and any other is closed.
        max_connection_duration: Duration,
        /// The requests after which an HTTP connection is drained.
        #[schemars(range(min = 0, max = 4294967295_i64))]
        max_requests_per_connection: i64,
        /// The age at which a request is ended, however busy it is.
        max_stream_duration: Duration,
    }
}
