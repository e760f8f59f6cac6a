//! The options of HTTP/1, towards clients and, where the two must agree, towards backends.

use envoy_types::pb::envoy::{
    config::{
        cluster::v3::Cluster,
        core::v3::{
            Http1ProtocolOptions, TypedExtensionConfig,
            http1_protocol_options::{HeaderKeyFormat, header_key_format::HeaderFormat},
        },
    },
    extensions::{
        http::header_formatters::preserve_case::v3::PreserveCaseFormatterConfig,
        upstreams::http::v3::{
            HttpProtocolOptions,
            http_protocol_options::{
                ExplicitHttpConfig, UpstreamProtocolOptions, explicit_http_config::ProtocolConfig,
            },
        },
    },
};
use prost::{Message, Name};

use crate::translate::{
    envoy::{canonical, values},
    model::{
        Listener,
        client::{Http1, Relay},
    },
};

pub(super) fn options(http1: &Http1, listeners: &[Listener]) -> Option<Http1ProtocolOptions> {
    let host = listeners
        .iter()
        .map(|listener| &listener.hostname)
        .find(|host| http1.defaults_host && host.is_precise());
    let options = Http1ProtocolOptions {
        accept_http_10: http1.accepts_http10,
        default_host_for_http_10: host.map(ToString::to_string).unwrap_or_default(),
        ignore_http_11_upgrade: http1.ignored_upgrades.iter().map(values::text_match).collect(),
        ..relaying(http1.relay)
    };
    Some(options).filter(|options| *options != Http1ProtocolOptions::default())
}

pub(crate) fn relaying(relay: Relay) -> Http1ProtocolOptions {
    let formatter = HeaderFormat::StatefulFormatter(TypedExtensionConfig {
        name: "preserve_case".into(),
        typed_config: Some(canonical::pack(&PreserveCaseFormatterConfig::default())),
    });
    Http1ProtocolOptions {
        enable_trailers: relay.trailers,
        header_key_format: relay.header_case.then_some(HeaderKeyFormat { header_format: Some(formatter) }),
        ..Default::default()
    }
}

/// Keeps whatever a BackendTrafficPolicy has put in the cluster's options.
pub(crate) fn cluster(relay: Relay, cluster: &mut Cluster) {
    if relay == Relay::default() {
        return;
    }
    let packed =
        cluster.typed_extension_protocol_options.entry(HttpProtocolOptions::full_name()).or_default();
    let mut options =
        HttpProtocolOptions::decode(&packed.value[..]).expect("it was just encoded, or is empty");
    match &mut options.upstream_protocol_options {
        Some(UpstreamProtocolOptions::UseDownstreamProtocolConfig(each)) => {
            each.http_protocol_options = Some(relaying(relay))
        }
        other => {
            let protocol_config = Some(ProtocolConfig::HttpProtocolOptions(relaying(relay)));
            *other =
                Some(UpstreamProtocolOptions::ExplicitHttpConfig(ExplicitHttpConfig { protocol_config }));
        }
    }
    *packed = canonical::pack(&options);
}
