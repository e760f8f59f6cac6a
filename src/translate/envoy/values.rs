//! Encodes the values that several kinds of policy hold.

use envoy_types::pb::envoy::{
    config::core::v3::{Http2ProtocolOptions, TcpKeepalive},
    r#type::matcher::v3::{StringMatcher, string_matcher::MatchPattern},
};

use super::proto;
use crate::translate::model::policy::{Http2, Keepalive, TextMatch};

pub(super) fn text_match(text: &TextMatch) -> StringMatcher {
    proto::pattern(match text {
        TextMatch::Exact(value) => MatchPattern::Exact(value.clone()),
        TextMatch::Prefix(value) => MatchPattern::Prefix(value.clone()),
        TextMatch::Suffix(value) => MatchPattern::Suffix(value.clone()),
        TextMatch::Regex(value) => MatchPattern::SafeRegex(proto::regex(&value.pattern)),
    })
}

pub(super) fn keepalive(keepalive: &Keepalive) -> TcpKeepalive {
    TcpKeepalive {
        keepalive_probes: keepalive.probes.and_then(proto::count),
        keepalive_time: keepalive.idle_time.and_then(proto::count),
        keepalive_interval: keepalive.interval.and_then(proto::count),
    }
}

pub(super) fn http2(http2: &Http2) -> Http2ProtocolOptions {
    let base = proto::http2();
    let own = |value: Option<u32>| value.and_then(proto::count);
    Http2ProtocolOptions {
        initial_stream_window_size: own(http2.stream_window).or(base.initial_stream_window_size),
        initial_connection_window_size: own(http2.connection_window).or(base.initial_connection_window_size),
        max_concurrent_streams: own(http2.max_streams).or(base.max_concurrent_streams),
        override_stream_error_on_invalid_http_message: proto::flag(true).filter(|_| http2.spares_connection),
        ..base
    }
}
