//! Builds an edge's listeners. Those that Gateways share have nothing of any Gateway, so no tenant can drain them.

use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{ExtensionConfigSource, TlvEntry},
            listener::v3::{
                Filter, FilterChain, Listener, filter,
                listener::{InternalListenerConfig, ListenerSpecifier},
            },
        },
        extensions::filters::{
            listener::tls_inspector::v3::TlsInspector,
            network::{
                connection_limit::v3::ConnectionLimit,
                rbac::v3::Rbac,
                set_filter_state::v3 as set_state,
                tcp_proxy::v3::{
                    ProxyProtocolTlvMergePolicy, TcpProxy, UpstreamConnectMode, tcp_proxy::ClusterSpecifier,
                },
            },
            udp::udp_proxy::v3::UdpProxyConfig,
        },
    },
    google::protobuf::UInt64Value,
};
use prost::Name;

use super::{
    LONGEST_IDLE, clusters, http,
    server_names::{self, FOUND, SHARDS},
    target::{self, Parts, shared_name},
};
use crate::{
    base::key::{ListenerPort, ObjectKey, Transport},
    translate::{
        envoy::{
            behind_edge::SECRET_TLV,
            canonical, client,
            filter_state::{self, DESTINATION, TCP_PROXY_CLUSTER},
            listener::socket,
            proto::{self, HTTP_MANAGER, TCP_PROXY, listener_filter, network_filter},
            resource::{Resource, ResourceKind},
            stream,
        },
        model::{
            client::{ProxyProtocol, Socket},
            edge_table::{EdgeTable, Entry},
            policy::Keepalive,
        },
    },
};

/// A client that vanishes is noticed after about six minutes, and its connection stops counting.
const KEEPALIVE: Keepalive = Keepalive { probes: Some(3), idle_time: Some(300), interval: Some(20) };

fn resource(listener: &Listener) -> Resource {
    Resource::new(ResourceKind::Listener, listener.name.clone(), canonical::encode(listener))
}

/// `listener` has its name and its filters.
fn bound(table: &EdgeTable, port: ListenerPort, mut listener: Listener) -> Resource {
    let settings = &table.settings;
    listener.address =
        proto::address(socket(table.ipv6, None, port.transport, settings.container_port(port.number)));
    if port.transport == Transport::Tcp {
        let proxy_protocol = settings.proxy_protocol.then_some(ProxyProtocol::Required);
        client::listener(
            &Socket { proxy_protocol, keepalive: Some(KEEPALIVE), ..Socket::default() },
            &mut listener,
        );
        listener.enable_reuse_port = settings.fleet.host_network.then(|| proto::flag(false)).flatten();
    }
    resource(&listener)
}

fn with_filters(name: String, statistics: &str, filters: Vec<Filter>) -> Listener {
    let filter_chains = vec![FilterChain { filters, ..Default::default() }];
    Listener { name, stat_prefix: statistics.into(), filter_chains, ..Default::default() }
}

/// `secret` is a format. Unless the filter state names another cluster, the connection goes to `cluster`.
fn tcp_proxy(cluster: String, secret: &str) -> TcpProxy {
    let secret = TlvEntry {
        r#type: SECRET_TLV,
        format_string: Some(filter_state::format(secret)),
        ..Default::default()
    };
    TcpProxy {
        stat_prefix: "berth_edge".into(),
        cluster_specifier: Some(ClusterSpecifier::Cluster(cluster)),
        idle_timeout: proto::seconds(LONGEST_IDLE),
        proxy_protocol_tlvs: vec![secret],
        proxy_protocol_tlv_merge_policy: ProxyProtocolTlvMergePolicy::OverwriteByTypeIfExistsOrAdd.into(),
        ..Default::default()
    }
}

fn nowhere() -> String {
    shared_name("unknown")
}

