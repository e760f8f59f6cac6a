//! The filters that forward TCP connections and UDP datagrams.

use envoy_types::pb::{
    envoy::extensions::filters::{
        network::tcp_proxy::v3::{TcpProxy, tcp_proxy},
        udp::udp_proxy::v3::{self as udp, UdpProxyConfig, udp_proxy_config},
    },
    google::protobuf::Any,
    xds::{
        core::v3::TypedExtensionConfig,
        r#type::matcher::v3::{Matcher, matcher},
    },
};

use super::{access_log::access_logs, canonical, client, policy::HOOKS, scope::Scope, tenant};
use crate::{
    base::key::ListenerPort,
    translate::model::{Backend, BackendProtocol, Listener, Route, Target, Weighted},
};

pub(super) fn tcp_proxy(scope: Scope, port: ListenerPort, listener: &Listener, route: &Route) -> Any {
    let cluster = |share: &Weighted| scope.cluster(share.backend.as_deref());
    let specifier = match route.shares() {
        _ if let pool @ Some(_) = route.pool() => tcp_proxy::ClusterSpecifier::Cluster(scope.cluster(pool)),
        [] => tcp_proxy::ClusterSpecifier::Cluster(scope.cluster(None)),
        [only] => tcp_proxy::ClusterSpecifier::Cluster(cluster(only)),
        shares => {
            let weighted = |share: &Weighted| tcp_proxy::weighted_cluster::ClusterWeight {
                name: cluster(share),
                weight: share.weight,
                metadata_match: None,
            };
            let clusters = shares.iter().map(weighted).collect();
            tcp_proxy::ClusterSpecifier::WeightedClusters(tcp_proxy::WeightedCluster { clusters })
        }
    };
    let mut proxy = TcpProxy {
        stat_prefix: scope.stats(port),
        cluster_specifier: Some(specifier),
        access_log: access_logs(scope, port, &[("route_name", &route.name)], tenant::of_stream(scope, route)),
        ..Default::default()
    };
    listener.client.iter().for_each(|each| client::tcp_proxy(each, &mut proxy));
    if !route.policies.is_empty() {
        HOOKS.iter().for_each(|hooks| hooks.tcp_proxy(scope, route, &mut proxy));
    }
    canonical::pack(&proxy)
}

/// Envoy's UDP proxy takes one cluster, so a port has its own, and its oldest route decides the endpoints.
pub(super) fn udp_pool(port: ListenerPort, listener: &Listener) -> Backend {
    let shares = listener.routes.first().map_or(&[][..], |route| route.shares());
    Backend {
        name: format!("udp/{}", port.number).into(),
        protocol: BackendProtocol::Udp,
        target: Target::pool(shares),
        tls: None,
        relay: Default::default(),
        credential: None,
        traffic: shares.iter().find_map(|share| share.backend.as_ref()?.traffic.clone()),
    }
}

pub(super) fn udp_proxy(scope: Scope, port: ListenerPort, listener: &Listener) -> Any {
    let pool = &udp_pool(port, listener);
    let mut proxy = UdpProxyConfig {
        stat_prefix: scope.stats(port),
        route_specifier: udp_route(scope.cluster(Some(pool))),
        access_log: access_logs(
            scope,
            port,
            &[],
            listener.routes.first().and_then(|it| tenant::of_stream(scope, it)),
        ),
        ..Default::default()
    };
    if let Some(route) = listener.routes.first().filter(|route| !route.policies.is_empty()) {
        HOOKS.iter().for_each(|hooks| hooks.udp_proxy(scope, route, &mut proxy));
    }
    canonical::pack(&proxy)
}

pub(super) fn udp_route(cluster: String) -> Option<udp_proxy_config::RouteSpecifier> {
    let route = canonical::pack(&udp::Route { cluster });
    let action = matcher::on_match::OnMatch::Action(TypedExtensionConfig {
        name: "route".into(),
        typed_config: Some(route),
    });
    let always = matcher::OnMatch { on_match: Some(action), keep_matching: false };
    Some(udp_proxy_config::RouteSpecifier::Matcher(Matcher {
        on_no_match: Some(Box::new(always)),
        matcher_type: None,
    }))
}
