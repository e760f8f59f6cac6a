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
        upstreams::http::v3::http_protocol_options::UpstreamProtocolOptions,
    },
};

use crate::translate::{
    envoy::{canonical, codec, values},
    model::{
        Listener,
        client::{Http1, Relay},
    },
};

pub(super) fn options(http1: &Http1, listeners: &[Listener]) -> Http1ProtocolOptions {
    let host = listeners
        .iter()
        .map(|listener| &listener.hostname)
        .find(|host| http1.defaults_host && host.is_precise());
    let mut options = towards_clients(http1.relay);
    options.ignore_http_11_upgrade.extend(http1.ignored_upgrades.iter().map(values::text_match));
    if let Some(host) = host {
        options.default_host_for_http_10 = host.to_string();
    }
    options
}

pub(crate) fn towards_clients(relay: Relay) -> Http1ProtocolOptions {
    let Http1ProtocolOptions { enable_trailers, header_key_format, .. } = relaying(relay);
    Http1ProtocolOptions { enable_trailers, header_key_format, ..codec::http1() }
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
    codec::edit(cluster, |options| match &mut options.upstream_protocol_options {
        Some(UpstreamProtocolOptions::UseDownstreamProtocolConfig(each)) => {
            each.http_protocol_options = Some(relaying(relay))
        }
        other => *other = Some(codec::only_http1(relaying(relay))),
    });
}
