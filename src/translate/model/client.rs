//! What a ClientTrafficPolicy asks for. The default is a listener without one.

use std::time::Duration;

use ipnet::IpNet;

use super::{
    ClientValidation,
    http::HeaderEdit,
    policy::{Http2, Keepalive, TextMatch},
};
pub(crate) use crate::api::client_traffic::{
    CertDetail, EscapedSlashes, Fingerprint, ForwardMode, RequestId, TlsVersion, Underscores,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Client {
    pub socket: Socket,
    pub connections: Connections,
    pub tls: Tls,
    pub http: Http,
    /// Asked for. A listener's `Termination` says whether it is served.
    pub http3: bool,
}

/// What is settled before a connection is known to be for one listener, and so holds for its whole port.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Socket {
    pub proxy_protocol: Option<ProxyProtocol>,
    pub keepalive: Option<Keepalive>,
    pub buffer: Option<u32>,
    pub inspection_timeout: Option<Duration>,
    /// Whether JA3 and JA4 are taken. A policy's own has neither: they follow from all the listeners of the port.
    pub fingerprints: [bool; 2],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ProxyProtocol {
    Required,
    Optional,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Connections {
    pub limit: Option<u32>,
    pub close_delay: Option<Duration>,
    /// Above zero.
    pub max_age: Option<Duration>,
    /// Of those that are not HTTP.
    pub idle_timeout: Option<Duration>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tls {
    /// Neither is `Auto`.
    pub(crate) min_version: Option<TlsVersion>,
    pub(crate) max_version: Option<TlsVersion>,
    /// Each has names that Envoy knows, without repeats, or is empty for Envoy's default.
    pub ciphers: Vec<&'static str>,
    pub curves: Vec<&'static str>,
    pub signatures: Vec<&'static str>,
    pub alpn: Option<Vec<String>>,
    pub(crate) fingerprints: Vec<Fingerprint>,
    pub handshake_timeout: Option<Duration>,
    pub validation: Option<ClientValidation>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Http {
    pub address: Option<ClientAddress>,
    pub(crate) escaped_slashes: Option<EscapedSlashes>,
    pub keeps_slashes: bool,
    pub headers: Headers,
    pub request_timeout: Option<Duration>,
    pub headers_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub stream_idle_timeout: Option<Duration>,
    /// Each is above zero.
    pub max_stream_age: Option<Duration>,
    pub max_requests: Option<u32>,
    pub http1: Http1,
    pub http2: Http2,
    pub health_path: Option<String>,
}

impl Http {
    /// All that it compares a request or a response with.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = &TextMatch> {
        self.http1
            .ignored_upgrades
            .iter()
            .chain(&self.headers.early.removed)
            .chain(&self.headers.late.removed)
    }
}

/// Where a client's address is read. `append` adds the peer's to `X-Forwarded-For`.
#[derive(Debug, Clone, PartialEq)]
pub enum ClientAddress {
    Hops { count: u32, append: bool },
    Beyond { trusted: Vec<IpNet>, append: bool },
    Header { name: String, required: bool },
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Headers {
    pub envoys_own: bool,
    pub hides_rate_limits: bool,
    pub(crate) client_cert: Option<(ForwardMode, Vec<CertDetail>)>,
    pub(crate) underscores: Option<Underscores>,
    pub(crate) request_id: Option<RequestId>,
    pub early: Edits,
    pub late: Edits,
    pub keeps_host_dot: bool,
    pub max_kib: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Edits {
    pub always: Vec<HeaderEdit>,
    /// After those, for the headers that are still absent.
    pub if_absent: Vec<HeaderEdit>,
    /// The names to remove before either.
    pub removed: Vec<TextMatch>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Http1 {
    pub relay: Relay,
    /// An HTTP/1.0 request without a host gets the listener's.
    pub defaults_host: bool,
    /// A connection that is too old is closed even if no response can announce it.
    pub closes_abruptly: bool,
    pub ignored_upgrades: Vec<TextMatch>,
}

/// What survives an HTTP/1 hop, which the codecs on both sides of Envoy must agree on.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Relay {
    pub trailers: bool,
    pub header_case: bool,
}
