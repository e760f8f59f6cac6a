//! Works out what a Gateway asks of the edge that it is behind, and refuses the listeners that the edge cannot reach.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    Settings,
    fault::{Fault, Reason},
    listener::Family,
    members::Member,
};
use crate::{
    api::{View, envoy_proxy::EdgeProtocol, gateway_service::GatewayService, secret::Secret},
    base::{
        key::{ListenerPort, ObjectKey},
        names,
    },
    translate::{
        index::Reader,
        model::{
            Hostname,
            edge::{EdgeLink, EdgeSecret},
        },
        parameters::{Edge, EdgeSettings, Outcome},
    },
};

/// What the edge should send to a Gateway.
#[derive(Debug, Clone, PartialEq)]
pub struct EdgeDemand {
    pub edge: Edge,
    /// By port.
    pub names: BTreeMap<u16, BTreeSet<Hostname>>,
    pub whole_ports: BTreeSet<ListenerPort>,
    /// The names beneath its wildcards that are another namespace's, which the edge must never send to it.
    pub closed: BTreeSet<Hostname>,
    /// `None` until its Service exists, and from when that is being deleted.
    pub cluster_ip: Option<IpAddr>,
}

/// Refuses the listeners on ports that the edge does not have for their protocol.
pub(super) fn refuse_ports(edge: &EdgeSettings, members: &mut [Member]) {
    for listener in members.iter_mut().flat_map(|member| &mut member.listeners) {
        if let Some(cause) =
            listener.claim.and_then(|family| lacks(edge, family, listener.verdict.port.number))
        {
            listener.refuse(Fault::new(Reason::PortUnavailable, cause).at("port"));
            listener.claim = None;
        }
    }
}

fn lacks(edge: &EdgeSettings, family: Family, port: u16) -> Option<String> {
    let (protocol, listeners) = match (family, &edge.range) {
        (Family::Http, _) => (EdgeProtocol::HTTP, "HTTP"),
        (Family::Tls, _) => (EdgeProtocol::TLS, "HTTPS and TLS"),
        (Family::Tcp | Family::Udp, None) => {
            return Some("the edge has no ports for TCP and UDP listeners".into());
        }
        (Family::Tcp | Family::Udp, Some(range)) => {
            let (min, max) = (range.start(), range.end());
            let cause =
                format!("{port} is not among the edge's ports for TCP and UDP listeners: {min} to {max}");
            return (!range.contains(&port)).then_some(cause);
        }
    };
    if edge.ports.get(&port) == Some(&protocol) {
        return None;
    }
    let ports = edge.ports.iter().filter(|(_, each)| **each == protocol);
    let ports: Vec<_> = ports.map(|(port, _)| port.to_string()).collect();
    Some(match &ports[..] {
        [] => format!("the edge has no ports for {listeners} listeners"),
        _ => format!("{port} is not among the edge's ports for {listeners} listeners: {}", ports.join(", ")),
    })
}

/// `members` know what they own.
pub(super) fn demand(
    reader: &Reader,
    settings: &Settings,
    (gateway, class): (&ObjectKey, &str),
    edge: &Edge,
    members: &[Member],
) -> EdgeDemand {
    let service = service_of(reader, settings, gateway, class).filter(|service| !service.meta.deleting);
    let mut demand = EdgeDemand {
        edge: edge.clone(),
        names: BTreeMap::new(),
        whole_ports: BTreeSet::new(),
        closed: BTreeSet::new(),
        cluster_ip: service.and_then(|service| service.addresses.first()?.parse().ok()),
    };
    for listener in members.iter().flat_map(|member| &member.listeners) {
        let port = listener.verdict.port;
        match listener.claim {
            Some(Family::Tcp | Family::Udp) => {
                demand
                    .whole_ports
                    .extend(listener.verdict.ownership.iter().filter(|it| it.status).map(|_| port));
            }
            Some(Family::Http | Family::Tls) => {
                demand
                    .names
                    .entry(port.number)
                    .or_default()
                    .extend(listener.owned.only.iter().flatten().cloned());
                demand.closed.extend(listener.owned.closed.iter().cloned());
            }
            None => {}
        }
    }
    // Such a name is a guest's, and the other listeners of the Gateway refuse it themselves.
    demand.closed.retain(|closed| !demand.names.values().any(|names| names.contains(closed)));
    demand
}

/// The Service through which an edge reaches the Gateway, in Berth's namespace or in the Gateway's own.
fn service_of<'a>(
    reader: &Reader<'a>,
    settings: &Settings,
    gateway: &ObjectKey,
    class: &str,
) -> Option<View<'a, GatewayService>> {
    [&settings.namespace, &gateway.namespace].into_iter().find_map(|namespace| {
        let key = ObjectKey::new(namespace.clone(), names::edge_service_name(gateway, class));
        let service = reader.get::<GatewayService>(&key)?;
        let is_genuine = service.is_genuine(&key, &settings.controller_name, &settings.namespace);
        (is_genuine && service.is_cluster_ip).then_some(service)
    })
}

/// What the Gateway's listeners need to know of the edge. They have no secret while the edge cannot be found.
pub(super) fn link(
    reader: &Reader,
    settings: &Settings,
    gateway: &ObjectKey,
    parameters: &Outcome,
) -> Option<EdgeLink> {
    let Some(edge) = &parameters.edge else {
        let is_missing = settings.local.is_none() && parameters.in_force.as_ref()?.is_behind_edge();
        return is_missing.then(EdgeLink::default);
    };
    let name = names::fleet_object_name(&settings.controller_name, &edge.fleet());
    let secret = reader.get::<Secret>(&ObjectKey::new(settings.namespace.clone(), name));
    let key = secret.and_then(|secret| secret.spec.data.get(names::EDGE_KEY));
    Some(EdgeLink {
        secret: key.map(|key| EdgeSecret::derive(key, gateway)),
        https_lifetime: edge.settings.https_lifetime(),
    })
}
