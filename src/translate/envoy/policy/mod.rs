//! The places where BackendTrafficPolicy and SecurityPolicy add to what the other encoders make.

pub(super) mod values;

use std::collections::BTreeMap;

use envoy_types::pb::envoy::{
    config::{cluster::v3::Cluster, route::v3 as pb},
    extensions::filters::{
        network::{http_connection_manager::v3::HttpFilter, tcp_proxy::v3::TcpProxy},
        udp::udp_proxy::v3::UdpProxyConfig,
    },
};

use super::{scope::Scope, security, traffic};
use crate::translate::model::{Backend, Listener, Route, http::Entry, policy::Policies};

/// In the order in which they are called.
pub(super) const HOOKS: [&dyn Hooks; 2] = [&traffic::Encoder, &security::Encoder];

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

/// The combinations of policies on some listeners and their routes, sorted, without repeats.
pub(super) fn used(listeners: &[Listener]) -> Vec<&Policies> {
    let mut used = BTreeMap::new();
    for listener in listeners {
        let routes = listener.routes.iter().flat_map(|route| {
            route.entries().iter().map(|entry| &entry.rule.policies).chain([&route.policies])
        });
        let all = routes.chain([&listener.policies]).filter(|policies| !policies.is_empty());
        used.extend(all.map(|policies| (policies.names(), policies)));
    }
    used.into_values().collect()
}
