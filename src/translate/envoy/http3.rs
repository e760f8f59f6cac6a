//! What HTTP/3 changes in a listener and in its connection managers. The UDP listener shares the route tables of the
//! TCP one, so a request is treated alike over both.

use std::time::Duration;

use envoy_types::pb::{
    envoy::{
        config::{
            common::mutation_rules::v3::{HeaderMutation as Edit, header_mutation::Action},
            core::v3::{
                HeaderValue, HeaderValueOption, Http2ProtocolOptions, QuicProtocolOptions,
                RuntimeFeatureFlag, header_value_option::HeaderAppendAction, transport_socket,
            },
            listener::v3::{self as pb, Filter, FilterChain, UdpListenerConfig, filter},
        },
        extensions::{
            filters::{
                http::header_mutation::v3::{HeaderMutation, Mutations},
                network::{
                    connection_limit::v3::ConnectionLimit,
                    http_connection_manager::v3::{
                        HttpConnectionManager, http_connection_manager::CodecType,
                    },
                },
            },
            transport_sockets::{quic::v3::QuicDownstreamTransport, tls::v3::DownstreamTlsContext},
        },
    },
    google::protobuf::{UInt32Value, UInt64Value},
};
use prost::Message;

use super::{canonical, proto, scope::Scope, values};
use crate::{
    base::key::{ListenerPort, Transport},
    translate::model::Listener,
};

/// The largest that QUIC takes.
const CONNECTION_WINDOW: u32 = 24 << 20;

/// While it is true, the port takes no new connections. Envoy's limit on a listener's connections ignores QUIC.
pub(super) fn runtime_key(scope: Scope, port: ListenerPort) -> String {
    format!("berth.full.{}", scope.listener(port))
}

/// For every manager. `port` is the Service's, which is the one that clients know.
pub(super) fn connection_manager(
    port: ListenerPort,
    listeners: &[Listener],
    manager: &mut HttpConnectionManager,
) {
    if !listeners.iter().any(|listener| listener.protocol.has_http3()) {
        return;
    }
    if port.transport == Transport::Udp {
        manager.set_codec_type(CodecType::Http3);
    }
    let value = format!("h3=\":{}\"; ma=86400", port.number);
    let header = HeaderValueOption {
        header: Some(HeaderValue { key: "alt-svc".into(), value, ..Default::default() }),
        append_action: HeaderAppendAction::OverwriteIfExistsOrAdd.into(),
        ..Default::default()
    };
    let response_mutations = vec![Edit { action: Some(Action::Append(header)) }];
    let mutations = Some(Mutations { response_mutations, ..Default::default() });
    let config = canonical::pack(&HeaderMutation { mutations, ..Default::default() });
    manager.http_filters.insert(0, proto::http_filter("berth.alt_svc", config));
}

/// Turns a listener with the chains of HTTPS into one for QUIC. Of what holds for the whole port, it takes the least.
pub(super) fn listener(
    scope: Scope,
    port: ListenerPort,
    listeners: &[Listener],
    listener: &mut pb::Listener,
) {
    let clients = || listeners.iter().filter_map(|listener| listener.client.as_ref());
    let least = |field: fn(&Http2ProtocolOptions) -> Option<UInt32Value>| {
        clients().filter_map(|client| Some(field(&values::http2(&client.http.http2))?.value)).min()
    };
    let window = least(|it| it.initial_connection_window_size).map(|bytes| bytes.min(CONNECTION_WINDOW));
    let handshake = clients().filter_map(|client| client.tls.handshake_timeout).min();
    let options = pb::QuicProtocolOptions {
        quic_protocol_options: Some(QuicProtocolOptions {
            max_concurrent_streams: least(|it| it.max_concurrent_streams).and_then(proto::count),
            initial_stream_window_size: least(|it| it.initial_stream_window_size).and_then(proto::count),
            initial_connection_window_size: window.and_then(proto::count),
            ..Default::default()
        }),
        crypto_handshake_timeout: Some(proto::duration(handshake.unwrap_or(Duration::from_secs(15)))),
        ..Default::default()
    };
    listener.udp_listener_config =
        Some(UdpListenerConfig { quic_options: Some(options), ..Default::default() });
    listener.per_connection_buffer_limit_bytes =
        proto::count(listeners[0].socket.buffer.unwrap_or(proto::CONNECTION_BUFFER));
    for chain in &mut listener.filter_chains {
        chain.filters.insert(0, budget(scope, port));
        over_quic(chain);
    }
}

/// It counts only while it is on, and its least limit is one.
fn budget(scope: Scope, port: ListenerPort) -> Filter {
    let limit = ConnectionLimit {
        stat_prefix: format!("{}/budget", scope.stats(port)),
        max_connections: Some(UInt64Value { value: 1 }),
        runtime_enabled: Some(RuntimeFeatureFlag {
            default_value: proto::flag(false),
            runtime_key: runtime_key(scope, port),
        }),
        ..Default::default()
    };
    Filter {
        name: "berth.budget".into(),
        config_type: Some(filter::ConfigType::TypedConfig(canonical::pack(&limit))),
    }
}

fn over_quic(chain: &mut FilterChain) {
    chain.transport_socket_connect_timeout = None;
    let Some(socket) = &mut chain.transport_socket else { return };
    let Some(transport_socket::ConfigType::TypedConfig(config)) = &mut socket.config_type else { return };
    let mut context = DownstreamTlsContext::decode(&config.value[..]).unwrap_or_default();
    context.common_tls_context.get_or_insert_default().alpn_protocols = vec!["h3".into()];
    socket.name = "envoy.transport_sockets.quic".into();
    // Whoever sees early data can replay it.
    let enable_early_data = proto::flag(false);
    *config = canonical::pack(&QuicDownstreamTransport {
        downstream_tls_context: Some(context),
        enable_early_data,
        enable_resumption: None,
    });
}
