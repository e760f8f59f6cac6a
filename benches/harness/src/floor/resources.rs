//! Builds a route's Envoy resources, with the names and fields that Berth gives them.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
};

use envoy_types::pb::{
    envoy::{
        config::{
            cluster::v3::{CircuitBreakers, Cluster, circuit_breakers::Thresholds, cluster},
            core::v3::{
                Address, AggregatedConfigSource, ApiVersion, ConfigSource, SocketAddress, address,
                config_source::ConfigSourceSpecifier, socket_address::PortSpecifier,
            },
            endpoint::v3::{
                ClusterLoadAssignment, Endpoint, LbEndpoint, LocalityLbEndpoints, lb_endpoint::HostIdentifier,
            },
            listener::v3::{Filter, FilterChain, Listener, filter},
            route::v3::{self as pb, RouteAction, RouteMatch, VirtualHost, route_action, route_match},
        },
        extensions::filters::{
            http::router::v3::Router,
            network::http_connection_manager::v3::{
                HttpConnectionManager, HttpFilter, http_connection_manager::RouteSpecifier, http_filter,
            },
        },
        service::discovery::v3::{DeltaDiscoveryResponse, Resource},
    },
    google::protobuf::{Any, Duration, UInt32Value},
};
use prost::Name;

pub(super) const PORT: u16 = 10080;
const LISTENER: &str = "bench/web/tcp/80";

#[derive(Clone)]
pub(super) struct Route {
    pub number: usize,
    pub hostname: String,
    /// The number of the route whose cluster it sends to.
    pub target: usize,
    /// Of its own cluster.
    pub endpoint: SocketAddr,
}

impl Route {
    pub(super) fn new(number: usize, endpoint: SocketAddr) -> Self {
        Self { number, hostname: format!("route-{number}.example.com"), target: number, endpoint }
    }

    pub(super) fn cluster(&self) -> (String, Cluster) {
        let (name, count) = (cluster_name(self.number), |value| Some(UInt32Value { value }));
        let limits = Thresholds {
            max_connections: count(100_000),
            max_pending_requests: count(100_000),
            max_requests: count(100_000),
            max_retries: count(1024),
            ..Default::default()
        };
        let cluster = Cluster {
            name: name.clone(),
            cluster_discovery_type: Some(cluster::ClusterDiscoveryType::Type(
                cluster::DiscoveryType::Eds.into(),
            )),
            eds_cluster_config: Some(cluster::EdsClusterConfig {
                eds_config: from_ads(),
                ..Default::default()
            }),
            connect_timeout: Some(Duration { seconds: 10, nanos: 0 }),
            per_connection_buffer_limit_bytes: count(32 << 10),
            lb_policy: cluster::LbPolicy::LeastRequest.into(),
            circuit_breakers: Some(CircuitBreakers { thresholds: vec![limits], ..Default::default() }),
            ..Default::default()
        };
        (name, cluster)
    }

    pub(super) fn endpoints(&self) -> (String, ClusterLoadAssignment) {
        let name = cluster_name(self.number);
        let endpoint = Endpoint { address: address(self.endpoint), ..Default::default() };
        let host_identifier = Some(HostIdentifier::Endpoint(endpoint));
        let lb_endpoints = vec![LbEndpoint { host_identifier, ..Default::default() }];
        let endpoints = vec![LocalityLbEndpoints { lb_endpoints, ..Default::default() }];
        (name.clone(), ClusterLoadAssignment { cluster_name: name, endpoints, ..Default::default() })
    }

    pub(super) fn virtual_host(&self) -> VirtualHost {
        let action = RouteAction {
            cluster_specifier: Some(route_action::ClusterSpecifier::Cluster(cluster_name(self.target))),
            timeout: Some(Duration::default()),
            ..Default::default()
        };
        let path_specifier = Some(route_match::PathSpecifier::Prefix("/".into()));
        let route = pb::Route {
            name: format!("httproute/bench/route-{}/rule/0", self.number),
            r#match: Some(RouteMatch { path_specifier, ..Default::default() }),
            action: Some(pb::route::Action::Route(action)),
            ..Default::default()
        };
        VirtualHost {
            name: format!("bench/web/80/{}", self.hostname.replace('.', "_")),
            domains: vec![self.hostname.clone()],
            routes: vec![route],
            ..Default::default()
        }
    }
}

fn cluster_name(number: usize) -> String {
    format!("bench/web/http/bench/app-{number}/80")
}

pub(super) fn listener(routes: RouteSpecifier) -> (String, Listener) {
    let router = HttpFilter {
        name: "envoy.filters.http.router".into(),
        config_type: Some(http_filter::ConfigType::TypedConfig(pack(&Router::default()))),
        ..Default::default()
    };
    let manager = HttpConnectionManager {
        stat_prefix: LISTENER.into(),
        route_specifier: Some(routes),
        http_filters: vec![router],
        ..Default::default()
    };
    let filters = vec![Filter {
        name: "envoy.filters.network.http_connection_manager".into(),
        config_type: Some(filter::ConfigType::TypedConfig(pack(&manager))),
    }];
    let listener = Listener {
        name: LISTENER.into(),
        stat_prefix: LISTENER.into(),
        address: address(([0; 4], PORT).into()),
        filter_chains: vec![FilterChain { filters, ..Default::default() }],
        ..Default::default()
    };
    (LISTENER.into(), listener)
}

pub(super) fn from_ads() -> Option<ConfigSource> {
    Some(ConfigSource {
        initial_fetch_timeout: Some(Duration::default()),
        resource_api_version: ApiVersion::V3.into(),
        config_source_specifier: Some(ConfigSourceSpecifier::Ads(AggregatedConfigSource {})),
        ..Default::default()
    })
}

fn address(socket: SocketAddr) -> Option<Address> {
    let port_specifier = Some(PortSpecifier::PortValue(socket.port().into()));
    let socket = SocketAddress { address: socket.ip().to_string(), port_specifier, ..Default::default() };
    Some(Address { address: Some(address::Address::SocketAddress(socket)) })
}

fn pack<M: Name>(message: &M) -> Any {
    Any { type_url: M::type_url(), value: message.encode_to_vec() }
}

/// Encodes resources, each with its name.
pub(super) fn update<M: Name>(resources: impl IntoIterator<Item = (String, M)>) -> DeltaDiscoveryResponse {
    let resources = resources.into_iter().map(|(name, message)| {
        let (packed, mut hasher) = (pack(&message), DefaultHasher::new());
        packed.value.hash(&mut hasher);
        let version = format!("{:016x}", hasher.finish());
        Resource { name, version, resource: Some(packed), ..Default::default() }
    });
    DeltaDiscoveryResponse { type_url: M::type_url(), resources: resources.collect(), ..Default::default() }
}

pub(super) fn removal<M: Name>((name, _): (String, M)) -> DeltaDiscoveryResponse {
    DeltaDiscoveryResponse { type_url: M::type_url(), removed_resources: vec![name], ..Default::default() }
}
