//! Builds the clusters through which Envoy calls the URLs of a Gateway's key sets and token endpoints.
//!
//! They are dynamic forward proxies: these never warm, and only they can refuse what a name resolves to.

use std::{collections::BTreeMap, time::Duration};

use envoy_types::pb::{
    envoy::{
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
        r#type::matcher::v3::AddressMatcher,
    },
    xds::core::v3::CidrRange,
};
use ipnet::IpNet;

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

/// What [`crate::translate::model::is_routable`] refuses.
const LOCAL_V4: [(&str, u32); 5] =
    [("0.0.0.0", 8), ("127.0.0.0", 8), ("169.254.0.0", 16), ("224.0.0.0", 4), ("255.255.255.255", 32)];
/// The same, and every IPv4 address in IPv6's form.
const LOCAL_V6: [(&str, u32); 4] = [("::", 127), ("::ffff:0:0", 96), ("fe80::", 10), ("ff00::", 8)];

pub(super) fn http_uri(scope: Scope, remote: &Remote, timeout: Duration) -> HttpUri {
    HttpUri {
        uri: remote.url.clone(),
        timeout: Some(proto::duration(timeout)),
        http_upstream_type: Some(HttpUpstreamType::Cluster(cluster_name(scope, remote))),
    }
}

fn cluster_name(scope: Scope, remote: &Remote) -> String {
    match (&remote.backend, &remote.cluster_ranges) {
        (Some(backend), _) => scope.cluster(Some(backend)),
        (None, Some(_)) => scope.name(format_args!("jwks/{}", remote.scheme.as_str())),
        // An address has been judged already, and may be a pod's that its author may use.
        (None, None) => scope.name(format_args!("jwks/{}/address", remote.scheme.as_str())),
    }
}

pub(super) fn clusters<'a>(scope: Scope, remotes: impl Iterator<Item = &'a Remote>) -> Vec<Resource> {
    let direct = remotes.filter(|remote| remote.backend.is_none());
    let used: BTreeMap<_, _> = direct.map(|remote| (cluster_name(scope, remote), remote)).collect();
    used.into_iter().map(|(name, remote)| cluster(scope, name, remote)).collect()
}

fn cluster(scope: Scope, name: String, remote: &Remote) -> Resource {
    let cache = cache(scope, remote.cluster_ranges.as_deref().unwrap_or_default());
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

fn cache(scope: Scope, cluster_ranges: &[IpNet]) -> DnsCacheConfig {
    // On a kernel without IPv6, Envoy cannot even parse such a block.
    let (family, v6) = if scope.options.ipv6 {
        (DnsLookupFamily::Auto, &LOCAL_V6[..])
    } else {
        (DnsLookupFamily::V4Only, &[][..])
    };
    let range = |(address, length): &(&str, u32)| CidrRange {
        address_prefix: (*address).into(),
        prefix_len: proto::count(*length),
    };
    let within = cluster_ranges.iter().filter(|range| scope.options.ipv6 || range.addr().is_ipv4());
    let within = within.map(|it| range(&(&it.addr().to_string(), it.prefix_len().into())));
    let ranges = LOCAL_V4.iter().chain(v6).map(range).chain(within).collect();
    let settings = DnsCacheConfig {
        dns_lookup_family: family.into(),
        resolved_address_filter: Some(AddressMatcher { ranges, invert_match: false }),
        typed_dns_resolver_config: Some(resolver_without_search()),
        ..Default::default()
    };
    // Envoy never forgets a cache's name, and rejects a cluster that gives it other settings.
    let name = scope.name(format_args!("jwks/{:016x}", digest([canonical::encode(&settings)])));
    DnsCacheConfig { name: stat_name(&name), ..settings }
}
