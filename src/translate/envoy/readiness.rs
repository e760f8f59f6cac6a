//! Builds the listener that answers an Envoy's readiness probe.
//!
//! The admin interface's `/ready` turns true after a rejection, with nothing configured. This listener exists
//! only once xDS has delivered it, and answers 503 from when the Envoy is told to fail its health checks.

use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{Address, Node, SocketAddress, address, socket_address::PortSpecifier},
            listener::v3::{Filter, FilterChain, Listener, filter},
            route::v3::{HeaderMatcher, RouteConfiguration, header_matcher::HeaderMatchSpecifier},
        },
        extensions::filters::{
            http::{health_check::v3::HealthCheck, router::v3::Router},
            network::http_connection_manager::v3::{
                HttpConnectionManager, HttpFilter, http_connection_manager::RouteSpecifier, http_filter,
            },
        },
        r#type::matcher::v3::{StringMatcher, string_matcher::MatchPattern},
    },
    google::protobuf::{BoolValue, value::Kind},
};
use prost::Message;

use super::{
    bootstrap::{DUAL_STACK_KEY, LOCAL_KEY, READY_PATH, READY_PORT},
    canonical::pack,
    resource::{Resource, ResourceKind},
};

/// It has no slash, so it is no Gateway's.
pub(crate) const NAME: &str = "berth_ready";

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Options {
    pub host_network: bool,
    dual_stack: bool,
    /// On the user's own machine nothing probes it, so it takes no port that another Envoy would want.
    local: bool,
}

impl Options {
    /// Takes what the Envoy's bootstrap says of it.
    pub(crate) fn learn_from(&mut self, node: &Node) {
        let says = |key: &str| {
            let value = node.metadata.as_ref().and_then(|metadata| metadata.fields.get(key)?.kind.as_ref());
            value == Some(&Kind::BoolValue(true))
        };
        (self.dual_stack, self.local) = (says(DUAL_STACK_KEY), says(LOCAL_KEY));
    }
}

pub(crate) fn listener(options: Options) -> Resource {
    let path =
        StringMatcher { match_pattern: Some(MatchPattern::Exact(READY_PATH.into())), ..Default::default() };
    let health_check = HealthCheck {
        pass_through_mode: Some(BoolValue { value: false }),
        headers: vec![HeaderMatcher {
            name: ":path".into(),
            header_match_specifier: Some(HeaderMatchSpecifier::StringMatch(path)),
            ..Default::default()
        }],
        ..Default::default()
    };
    let http_filter = |name: &str, config| HttpFilter {
        name: format!("envoy.filters.http.{name}"),
        config_type: Some(http_filter::ConfigType::TypedConfig(config)),
        ..Default::default()
    };
    let manager = HttpConnectionManager {
        stat_prefix: NAME.into(),
        route_specifier: Some(RouteSpecifier::RouteConfig(RouteConfiguration::default())),
        http_filters: vec![
            http_filter("health_check", pack(&health_check)),
            http_filter("router", pack(&Router::default())),
        ],
        ..Default::default()
    };
    let (host, port) = match options {
        Options { local: true, .. } => ("127.0.0.1", 0),
        Options { dual_stack: true, .. } => ("::", READY_PORT),
        _ => ("0.0.0.0", READY_PORT),
    };
    let socket = SocketAddress {
        address: host.into(),
        ipv4_compat: options.dual_stack,
        port_specifier: Some(PortSpecifier::PortValue(port.into())),
        ..Default::default()
    };
    let filter = Filter {
        name: "envoy.filters.network.http_connection_manager".into(),
        config_type: Some(filter::ConfigType::TypedConfig(pack(&manager))),
    };
    let listener = Listener {
        name: NAME.into(),
        stat_prefix: NAME.into(),
        address: Some(Address { address: Some(address::Address::SocketAddress(socket)) }),
        filter_chains: vec![FilterChain { filters: vec![filter], ..Default::default() }],
        enable_reuse_port: Some(BoolValue { value: !options.host_network }),
        // A busy Envoy that failed its probe would only pass its load to the others.
        bypass_overload_manager: true,
        ..Default::default()
    };
    Resource::new(ResourceKind::Listener, NAME, listener.encode_to_vec())
}
