//! One Gateway's resources, with a knob for each way in which a test changes or breaks them.

use std::net::SocketAddr;

use berth::{
    base::key::{ObjectKey, Transport::Tcp},
    translate::envoy::{GatewayConfig, Resource, ResourceKind},
};
use berth_testbed::Certificate;
use envoy_types::pb::{
    envoy::{
        config::{
            cluster::v3 as cds, core::v3 as core, endpoint::v3 as eds, listener::v3 as lds, route::v3 as rds,
        },
        extensions::{
            filters::{
                common::fault::v3 as delay,
                http::{fault::v3::HttpFault, router::v3::Router},
                network::http_connection_manager::v3 as hcm,
            },
            transport_sockets::tls::v3 as tls,
        },
        r#type::v3::FractionalPercent,
    },
    google::protobuf::{Any, Duration, UInt64Value},
};
use prost::{Message, Name};

#[derive(Clone)]
pub(super) struct Site {
    pub gateway: ObjectKey,
    pub port: u16,
    pub stamp: u64,
    /// The last part of the cluster's name.
    pub cluster: String,
    /// An IP address and a port.
    pub backend: (String, u16),
    pub certificate: Option<Certificate>,
    /// The cluster's. Zero breaks a constraint.
    pub connect_seconds: i64,
    /// A ring hash whose least size is above its greatest, which Envoy notices only as the cluster warms.
    pub impossible_ring: bool,
    /// Every request is paused for this long after it is routed.
    pub pause_millis: i32,
    /// Envoy rejects one that is listed twice.
    pub domains: Vec<String>,
    /// Envoy rejects a listener that has none.
    pub has_filter_chain: bool,
    /// Left out of the configuration, though still referred to.
    pub missing: Option<ResourceKind>,
}

fn pack<M: Name>(message: M) -> Any {
    Any { type_url: format!("type.googleapis.com/{}", M::full_name()), value: message.encode_to_vec() }
}

fn ads() -> Option<core::ConfigSource> {
    Some(core::ConfigSource {
        config_source_specifier: Some(core::config_source::ConfigSourceSpecifier::Ads(Default::default())),
        resource_api_version: core::ApiVersion::V3.into(),
        initial_fetch_timeout: Some(Duration::default()),
        ..Default::default()
    })
}

fn address(ip: &str, port: u16) -> Option<core::Address> {
    let socket = core::SocketAddress {
        address: ip.into(),
        port_specifier: Some(core::socket_address::PortSpecifier::PortValue(port.into())),
        ..Default::default()
    };
    Some(core::Address { address: Some(core::address::Address::SocketAddress(socket)) })
}

impl Site {
    pub(super) fn new(gateway: &str, port: u16, backend: SocketAddr) -> Self {
        Self {
            gateway: gateway.parse().unwrap(),
            port,
            stamp: 1,
            cluster: "one".into(),
            backend: (backend.ip().to_string(), backend.port()),
            certificate: None,
            connect_seconds: 5,
            impossible_ring: false,
            pause_millis: 0,
            domains: vec!["*".into()],
            has_filter_chain: true,
            missing: None,
        }
    }

    /// For tests that send no traffic.
    pub(super) fn idle(gateway: &str, port: u16) -> Self {
        Self::new(gateway, port, ([127, 0, 0, 1], 1).into())
    }

    pub(super) fn name(&self, kind: ResourceKind) -> String {
        let last = match kind {
            ResourceKind::Cluster | ResourceKind::Endpoints => &self.cluster,
            ResourceKind::Listener | ResourceKind::Routes | ResourceKind::Filter => "http",
            ResourceKind::Secret => "certificate",
        };
        format!("{}/{last}", self.gateway)
    }

    pub(super) fn resource(&self, kind: ResourceKind) -> Option<Resource> {
        let body = match kind {
            ResourceKind::Cluster => self.cluster().encode_to_vec(),
            ResourceKind::Endpoints => self.endpoints().encode_to_vec(),
            ResourceKind::Secret => self.secret()?.encode_to_vec(),
            ResourceKind::Filter => return None,
            ResourceKind::Listener => self.listener().encode_to_vec(),
            ResourceKind::Routes => self.routes().encode_to_vec(),
        };
        (self.missing != Some(kind)).then(|| Resource::new(kind, self.name(kind), body))
    }

    pub(super) fn config(&self) -> GatewayConfig {
        GatewayConfig {
            stamp: self.stamp,
            ports: [(self.name(ResourceKind::Listener).into(), (Tcp, self.port))].into(),
            resources: ResourceKind::ALL.into_iter().filter_map(|kind| self.resource(kind)).collect(),
        }
    }

