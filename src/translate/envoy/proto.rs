//! The small messages that several kinds of resource hold.

use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{
                Address, AggregatedConfigSource, ApiVersion, ConfigSource, DataSource, Http2ProtocolOptions,
                RuntimeFractionalPercent, SocketAddress, TransportSocket, address, config_source,
                data_source, socket_address, transport_socket,
            },
            listener::v3::{Filter, ListenerFilter, filter, listener_filter},
        },
        extensions::filters::network::http_connection_manager::v3::{HttpFilter, http_filter},
        r#type::{
            matcher::v3::{RegexMatcher, StringMatcher, string_matcher::MatchPattern},
            v3::{FractionalPercent, fractional_percent::DenominatorType},
        },
    },
    google::protobuf::{Any, BoolValue, Duration, UInt32Value},
};

use crate::translate::model::http::Text;

/// What Envoy buffers for each connection, either side.
pub(super) const CONNECTION_BUFFER: u32 = 32 << 10;

pub(super) const HTTP_MANAGER: &str = "envoy.filters.network.http_connection_manager";
pub(super) const TCP_PROXY: &str = "envoy.filters.network.tcp_proxy";
pub(super) const PROXY_PROTOCOL: &str = "envoy.filters.listener.proxy_protocol";

/// These bytes must never change: a listener whose source differs from its predecessor's stays warming.
pub(super) fn from_ads() -> Option<ConfigSource> {
    Some(ConfigSource {
        initial_fetch_timeout: seconds(0),
        resource_api_version: ApiVersion::V3.into(),
        config_source_specifier: Some(config_source::ConfigSourceSpecifier::Ads(AggregatedConfigSource {})),
        ..Default::default()
    })
}

pub(super) fn flag(value: bool) -> Option<BoolValue> {
    Some(BoolValue { value })
}

pub(super) fn count(value: u32) -> Option<UInt32Value> {
    Some(UInt32Value { value })
}

pub(super) fn seconds(seconds: i64) -> Option<Duration> {
    Some(Duration { seconds, nanos: 0 })
}

pub(super) fn duration(duration: std::time::Duration) -> Duration {
    Duration { seconds: duration.as_secs().cast_signed(), nanos: duration.subsec_nanos().cast_signed() }
}

pub(super) fn millionths(numerator: u32) -> Option<RuntimeFractionalPercent> {
    let fraction = FractionalPercent { numerator, denominator: DenominatorType::Million.into() };
    Some(RuntimeFractionalPercent { default_value: Some(fraction), ..Default::default() })
}

pub(super) fn inline(text: &str) -> DataSource {
    DataSource { specifier: Some(data_source::Specifier::InlineString(text.into())), ..Default::default() }
}

/// A header's value as a format that gives exactly that text, and at most twice as long. Left as it is, a
/// tenant's `%ENVIRONMENT(..)%` would give away Envoy's environment.
pub(super) fn literal_format(text: &str) -> String {
    // Envoy rewrites these old operators before it reads any escape, and decodes JSON in their arguments. A
    // trailer, which is always empty while headers are written, keeps it from seeing them.
    const OLD_OPERATORS: [&str; 3] = ["%PER_REQUEST_STATE", "%DYNAMIC_METADATA", "%UPSTREAM_METADATA"];
    OLD_OPERATORS.iter().fold(text.replace('%', "%%"), |format, operator| {
        format.replace(&format!("{operator}("), &format!("{operator}%TRAILER(a)%("))
    })
}

pub(super) fn socket(host: String, port: u16) -> SocketAddress {
    let port_specifier = Some(socket_address::PortSpecifier::PortValue(port.into()));
    SocketAddress { address: host, port_specifier, ..Default::default() }
}

pub(super) fn address(socket: SocketAddress) -> Option<Address> {
    Some(Address { address: Some(address::Address::SocketAddress(socket)) })
}

pub(super) fn regex(pattern: &str) -> RegexMatcher {
    RegexMatcher { regex: pattern.into(), ..Default::default() }
}

pub(super) fn pattern(pattern: MatchPattern) -> StringMatcher {
    StringMatcher { match_pattern: Some(pattern), ignore_case: false }
}

pub(super) fn text(text: &Text) -> StringMatcher {
    pattern(match text {
        Text::Exact(value) => MatchPattern::Exact(value.clone()),
        Text::Regex(value) => MatchPattern::SafeRegex(regex(&value.pattern)),
    })
}

/// Windows far below Envoy's own, since they bound what one connection makes a shared Envoy buffer.
pub(super) fn http2() -> Http2ProtocolOptions {
    Http2ProtocolOptions {
        max_concurrent_streams: count(100),
        initial_stream_window_size: count(64 << 10),
        initial_connection_window_size: count(1 << 20),
        ..Default::default()
    }
}

pub(super) fn listener_filter(name: &str, config: Any) -> ListenerFilter {
    let config_type = Some(listener_filter::ConfigType::TypedConfig(config));
    ListenerFilter { name: name.into(), config_type, ..Default::default() }
}

pub(super) fn network_filter(name: &str, config: Any) -> Filter {
    Filter { name: name.into(), config_type: Some(filter::ConfigType::TypedConfig(config)) }
}

pub(super) fn transport_socket(name: &str, config: Any) -> TransportSocket {
    TransportSocket {
        name: name.into(),
        config_type: Some(transport_socket::ConfigType::TypedConfig(config)),
    }
}

pub(super) fn http_filter(name: &str, config: Any) -> HttpFilter {
    HttpFilter {
        name: name.into(),
        config_type: Some(http_filter::ConfigType::TypedConfig(config)),
        ..Default::default()
    }
}