pub(super) fn tls(table: &EdgeTable, port: u16) -> Resource {
    let lookup = |shard| Filter {
        name: server_names::filter_name(port, shard),
        config_type: Some(filter::ConfigType::ConfigDiscovery(ExtensionConfigSource {
            config_source: proto::from_ads(),
            type_urls: vec![Rbac::type_url()],
            ..Default::default()
        })),
    };
    let Parts { cluster, address, secret } = Parts::of(FOUND);
    let on_downstream_data =
        vec![filter_state::value(TCP_PROXY_CLUSTER, cluster), filter_state::value(DESTINATION, address)];
    // The lookups run at the first byte, which a TLS client has sent by the time that its server name is known.
    let proxy = TcpProxy {
        upstream_connect_mode: UpstreamConnectMode::OnDownstreamData.into(),
        max_early_data_bytes: proto::count(proto::CONNECTION_BUFFER),
        ..tcp_proxy(nowhere(), &secret)
    };
    let forward = [
        network_filter(
            "berth.target",
            canonical::pack(&set_state::Config { on_downstream_data, ..Default::default() }),
        ),
        network_filter(TCP_PROXY, canonical::pack(&proxy)),
    ];
    let filters = [None].into_iter().chain((0..SHARDS).map(Some)).map(lookup).chain(forward).collect();
    let inspector =
        listener_filter("envoy.filters.listener.tls_inspector", canonical::pack(&TlsInspector::default()));
    let listener = with_filters(shared_name(format_args!("tcp/{port}")), "berth_edge_tls", filters);
    bound(table, ListenerPort::tcp(port), Listener { listener_filters: vec![inspector], ..listener })
}

/// Its idle connections belong to no Gateway, so together they may take only half of the Envoy's.
pub(super) fn plain(table: &EdgeTable, port: u16) -> Resource {
    let half = u64::from(table.settings.fleet.fleet_connections().unwrap_or(u32::MAX) / 2);
    let limit = ConnectionLimit {
        stat_prefix: "berth_edge".into(),
        max_connections: Some(UInt64Value { value: half }),
        ..Default::default()
    };
    let filters = vec![
        network_filter("envoy.filters.network.connection_limit", canonical::pack(&limit)),
        network_filter(HTTP_MANAGER, http::connection_manager(port)),
    ];
    let listener = with_filters(shared_name(format_args!("tcp/{port}")), "berth_edge_http", filters);
    bound(table, ListenerPort::tcp(port), listener)
}

/// Only a `tcp_proxy` can put a secret of its choice in a PROXY header, so plain HTTP passes through one.
pub(super) fn inner() -> Resource {
    let proxy = tcp_proxy(nowhere(), &format!("%FILTER_STATE({}:PLAIN)%", http::SECRET));
    let filters = vec![network_filter(TCP_PROXY, canonical::pack(&proxy))];
    let mut listener = Listener {
        listener_specifier: Some(ListenerSpecifier::InternalListener(InternalListenerConfig {})),
        ..with_filters(clusters::inner_name(), "berth_edge_inner", filters)
    };
    client::listener(
        &Socket { proxy_protocol: Some(ProxyProtocol::Required), ..Socket::default() },
        &mut listener,
    );
    resource(&listener)
}

/// The listener of a port that is one Gateway's, and for UDP its cluster.
pub(super) fn whole(
    table: &EdgeTable,
    gateway: &ObjectKey,
    entry: &Entry,
    port: ListenerPort,
) -> Vec<Resource> {
    let name = format!("{gateway}/{}/{}", port.transport.as_str().to_ascii_lowercase(), port.number);
    let address = target::address(entry, port.number);
    if port.transport == Transport::Udp {
        let proxy = UdpProxyConfig {
            stat_prefix: "berth_edge".into(),
            route_specifier: stream::udp_route(name.clone()),
            ..Default::default()
        };
        let listener = Listener {
            name: name.clone(),
            stat_prefix: "berth_edge_udp".into(),
            listener_filters: vec![listener_filter(
                "envoy.filters.udp_listener.udp_proxy",
                canonical::pack(&proxy),
            )],
            udp_listener_config: Some(Default::default()),
            ..Default::default()
        };
        return vec![clusters::udp(name, address, udp_sessions(table)), bound(table, port, listener)];
    }
    let on_new_connection = vec![filter_state::value(DESTINATION, address.to_string())];
    let filters = vec![
        network_filter(
            "berth.target",
            canonical::pack(&set_state::Config { on_new_connection, ..Default::default() }),
        ),
        network_filter(
            TCP_PROXY,
            canonical::pack(&tcp_proxy(target::cluster_of(gateway, entry), entry.secret.reveal())),
        ),
    ];
    vec![bound(table, port, with_filters(name, "berth_edge_tcp", filters))]
}

/// Each takes a descriptor, and all the ports of the range together may take half of those that connections leave.
fn udp_sessions(table: &EdgeTable) -> u32 {
    let ports = table.settings.range.as_ref().map_or(1, |range| range.len() as u32);
    (table.settings.fleet.limits.descriptors_per_envoy / 6 / ports)
        .clamp(1, table.settings.connections_per_namespace)
}