    fn cluster(&self) -> cds::Cluster {
        let name = self.name(ResourceKind::Cluster);
        let ring = self.impossible_ring.then_some(cds::cluster::RingHashLbConfig {
            minimum_ring_size: Some(UInt64Value { value: 2048 }),
            maximum_ring_size: Some(UInt64Value { value: 1024 }),
            ..Default::default()
        });
        cds::Cluster {
            lb_policy: ring.map(|_| cds::cluster::LbPolicy::RingHash).unwrap_or_default().into(),
            lb_config: ring.map(cds::cluster::LbConfig::RingHashLbConfig),
            alt_stat_name: name.replace('.', "_"),
            name,
            cluster_discovery_type: Some(cds::cluster::ClusterDiscoveryType::Type(
                cds::cluster::DiscoveryType::Eds.into(),
            )),
            eds_cluster_config: Some(cds::cluster::EdsClusterConfig {
                eds_config: ads(),
                ..Default::default()
            }),
            connect_timeout: Some(Duration { seconds: self.connect_seconds, nanos: 0 }),
            ..Default::default()
        }
    }

    fn endpoints(&self) -> eds::ClusterLoadAssignment {
        let endpoint =
            eds::Endpoint { address: address(&self.backend.0, self.backend.1), ..Default::default() };
        let host_identifier = Some(eds::lb_endpoint::HostIdentifier::Endpoint(endpoint));
        let lb_endpoints = vec![eds::LbEndpoint { host_identifier, ..Default::default() }];
        eds::ClusterLoadAssignment {
            cluster_name: self.name(ResourceKind::Endpoints),
            endpoints: vec![eds::LocalityLbEndpoints { lb_endpoints, ..Default::default() }],
            ..Default::default()
        }
    }

    fn secret(&self) -> Option<tls::Secret> {
        let certificate = self.certificate.clone()?;
        let inline = |pem| {
            Some(core::DataSource {
                specifier: Some(core::data_source::Specifier::InlineString(pem)),
                ..Default::default()
            })
        };
        let certificate = tls::TlsCertificate {
            certificate_chain: inline(certificate.pem),
            private_key: inline(certificate.key_pem),
            ..Default::default()
        };
        let r#type = Some(tls::secret::Type::TlsCertificate(certificate));
        Some(tls::Secret { name: self.name(ResourceKind::Secret), r#type })
    }

    fn routes(&self) -> rds::RouteConfiguration {
        let cluster = rds::route_action::ClusterSpecifier::Cluster(self.name(ResourceKind::Cluster));
        let everything = rds::route_match::PathSpecifier::Prefix("/".into());
        let route = rds::Route {
            r#match: Some(rds::RouteMatch { path_specifier: Some(everything), ..Default::default() }),
            action: Some(rds::route::Action::Route(rds::RouteAction {
                cluster_specifier: Some(cluster),
                ..Default::default()
            })),
            ..Default::default()
        };
        let host = rds::VirtualHost {
            name: "all".into(),
            domains: self.domains.clone(),
            routes: vec![route],
            ..Default::default()
        };
        let name = self.name(ResourceKind::Routes);
        rds::RouteConfiguration { name, virtual_hosts: vec![host], ..Default::default() }
    }

    fn listener(&self) -> lds::Listener {
        let name = self.name(ResourceKind::Listener);
        let pause = Duration { seconds: 0, nanos: self.pause_millis * 1_000_000 };
        let delay = (self.pause_millis > 0).then_some(delay::FaultDelay {
            percentage: Some(FractionalPercent { numerator: 100, ..Default::default() }),
            fault_delay_secifier: Some(delay::fault_delay::FaultDelaySecifier::FixedDelay(pause)),
        });
        let http_filter = |config: Any| hcm::HttpFilter {
            name: config.type_url.clone(),
            config_type: Some(hcm::http_filter::ConfigType::TypedConfig(config)),
            ..Default::default()
        };
        let routes = hcm::Rds { config_source: ads(), route_config_name: self.name(ResourceKind::Routes) };
        let filters = [pack(HttpFault { delay, ..Default::default() }), pack(Router::default())];
        let manager = hcm::HttpConnectionManager {
            stat_prefix: name.replace('.', "_"),
            route_specifier: Some(hcm::http_connection_manager::RouteSpecifier::Rds(routes)),
            http_filters: filters.map(http_filter).into(),
            ..Default::default()
        };
        let config_type = Some(lds::filter::ConfigType::TypedConfig(pack(manager)));
        let chain = lds::FilterChain {
            filters: vec![lds::Filter { name: "http".into(), config_type }],
            transport_socket: self.certificate.as_ref().map(|_| self.transport_socket()),
            ..Default::default()
        };
        lds::Listener {
            stat_prefix: name.replace('.', "_"),
            name,
            address: address("0.0.0.0", self.port),
            filter_chains: Vec::from_iter(self.has_filter_chain.then_some(chain)),
            ..Default::default()
        }
    }

    fn transport_socket(&self) -> core::TransportSocket {
        let secret = tls::SdsSecretConfig { name: self.name(ResourceKind::Secret), sds_config: ads() };
        let common =
            tls::CommonTlsContext { tls_certificate_sds_secret_configs: vec![secret], ..Default::default() };
        let context = tls::DownstreamTlsContext { common_tls_context: Some(common), ..Default::default() };
        let config_type = Some(core::transport_socket::ConfigType::TypedConfig(pack(context)));
        core::TransportSocket { name: "tls".into(), config_type }
    }
}
