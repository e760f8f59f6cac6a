//! The schema of a BackendTrafficPolicy's `spec.connection`, `spec.proxyProtocol` and `spec.requestBuffer`.

use crate::api::policy::Quantity;

words!(ProxyProtocolVersion { V1, V2 });

section! {
    Connection {
        /// What Envoy buffers for each connection to a backend, up to 4Mi. The default is 32Ki.
        #[schemars(extend("x-kubernetes-validations" = Quantity::between("1Ki", "4Mi")))]
        buffer_limit: Quantity,
        /// Opens connections before they are needed.
        preconnect: Preconnect,
    }
}

section! {
    Preconnect {
        /// The connections to keep open to an endpoint, as a percentage of those in use. The default is 100.
        #[schemars(range(min = 100, max = 300))]
        per_endpoint_percent: i64,
    }
}

section! {
    #[schemars(extend("required" = ["version"]))]
    ProxyProtocol {
        /// V1 is a line of text, and V2 is binary.
        version: ProxyProtocolVersion,
    }
}

section! {
    #[schemars(extend("required" = ["limit"]))]
    RequestBuffer {
        /// The largest body, up to 16Mi. A larger one gets 413.
        #[schemars(extend("x-kubernetes-validations" = Quantity::between("1", "16Mi")))]
        limit: Quantity,
    }
}
