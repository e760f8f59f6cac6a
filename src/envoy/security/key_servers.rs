//! A Gateway's key URLs in; the clusters through which Envoy fetches them out.
//!
//! They are dynamic forward proxies: these never warm, and only they can refuse what a name resolves to.

use envoy_types::pb::{
    envoy::{
        config::cluster::v3::{
            Cluster,
            cluster::{ClusterDiscoveryType, CustomClusterType, DnsLookupFamily, LbPolicy},
        },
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

use crate::{
    digest::digest,
    envoy::{
        Resource, ResourceKind, canonical, proto,
        scope::{Scope, stat_name},
        tls,
    },
    model::{
        http::Scheme,
        security::{Jwt, RemoteKeys, SigningKeys},
    },
};

/// What [`crate::model::is_routable`] refuses.
const LOCAL_V4: [(&str, u32); 5] =
    [("0.0.0.0", 8), ("127.0.0.0", 8), ("169.254.0.0", 16), ("224.0.0.0", 4), ("255.255.255.255", 32)];
/// The same, and every IPv4 address in IPv6's form.
const LOCAL_V6: [(&str, u32); 4] = [("::", 127), ("::ffff:0:0", 96), ("fe80::", 10), ("ff00::", 8)];

pub fn cluster_name(scope: Scope, keys: &RemoteKeys) -> String {
    keys.backend
        .as_ref()
        .map_or_else(|| shared_name(scope, keys.scheme), |backend| scope.cluster(Some(backend)))
}

fn shared_name(scope: Scope, scheme: Scheme) -> String {
    scope.name(format_args!("jwks/{}", scheme.as_str()))
}

pub fn clusters<'a>(scope: Scope, tokens: impl Iterator<Item = &'a Jwt>) -> Vec<Resource> {
    let used = tokens.flat_map(|jwt| &jwt.providers).filter_map(|provider| match &provider.keys {
        SigningKeys::Remote(RemoteKeys { scheme, backend: None, .. }) => Some(*scheme),
        _ => None,
    });
    let used: Vec<_> = used.collect();
    let schemes = [Scheme::Http, Scheme::Https].into_iter().filter(|scheme| used.contains(scheme));
    schemes.map(|scheme| cluster(scope, scheme)).collect()
}

fn cluster(scope: Scope, scheme: Scheme) -> Resource {
    let name = shared_name(scope, scheme);
    let proxy = ClusterConfig {
        cluster_implementation_specifier: Some(ClusterImplementationSpecifier::DnsCacheConfig(cache(scope))),
        ..Default::default()
    };
    let cluster = Cluster {
        name: name.clone(),
        alt_stat_name: stat_name(&name),
        connect_timeout: proto::seconds(5),
        per_connection_buffer_limit_bytes: proto::count(proto::CONNECTION_BUFFER),
        lb_policy: LbPolicy::ClusterProvided.into(),
        cluster_discovery_type: Some(ClusterDiscoveryType::ClusterType(CustomClusterType {
            name: "envoy.clusters.dynamic_forward_proxy".into(),
            typed_config: Some(canonical::pack(&proxy)),
        })),
        transport_socket: (scheme == Scheme::Https).then(|| tls::public(scope)),
        ..Default::default()
    };
    Resource::new(ResourceKind::Cluster, name, canonical::encode(&cluster))
}

fn cache(scope: Scope) -> DnsCacheConfig {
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
    let ranges = LOCAL_V4.iter().chain(v6).map(range).collect();
    let settings = DnsCacheConfig {
        dns_lookup_family: family.into(),
        resolved_address_filter: Some(AddressMatcher { ranges, invert_match: false }),
        ..Default::default()
    };
    // Envoy never forgets a cache's name, and rejects a cluster that gives it other settings.
    let name = scope.name(format_args!("jwks/{:016x}", digest([canonical::encode(&settings)])));
    DnsCacheConfig { name: stat_name(&name), ..settings }
}
