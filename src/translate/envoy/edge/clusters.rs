//! Builds an edge's clusters.

use std::net::SocketAddr;

use envoy_types::pb::envoy::{
    config::{
        cluster::v3::{
            CircuitBreakers, Cluster,
            circuit_breakers::Thresholds,
            cluster::{ClusterDiscoveryType, DiscoveryType, LbPolicy},
        },
        core::v3::{
            Address, EnvoyInternalAddress, ProxyProtocolConfig, ProxyProtocolPassThroughTlVs,
            TransportSocket, address, envoy_internal_address::AddressNameSpecifier,
            proxy_protocol_config::Version, proxy_protocol_pass_through_tl_vs::PassTlVsMatchType,
        },
        endpoint::v3::{
            ClusterLoadAssignment, Endpoint, LbEndpoint, LocalityLbEndpoints, lb_endpoint::HostIdentifier,
        },
    },
    extensions::{
        transport_sockets::{
            internal_upstream::v3::InternalUpstreamTransport,
            proxy_protocol::v3::ProxyProtocolUpstreamTransport, raw_buffer::v3::RawBuffer,
        },
        upstreams::http::v3::{
            HttpProtocolOptions,
            http_protocol_options::{UpstreamProtocolOptions, UseDownstreamHttpConfig},
        },
    },
};
use prost::Name;

use super::{http, target::shared_name};
use crate::translate::envoy::{
    behind_edge::SECRET_TLV,
    canonical,
    proto::{self, transport_socket},
    resource::{Resource, ResourceKind},
};

/// A limit of Envoy's that should never be the one that is reached.
const UNLIMITED: u32 = 1 << 30;

/// Of the cluster and the listener through which plain HTTP passes, to get its PROXY header.
pub(super) fn inner_name() -> String {
    shared_name("http")
}

/// All share one set of statistics, which would otherwise cost more than the rest.
fn base(name: String, statistics: &str, connections: u32) -> Cluster {
    let limits = Thresholds {
        max_connections: proto::count(connections),
        max_pending_requests: proto::count(UNLIMITED),
        max_requests: proto::count(UNLIMITED),
        ..Default::default()
    };
    Cluster {
        name,
        alt_stat_name: statistics.into(),
        circuit_breakers: Some(CircuitBreakers { thresholds: vec![limits], ..Default::default() }),
        per_connection_buffer_limit_bytes: proto::count(proto::CONNECTION_BUFFER),
        ..Default::default()
    }
}

fn resource(cluster: Cluster) -> Resource {
    Resource::new(ResourceKind::Cluster, cluster.name.clone(), canonical::encode(&cluster))
}

/// Of a client's own PROXY header, nothing is passed on but the addresses.
fn with_proxy_header(passed: Option<u32>) -> TransportSocket {
    let pass_through_tlvs = passed.map(|kind| ProxyProtocolPassThroughTlVs {
        match_type: PassTlVsMatchType::Include.into(),
        tlv_type: vec![kind],
    });
    let header = ProxyProtocolUpstreamTransport {
        config: Some(ProxyProtocolConfig {
            version: Version::V2.into(),
            pass_through_tlvs,
            ..Default::default()
        }),
        transport_socket: Some(transport_socket("raw", canonical::pack(&RawBuffer::default()))),
        ..Default::default()
    };
    transport_socket("proxy_protocol", canonical::pack(&header))
}

fn only(name: &str, address: Option<Address>) -> Option<ClusterLoadAssignment> {
    let endpoint = HostIdentifier::Endpoint(Endpoint { address, ..Default::default() });
    let lb_endpoints = vec![LbEndpoint { host_identifier: Some(endpoint), ..Default::default() }];
    let endpoints = vec![LocalityLbEndpoints { lb_endpoints, ..Default::default() }];
    Some(ClusterLoadAssignment { cluster_name: name.into(), endpoints, ..Default::default() })
}

/// It connects to the address of a connection's target.
pub(super) fn to_gateways(name: String, connections: u32) -> Resource {
    resource(Cluster {
        cluster_discovery_type: Some(ClusterDiscoveryType::Type(DiscoveryType::OriginalDst.into())),
        lb_policy: LbPolicy::ClusterProvided.into(),
        cleanup_interval: proto::seconds(300),
        transport_socket: Some(with_proxy_header(Some(SECRET_TLV))),
        ..base(name, "berth_edge", connections)
    })
}

pub(super) fn udp(name: String, to: SocketAddr, sessions: u32) -> Resource {
    let load_assignment = only(&name, proto::address(proto::socket(to.ip().to_string(), to.port())));
    resource(Cluster { load_assignment, ..base(name, "berth_edge_udp", sessions) })
}

/// Each client's connection has its own connections here, one for each target.
pub(super) fn inner() -> Resource {
    let name = inner_name();
    let listener = EnvoyInternalAddress {
        address_name_specifier: Some(AddressNameSpecifier::ServerListenerName(name.clone())),
        ..Default::default()
    };
    let address = Address { address: Some(address::Address::EnvoyInternalAddress(listener)) };
    let transport =
        InternalUpstreamTransport { transport_socket: Some(with_proxy_header(None)), ..Default::default() };
    let as_received = UseDownstreamHttpConfig {
        http_protocol_options: Some(http::http1()),
        http2_protocol_options: Some(proto::http2()),
        ..Default::default()
    };
    let options = HttpProtocolOptions {
        common_http_protocol_options: Some(http::towards_gateways()),
        upstream_protocol_options: Some(UpstreamProtocolOptions::UseDownstreamProtocolConfig(as_received)),
        ..Default::default()
    };
    resource(Cluster {
        load_assignment: only(&name, Some(address)),
        transport_socket: Some(transport_socket("internal", canonical::pack(&transport))),
        typed_extension_protocol_options: [(HttpProtocolOptions::full_name(), canonical::pack(&options))]
            .into(),
        connection_pool_per_downstream_connection: true,
        ..base(name, "berth_edge_http", UNLIMITED)
    })
}
