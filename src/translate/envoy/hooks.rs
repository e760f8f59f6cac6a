//! The places where BackendTrafficPolicy and SecurityPolicy add to what the other encoders make.

use envoy_types::pb::envoy::{
    config::{cluster::v3::Cluster, route::v3 as pb},
    extensions::filters::{
        network::{http_connection_manager::v3::HttpFilter, tcp_proxy::v3::TcpProxy},
        udp::udp_proxy::v3::UdpProxyConfig,
    },
};

use super::scope::Scope;
use crate::translate::model::{Backend, Route, http::Entry, policy::Policies};

/// The order in which a request passes the HTTP filters. A response passes them in reverse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// Sees every response, the other filters' own too.
    Response,
    Cors,
    /// Before any filter that holds a request or reads its body.
    Budget,
    Authentication,
    RateLimit,
    Fault,
    Buffer,
    Router,
}

/// Whatever changes a filter chain drains it, so what depends on a route belongs in `routes` or `cluster`.
pub(super) trait Hooks {
    /// For every connection manager. `used` is what its listeners and their rules have, sorted, without repeats.
    fn http_filters(&self, _: Scope, _used: &[&Policies]) -> Vec<(Stage, HttpFilter)> {
        Vec::new()
    }

    /// For all of Envoy's routes for one match of a rule that has a policy, even one that fails closed.
    fn routes(&self, _: Scope, _: &Entry, _: &mut Vec<pb::Route>) {}

    /// For a backend that has a policy.
    fn cluster(&self, _: Scope, _: &Backend, _: &mut Cluster) {}

    fn tcp_proxy(&self, _: Scope, _: &Route, _: &mut TcpProxy) {}

    fn udp_proxy(&self, _: Scope, _: &Route, _: &mut UdpProxyConfig) {}
}
