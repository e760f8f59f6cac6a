//! Where Berth's HTTP codecs accept more than Envoy's own defaults, towards clients and towards backends.

use envoy_types::pb::{
    envoy::{
        config::{
            cluster::v3::Cluster,
            core::v3::{self as core, Http1ProtocolOptions},
        },
        extensions::{
            filters::{
                http::upstream_codec::v3::UpstreamCodec, network::http_connection_manager::v3::HttpFilter,
            },
            upstreams::http::v3::{
                HttpProtocolOptions,
                http_protocol_options::{
                    ExplicitHttpConfig, UpstreamProtocolOptions, explicit_http_config::ProtocolConfig,
                },
            },
        },
        r#type::matcher::v3::string_matcher::MatchPattern,
    },
    google::protobuf::UInt32Value,
};
use prost::{Message, Name};

use super::{canonical, proto};

/// Of a request or a response. Each takes some 350 bytes however short it is, which no limit on their size bounds.
const MOST_HEADERS: Option<UInt32Value> = Some(UInt32Value { value: 256 });
/// For an HTTP/1.0 request without a `Host`. It is nobody's name, so only routes without hostnames serve it.
const NO_HOST: &str = "unknown.invalid";
/// The one protocol to which a connection may be upgraded.
pub(super) const WEBSOCKET: &str = "websocket";

pub(super) fn common() -> core::HttpProtocolOptions {
    core::HttpProtocolOptions { max_headers_count: MOST_HEADERS, ..Default::default() }
}

/// Towards clients. A server may ignore an offer to upgrade, where Envoy would answer 403.
pub(super) fn http1() -> Http1ProtocolOptions {
    let others = MatchPattern::SafeRegex(proto::regex(&any_but(WEBSOCKET)));
    Http1ProtocolOptions {
        accept_http_10: true,
        default_host_for_http_10: NO_HOST.into(),
        allow_custom_methods: true,
        ignore_http_11_upgrade: vec![proto::pattern(others)],
        ..Default::default()
    }
}

/// RE2 cannot negate, so this spells out each place at which a text can stop short of the word or leave it.
fn any_but(word: &str) -> String {
    let rest =
        word.chars().rev().fold(".+".to_owned(), |rest, letter| format!("(?:|[^{letter}].*|{letter}{rest})"));
    format!("(?is){rest}")
}

/// For a cluster that speaks HTTP.
pub(super) fn cluster(cluster: &mut Cluster) {
    edit(cluster, |options| {
        options.common_http_protocol_options.get_or_insert_default().max_headers_count = MOST_HEADERS;
    });
}

/// Changes a cluster's HTTP options, which are those of HTTP/1.1 if it has none.
pub(super) fn edit(cluster: &mut Cluster, change: impl FnOnce(&mut HttpProtocolOptions)) {
    let packed =
        cluster.typed_extension_protocol_options.entry(HttpProtocolOptions::full_name()).or_default();
    let mut options =
        HttpProtocolOptions::decode(&packed.value[..]).expect("it was just encoded, or is empty");
    options.upstream_protocol_options.get_or_insert_with(|| only_http1(Default::default()));
    change(&mut options);
    *packed = canonical::pack(&options);
}

pub(super) fn only_http1(options: Http1ProtocolOptions) -> UpstreamProtocolOptions {
    let protocol_config = Some(ProtocolConfig::HttpProtocolOptions(options));
    UpstreamProtocolOptions::ExplicitHttpConfig(ExplicitHttpConfig { protocol_config })
}

/// Puts a filter first among those that a cluster runs on each request.
pub(super) fn add_filter(cluster: &mut Cluster, filter: HttpFilter) {
    edit(cluster, |options| {
        if options.http_filters.is_empty() {
            let codec = canonical::pack(&UpstreamCodec::default());
            options.http_filters.push(proto::http_filter("envoy.filters.http.upstream_codec", codec));
        }
        options.http_filters.insert(0, filter);
    });
}
