//! Builds what routes plain HTTP at an edge. It changes as little of a request as Envoy can, and leaves every
//! decision but the host's to the Gateway.

use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{Http1ProtocolOptions, HttpProtocolOptions},
            route::v3::{
                Route, RouteAction, RouteConfiguration, RouteMatch, VirtualHost, route::Action,
                route_action::ClusterSpecifier, route_match::PathSpecifier,
            },
        },
        extensions::filters::{
            common::set_filter_state::v3::{FilterStateValue, filter_state_value::SharedWithUpstream},
            http::{router::v3::Router, set_filter_state::v3 as set_state},
            network::http_connection_manager::v3::{
                HttpConnectionManager, Rds,
                http_connection_manager::{
                    ForwardClientCertDetails, RouteSpecifier, ServerHeaderTransformation, UpgradeConfig,
                },
            },
        },
    },
    google::protobuf::Any,
};

use super::{
    clusters,
    target::{Parts, shared_name},
};
use crate::translate::{
    envoy::{
        canonical, client, codec,
        filter_state::{self, DESTINATION, TCP_PROXY_CLUSTER},
        proto::{self, http_filter},
        resource::{Resource, ResourceKind},
        virtual_hosts::VIRTUAL_HOSTS,
    },
    model::{Hostname, client::Relay},
};

/// The filter state in which a request's target has its secret.
pub(super) const SECRET: &str = "berth.edge_secret";

const RELAY: Relay = Relay { trailers: true, header_case: true };
const HEADERS_KIB: u32 = 128;
const HEADERS: u32 = 1000;

fn routes_name(port: u16) -> String {
    shared_name(format_args!("http/{port}"))
}

pub(super) fn http1() -> Http1ProtocolOptions {
    client::relaying(RELAY)
}

pub(super) fn towards_gateways() -> HttpProtocolOptions {
    HttpProtocolOptions {
        // Such a connection serves one client's, but Envoy does not close it with that one.
        idle_timeout: proto::seconds(1),
        max_headers_count: proto::count(HEADERS),
        max_response_headers_kb: proto::count(HEADERS_KIB),
        ..Default::default()
    }
}

pub(super) fn connection_manager(port: u16) -> Any {
    let Parts { cluster, address, secret } = Parts::of("xds.route_name");
    // Being hashable keeps the connections to two targets apart.
    let secret = FilterStateValue {
        factory_key: "envoy.hashable_string".into(),
        ..filter_state::value(SECRET, secret)
    };
    let target =
        [filter_state::value(TCP_PROXY_CLUSTER, cluster), filter_state::value(DESTINATION, address), secret]
            .map(|value| FilterStateValue { shared_with_upstream: SharedWithUpstream::Once.into(), ..value });
    let target = set_state::Config { on_request_headers: target.into(), ..Default::default() };
    let router = Router { suppress_envoy_headers: true, ..Default::default() };
    canonical::pack(&HttpConnectionManager {
        stat_prefix: "berth_edge".into(),
        route_specifier: Some(RouteSpecifier::Rds(Rds {
            route_config_name: routes_name(port),
            config_source: proto::from_ads(),
        })),
        http_filters: vec![
            http_filter("berth.target", canonical::pack(&target)),
            http_filter("envoy.filters.http.router", canonical::pack(&router)),
        ],
        upgrade_configs: vec![UpgradeConfig { upgrade_type: codec::WEBSOCKET.into(), ..Default::default() }],
        common_http_protocol_options: Some(HttpProtocolOptions {
            max_headers_count: proto::count(HEADERS),
            ..Default::default()
        }),
        http_protocol_options: Some(client::towards_clients(RELAY)),
        http2_protocol_options: Some(proto::http2()),
        max_request_headers_kb: proto::count(HEADERS_KIB),
        request_headers_timeout: proto::seconds(60),
        stream_idle_timeout: proto::seconds(super::LONGEST_IDLE),
        server_header_transformation: ServerHeaderTransformation::PassThrough.into(),
        forward_client_cert_details: ForwardClientCertDetails::AlwaysForwardOnly.into(),
        generate_request_id: proto::flag(false),
        skip_xff_append: true,
        strip_trailing_host_dot: true,
        proxy_100_continue: true,
        ..Default::default()
    })
}

/// With no target, its hostnames get what an unknown one does.
pub(super) fn virtual_host<'a>(
    hostnames: impl Iterator<Item = &'a Hostname>,
    target: Option<String>,
) -> Vec<u8> {
    let everything =
        RouteMatch { path_specifier: Some(PathSpecifier::Prefix(String::new())), ..Default::default() };
    let forward = RouteAction {
        cluster_specifier: Some(ClusterSpecifier::Cluster(clusters::inner_name())),
        timeout: proto::seconds(0),
        ..Default::default()
    };
    let route = target.map(|name| Route {
        name,
        r#match: Some(everything),
        action: Some(Action::Route(forward)),
        ..Default::default()
    });
    canonical::encode(&VirtualHost {
        name: "edge".into(),
        domains: hostnames.map(ToString::to_string).collect(),
        routes: Vec::from_iter(route),
        ..Default::default()
    })
}

pub(super) fn routes<'a>(port: u16, virtual_hosts: impl Iterator<Item = &'a [u8]>) -> Resource {
    let name = routes_name(port);
    let head =
        RouteConfiguration { name: name.clone(), ignore_port_in_host_matching: true, ..Default::default() };
    let mut bytes = canonical::encode(&head);
    virtual_hosts.for_each(|host| canonical::append(&mut bytes, VIRTUAL_HOSTS, host));
    Resource::new(ResourceKind::Routes, name, bytes)
}
