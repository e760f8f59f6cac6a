//! The schema of a ClientTrafficPolicy's settings for HTTP and HTTPS listeners.

use crate::api::policy::{Quantity, StringMatch};

const TOKEN: &str = "^[A-Za-z0-9!#$%&'*+.^_`|~-]+$";

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.xForwardedFor) != has(self.customHeader)",
        "message": "exactly one of xForwardedFor and customHeader must be set",
    }]))]
    ClientIpDetection {
        /// Reads X-Forwarded-For.
        x_forwarded_for: XForwardedFor,
        /// Reads a header that holds one address.
        custom_header: CustomHeader,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.numTrustedHops) != has(self.trustedCIDRs)",
        "message": "exactly one of numTrustedHops and trustedCIDRs must be set",
    }]))]
    XForwardedFor {
        /// The proxies in front of the Gateway. The client is this many addresses from the header's end.
        #[schemars(range(min = 0, max = 64))]
        num_trusted_hops: i64,
        /// The proxies' networks. The client is the last address that is in none of them.
        #[serde(rename = "trustedCIDRs")]
        #[schemars(length(min = 1, max = 256), inner(length(max = 64)), extend("x-kubernetes-validations" = [{
            "rule": "self.all(block, isCIDR(block))",
            "message": "each must be a CIDR block such as 10.0.0.0/8",
        }]))]
        trusted_cidrs: Vec<String>,
        /// Does not add the peer's address to the header.
        disable_x_forwarded_for_append: bool,
    }
}

section! {
    #[schemars(extend("required" = ["name"]))]
    CustomHeader {
        /// The header.
        #[schemars(length(max = 255), regex(pattern = TOKEN))]
        name: String,
        /// Answers 403 if the header holds no address. By default the peer's address is used.
        fail_closed: bool,
    }
}

words!(EscapedSlashes { KeepUnchanged, RejectRequest, UnescapeAndForward, UnescapeAndRedirect });

section! {
    PathSettings {
        /// What is done with %2F and %5C. The default is UnescapeAndRedirect.
        escaped_slashes_action: EscapedSlashes,
        /// Keeps adjacent slashes, which are merged by default.
        disable_merge_slashes: bool,
    }
}

words!(Underscores { Allow, RejectRequest, DropHeader });
words!(RequestId { PreserveOrGenerate, Preserve, Generate, Disable });

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!(has(self.preserveXRequestID) && has(self.requestID))",
        "message": "preserveXRequestID and requestID cannot both be set",
    }]))]
    HeaderSettings {
        /// Adds Envoy's x-envoy- headers to requests and responses.
        enable_envoy_headers: bool,
        /// Leaves out the x-ratelimit- headers of the rate limits whose rules do not ask for them.
        disable_rate_limit_headers: bool,
        /// What backends are told of a client's certificate, in X-Forwarded-Client-Cert.
        x_forwarded_client_cert: ForwardedClientCert,
        /// What is done with a request header that has an underscore in its name. The default is Allow.
        with_underscores_action: Underscores,
        /// Whether a client's X-Request-ID is kept, and whether one is made. The default is Generate.
        #[serde(rename = "requestID")]
        request_id: RequestId,
        /// The same as a requestID of PreserveOrGenerate.
        #[serde(rename = "preserveXRequestID")]
        preserve_x_request_id: bool,
        /// Edits a request before it is matched, authenticated or logged.
        early_request_headers: HeaderFilter,
        /// Edits every response, Envoy's own too, after its route has.
        late_response_headers: HeaderFilter,
        /// How the Host header is normalised.
        host: HostSettings,
        /// The size of a request's headers above which the answer is 431. The default is 60Ki.
        #[schemars(extend("x-kubernetes-validations" = Quantity::between("1Ki", "256Ki")))]
        max_request_header_limit: Quantity,
    }
}

section! {
    HostSettings {
        /// Reads example.com. as example.com. The default is true. If false, such a request gets 400 or 404.
        strip_trailing_host_dot: bool,
    }
}

words!(ForwardMode { Sanitize, ForwardOnly, AppendForward, SanitizeSet, AlwaysForwardOnly });
words!(CertDetail {
    Subject,
    Cert,
    Chain,
    #[serde(rename = "DNS")]
    Dns,
    #[serde(rename = "URI")]
    Uri
});

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.certDetailsToAdd) || self.certDetailsToAdd.size() == 0 || \
            (has(self.mode) && self.mode in ['AppendForward', 'SanitizeSet'])",
        "message": "certDetailsToAdd needs a mode of AppendForward or SanitizeSet",
    }]))]
    ForwardedClientCert {
        /// Whether the client's own header is passed on, and whether its certificate is added. The default is Sanitize.
        mode: ForwardMode,
        /// What is added besides the certificate's hash.
        #[schemars(length(max = 5))]
        cert_details_to_add: Vec<CertDetail>,
    }
}

section! {
    HeaderFilter {
        /// Headers to replace.
        #[schemars(length(max = 64))]
        set: Vec<Header>,
        /// Values to add to those that are there.
        #[schemars(length(max = 64))]
        add: Vec<Header>,
        /// Headers to add unless they are there.
        #[schemars(length(max = 64))]
        add_if_absent: Vec<Header>,
        /// The names of headers to remove, before the rest is done.
        #[schemars(length(max = 64), inner(length(max = 256), regex(pattern = TOKEN)), extend("x-kubernetes-validations" = [{
            "rule": format!("self.all(name, {})", editable("name")),
            "message": FIXED,
        }]))]
        remove: Vec<String>,
        /// Removes the headers whose names, in lower case, match any of these.
        #[schemars(length(max = 64))]
        remove_on_match: Vec<StringMatch>,
    }
}

const FIXED: &str = "Host, Content-Length and Transfer-Encoding cannot be modified";

fn editable(name: &str) -> String {
    format!("!({name}.lowerAscii() in ['host', 'content-length', 'transfer-encoding'])")
}

section! {
    #[schemars(extend("required" = ["name", "value"]))]
    Header {
        /// The header's name.
        #[schemars(length(max = 256), regex(pattern = TOKEN), extend("x-kubernetes-validations" = [{
            "rule": editable("self"),
            "message": FIXED,
        }]))]
        name: String,
        /// Its value, which is sent as it is written.
        #[schemars(length(max = 4096), regex(pattern = r"^[^\x00-\x08\x0a-\x1f\x7f]*$"))]
        value: String,
    }
}

section! {
    Http1Settings {
        /// Passes trailers between HTTP/1 clients and backends.
        enable_trailers: bool,
        /// Keeps the case of header names between HTTP/1 clients and backends.
        preserve_header_case: bool,
        /// Settings for HTTP/1.0, which is always accepted.
        http10: Http10Settings,
        /// Closes an idle connection at its maxConnectionDuration, and not after its next response.
        disable_safe_max_connection_duration: bool,
        /// Further values of Upgrade to ignore. By default all are ignored but websocket.
        #[schemars(length(max = 16))]
        ignored_upgrade_types: Vec<StringMatch>,
    }
}

section! {
    Http10Settings {
        /// Gives a request without Host the listener's hostname, which must not be a wildcard.
        use_default_host: bool,
    }
}

section! {
    #[schemars(extend("required" = ["path"]))]
    HealthCheck {
        /// The exact path.
        #[schemars(length(max = 1024), regex(pattern = "^/[!-~]*$"))]
        path: String,
    }
}
