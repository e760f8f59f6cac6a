//! Applies a ClientTrafficPolicy's model to a listener, its filter chains and their clusters.

mod http;
mod http1;
mod tls;

use envoy_types::pb::envoy::{
    config::listener::v3 as pb,
    extensions::filters::{
        listener::proxy_protocol::v3 as proxy_protocol,
        network::{connection_limit::v3::ConnectionLimit, tcp_proxy::v3::TcpProxy},
    },
};
pub(crate) use http::connection_manager;
pub(super) use http1::{cluster, relaying, towards_clients};
pub(super) use tls::{handshake, validation};

use super::{
    canonical,
    proto::{self, listener_filter},
    values,
};
use crate::translate::model::{
    Listener,
    client::{Client, ProxyProtocol, Socket},
};

pub(super) fn listener(socket: &Socket, listener: &mut pb::Listener) {
    if let Some(mode) = socket.proxy_protocol {
        let allow_requests_without_proxy_protocol = mode == ProxyProtocol::Optional;
        let filter =
            proxy_protocol::ProxyProtocol { allow_requests_without_proxy_protocol, ..Default::default() };
        listener.listener_filters.insert(0, listener_filter(proto::PROXY_PROTOCOL, canonical::pack(&filter)));
    }
    listener.tcp_keepalive = socket.keepalive.as_ref().map(values::keepalive);
    listener.listener_filters_timeout = socket.inspection_timeout.map(proto::duration);
    listener.per_connection_buffer_limit_bytes =
        proto::count(socket.buffer.unwrap_or(proto::CONNECTION_BUFFER));
}

/// Where a policy lets each connection hold more memory than by default, the class's limit shrinks to match.
pub(super) fn connection_limit(listener: &Listener, limit: &mut ConnectionLimit) {
    let none = Client::default();
    let client = listener.client.as_ref().map_or(&none, |client| &client.value);
    if let Some(most) = &mut limit.max_connections {
        let affordable =
            most.value * footprint(&Socket::default(), &none) / footprint(&listener.socket, client);
        most.value =
            affordable.min(client.connections.limit.map_or(u64::MAX, u64::from)).clamp(1, most.value.max(1));
    }
    limit.delay = client.connections.close_delay.map(proto::duration);
}

/// The most that one connection can make Envoy buffer, in KiB.
fn footprint(socket: &Socket, client: &Client) -> u64 {
    let http2 = values::http2(&client.http.http2);
    let [streams, window] = [http2.max_concurrent_streams, http2.initial_stream_window_size]
        .map(|count| count.map_or(0, |count| u64::from(count.value)));
    let headers = u64::from(client.http.headers.max_kib.unwrap_or(60));
    u64::from(socket.buffer.unwrap_or(proto::CONNECTION_BUFFER) >> 10) + streams * ((window >> 10) + headers)
}

pub(super) fn tcp_proxy(client: &Client, proxy: &mut TcpProxy) {
    proxy.idle_timeout = client.connections.idle_timeout.map(proto::duration);
    proxy.max_downstream_connection_duration = client.connections.max_age.map(proto::duration);
}
