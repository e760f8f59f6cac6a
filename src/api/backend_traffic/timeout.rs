//! The schema of a BackendTrafficPolicy's `spec.timeout`.

use crate::api::policy::Duration;

section! {
    Timeout {
        /// For every TCP connection to a backend.
        tcp: TcpTimeout,
        /// For HTTP and gRPC. In each, 0s is no limit.
        http: HttpTimeout,
    }
}

section! {
    TcpTimeout {
        /// How long a connection may take to open, TLS included. The default is 10s.
        #[schemars(extend("x-kubernetes-validations" = Duration::between("1ms", "1h")))]
        connect_timeout: Duration,
    }
}

section! {
    HttpTimeout {
        /// Closes a connection that has had no request for this long. The default is 1h, or 10s with proxyProtocol.
        connection_idle_timeout: Duration,
        /// Closes a connection of this age, once its requests have ended.
        max_connection_duration: Duration,
        /// From the end of a request to the end of its response, retries included. A rule's own takes its place.
        request_timeout: Duration,
        /// From the start of a request to the end of its response.
        max_stream_duration: Duration,
        /// Ends a request on which nothing has moved for this long. By default the listener's, which is 5m.
        stream_idle_timeout: Duration,
    }
}
