//! Estimates from a Gateway's model how much its connections and request bodies can make an Envoy hold.

use crate::{
    base::key::{ListenerPort, ObjectKey, PortMap, Transport},
    translate::{
        envoy::{
            cluster::{DEFAULT_WINDOW, with_allowed_buffers},
            mirror::HTTP2_BODY,
            proto::CONNECTION_BUFFER,
            retry::KEPT_BODY,
            scope::Scope,
            stream,
        },
        model::{
            self, Backend, BackendProtocol, Listener, Protocol, Route, http::Filters, http::Rule,
            policy::Http2,
        },
    },
};

/// What a connection and its backend's take beside their buffers.
const CONNECTION: u64 = 48 << 10;
const DEFAULT_HEADER_KIB: u32 = 60;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Costs {
    pub(super) ports: Vec<Port>,
    /// The filter chains with a route that reads large bodies whole. Envoy counts those for each chain.
    pub(super) body_chains: u64,
    pub(super) largest_body: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Port {
    /// The key of Envoy's runtime that limits its connections, or its UDP sessions.
    pub runtime_key: String,
    /// Its key holds no limit, but whether the port is full.
    pub is_quic: bool,
    pub stat_prefix: String,
    /// For one connection, or one HTTP/2 stream, that is stalled with its buffers full.
    pub bytes: u64,
    /// The class's limit. That of a TCP port is in its filter chains.
    pub most: u64,
}

impl Costs {
    pub fn of(gateway: &ObjectKey, model: &model::Gateway, ports: &PortMap) -> Self {
        let scope = Scope::new(gateway, &model.options);
        let mut costs = Self::default();
        for (port, listeners) in model.ports.iter().filter(|(port, _)| ports.contains_key(port)) {
            costs.ports.push(Port::of(scope, *port, listeners));
            let bodies: Vec<u32> = listeners.iter().filter_map(largest_body).collect();
            let is_one_chain = listeners.iter().any(|listener| listener.protocol == Protocol::Http);
            costs.body_chains += if is_one_chain { bodies.len().min(1) } else { bodies.len() } as u64;
            costs.largest_body = bodies.into_iter().fold(costs.largest_body, u32::max);
        }
        costs
    }
}

impl Port {
    fn of(scope: Scope, port: ListenerPort, listeners: &[Listener]) -> Self {
        let is_quic = port.transport == Transport::Udp && listeners[0].protocol.has_http3();
        let (runtime_key, most) = match port.transport {
            Transport::Udp if is_quic => (crate::translate::envoy::http3::runtime_key(scope, port), u64::MAX),
            Transport::Tcp => (
                format!("envoy.resource_limits.listener.{}.connection_limit", scope.listener(port)),
                u64::MAX,
            ),
            Transport::Udp => {
                let cluster = scope.cluster(Some(&stream::udp_pool(port, &listeners[0])));
                (
                    format!("circuit_breakers.{cluster}.default.max_connections"),
                    scope.options.max_connections.into(),
                )
            }
        };
        let bytes = |listener: &Listener| {
            let upstream = listener.routes.iter().map(|route| upstream(scope, route)).max();
            CONNECTION + downstream(listener) + upstream.unwrap_or(0).max(CONNECTION_BUFFER.into())
        };
        let bytes = listeners.iter().map(bytes).max().unwrap_or(CONNECTION);
        Self { runtime_key, is_quic, stat_prefix: scope.stats(port), bytes, most }
    }
}

fn largest_body(listener: &Listener) -> Option<u32> {
    let entries = listener.routes.iter().flat_map(|route| route.entries());
    entries.filter_map(|entry| entry.rule.large_body()).max()
}

fn buffered(buffer: Option<u32>, http2: Http2) -> u64 {
    let window = http2.stream_window.filter(|window| *window > DEFAULT_WINDOW);
    buffer.unwrap_or(CONNECTION_BUFFER).max(window.unwrap_or(0)).into()
}

/// A request that may be retried keeps its body in place of the buffer.
fn downstream(listener: &Listener) -> u64 {
    let http = listener.client.as_ref().map(|client| &client.http);
    let http2 = http.map(|http| http.http2).unwrap_or_default();
    let headers = http.and_then(|http| http.headers.max_kib).unwrap_or(0).saturating_sub(DEFAULT_HEADER_KIB);
    let retries = |rule: &Rule| {
        rule.retry.is_some() || rule.policies.traffic.as_ref().is_some_and(|it| it.retry.is_some())
    };
    let mut entries = listener.routes.iter().flat_map(|route| route.entries());
    let kept = if entries.any(|entry| retries(&entry.rule)) { KEPT_BODY } else { 0 };
    buffered(listener.socket.buffer, http2).max(kept.into()) + (u64::from(headers) << 10)
}

/// A request goes to one destination, and to each mirror on a connection of its own. A bounded mirror is paid for by its route.
fn upstream(scope: Scope, route: &Route) -> u64 {
    let buffer = |backend: &Backend| {
        let backend = with_allowed_buffers(scope, backend);
        let upstream = backend.traffic.as_ref().map(|traffic| &traffic.upstream);
        buffered(upstream.and_then(|it| it.buffer), upstream.and_then(|it| it.http2).unwrap_or_default())
    };
    let largest = route.backends.iter().map(|backend| buffer(backend)).max().unwrap_or(0);
    let mirrors = route.entries().iter().map(|entry| {
        let own = entry.rule.destinations.iter().filter_map(|destination| destination.filters.as_deref());
        let count =
            |filters: &Filters| filters.mirrors.iter().filter(|it| !it.backend.is_bounded_mirror()).count();
        count(&entry.rule.filters) + own.map(count).max().unwrap_or(0)
    });
    let reads_whole = route.backends.iter().any(|it| it.is_mirror() && it.protocol == BackendProtocol::Http2);
    let copy = if reads_whole { largest.max(HTTP2_BODY.into()) } else { largest };
    largest + mirrors.max().unwrap_or(0) as u64 * (CONNECTION + copy)
}
