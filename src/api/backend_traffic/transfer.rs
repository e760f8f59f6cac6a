//! The schemas of a BackendTrafficPolicy's `spec.bandwidthLimit` and `spec.httpUpgrade`.

use crate::api::policy::Quantity;

section! {
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.request) || has(self.response)", "message": "set request, response or both"},
    ]))]
    BandwidthLimit {
        /// For the bodies of requests.
        request: RequestBandwidth,
        /// For the bodies of responses.
        response: ResponseBandwidth,
    }
}

section! {
    #[schemars(extend("required" = ["limit"]))]
    RequestBandwidth {
        /// What all the requests of one match share, in each Envoy.
        limit: Bandwidth,
    }
}

section! {
    #[schemars(extend("required" = ["limit"]))]
    ResponseBandwidth {
        /// What all the responses of one match share, in each Envoy.
        limit: Bandwidth,
        /// Tells the client in trailers by how long its response was delayed.
        response_trailers: BandwidthTrailers,
    }
}

words!(BandwidthUnit { Second, Minute, Hour });

section! {
    #[schemars(extend("required" = ["value", "unit"]))]
    Bandwidth {
        /// The bytes in each unit of time. They must come to at least 1Ki a second, and are rounded down to whole Ki.
        value: Quantity,
        /// The unit of time.
        unit: BandwidthUnit,
    }
}

section! {
    BandwidthTrailers {
        /// What the names of the trailers start with, before a hyphen.
        #[schemars(length(max = 64))]
        prefix: String,
    }
}

section! {
    #[schemars(extend("required" = ["type"]))]
    HttpUpgrade {
        /// Either websocket or CONNECT, in any case.
        #[schemars(length(max = 64))]
        r#type: String,
        /// Settings for the type CONNECT.
        connect: Connect,
    }
}

section! {
    Connect {
        /// Has Envoy answer the request itself, and send the backend only the bytes of the tunnel.
        terminate: bool,
    }
}
