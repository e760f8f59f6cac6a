//! Builds the clusters through which Envoy calls the key sets and token endpoints whose URLs have an IP address.
//!
//! Those addresses have been judged already. A dynamic forward proxy takes each from its request, and never warms.

use std::{collections::BTreeMap, time::Duration};

use envoy_types::pb::envoy::{
    config::cluster::v3::{
        Cluster,
        cluster::{ClusterDiscoveryType, CustomClusterType, DnsLookupFamily, LbPolicy},
    },
    config::core::v3::{HttpUri, http_uri::HttpUpstreamType},
    extensions::{
        clusters::dynamic_forward_proxy::v3::{
            ClusterConfig, cluster_config::ClusterImplementationSpecifier,
        },
        common::dynamic_forward_proxy::v3::DnsCacheConfig,
    },
};

use crate::{
    base::digest::digest,
    translate::{
        envoy::{
            canonical, codec,
            dns::resolver_without_search,
            key_cache, proto,
            resource::{Resource, ResourceKind},
            scope::{Scope, stat_name},
            tls,
        },
        model::{http::Scheme, security::Remote},
    },
};

pub(super) fn http_uri(scope: Scope, remote: &Remote, timeout: Duration) -> HttpUri {
    HttpUri {
        uri: remote.url.clone(),
        timeout: Some(proto::duration(timeout)),
        http_upstream_type: Some(HttpUpstreamType::Cluster(cluster_name(scope, remote))),
    }
}

fn cluster_name(scope: Scope, remote: &Remote) -> String {
    match &remote.backend {
        Some(backend) => scope.cluster(Some(backend)),
        None => scope.name(format_args!("jwks/{}/address", remote.scheme.as_str())),
    }
}

pub(super) fn clusters<'a>(scope: Scope, remotes: impl Iterator<Item = &'a Remote>) -> Vec<Resource> {
    let direct = remotes.filter(|remote| remote.backend.is_none());
    let used: BTreeMap<_, _> = direct.map(|remote| (cluster_name(scope, remote), remote)).collect();
    used.into_iter().map(|(name, remote)| cluster(scope, name, remote)).collect()
}

fn cluster(scope: Scope, name: String, remote: &Remote) -> Resource {
    let cache = cache(scope);
    let proxy = ClusterConfig {
        cluster_implementation_specifier: Some(ClusterImplementationSpecifier::DnsCacheConfig(cache)),
        ..Default::default()
    };
    let mut cluster = Cluster {
        name: name.clone(),
        alt_stat_name: stat_name(&name),
        connect_timeout: proto::seconds(5),
        per_connection_buffer_limit_bytes: proto::count(proto::CONNECTION_BUFFER),
        lb_policy: LbPolicy::ClusterProvided.into(),
        cluster_discovery_type: Some(ClusterDiscoveryType::ClusterType(CustomClusterType {
            name: "envoy.clusters.dynamic_forward_proxy".into(),
            typed_config: Some(canonical::pack(&proxy)),
        })),
        transport_socket: (remote.scheme == Scheme::Https).then(|| tls::public(scope)),
        ..Default::default()
    };
    key_cache::cluster(&mut cluster);
    // Envoy takes the server's name from each request by itself only where a cluster has no HTTP options.
    codec::edit(&mut cluster, |options| {
        let by_name = options.upstream_http_protocol_options.get_or_insert_default();
        (by_name.auto_sni, by_name.auto_san_validation) = (true, true);
    });
    Resource::new(ResourceKind::Cluster, name, canonical::encode(&cluster))
}

fn cache(scope: Scope) -> DnsCacheConfig {
    let family = if scope.options.ipv6 { DnsLookupFamily::Auto } else { DnsLookupFamily::V4Only };
    let settings = DnsCacheConfig {
        dns_lookup_family: family.into(),
        typed_dns_resolver_config: Some(resolver_without_search()),
        ..Default::default()
    };
    // Envoy never forgets a cache's name, and rejects a cluster that gives it other settings.
    let name = scope.name(format_args!("jwks/{:016x}", digest([canonical::encode(&settings)])));
    DnsCacheConfig { name: stat_name(&name), ..settings }
}
