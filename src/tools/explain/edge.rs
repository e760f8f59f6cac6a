//! Follows a request through the edge that its Gateway is behind.

use super::{Answer, EdgeHop, Request, arrival::split_port, text::some_of};
use crate::{
    api::envoy_proxy::EdgeProtocol,
    base::key::Transport,
    translate::{model::Hostname, resolve::Resolved},
};

impl Request {
    /// The name by which an edge or a listener is chosen. A bare connection has none.
    pub(super) fn hostname(&self) -> Hostname {
        match (self.over_tls, self.scheme) {
            (true, _) => self.server_name.clone(),
            (false, Some(_)) => Hostname::requested(split_port(&self.authority).0.trim_end_matches('.')),
            (false, None) => Hostname::default(),
        }
    }
}

/// `None` if the Gateway has an address of its own. The answer is the edge's, if it does not pass the request on.
pub(super) fn hop(resolved: &Resolved, request: &Request) -> Option<(EdgeHop, Option<Answer>)> {
    let demand = resolved.edge.as_ref()?;
    let (port, name) = (request.port, request.hostname());
    let shared = demand.edge.settings.ports.get(&port.number).filter(|_| port.transport == Transport::Tcp);
    let owned = || {
        let names = demand.names.get(&port.number)?;
        let nearest = name.lineage().find(|key| names.contains(*key) || demand.closed.contains(*key))?;
        names.get(nearest)
    };
    let unknown = |what: String| {
        format!("the edge has no entry of this Gateway for {what}{}", causes(resolved, request))
    };
    let closed = |because| Err(Answer::Closed { because });
    let matched = match (shared, request.over_tls) {
        (None, _) if demand.whole_ports.contains(&port) => Ok(port.to_string()),
        (None, _) => closed(unknown(port.to_string())),
        (Some(EdgeProtocol::HTTP), true) => {
            closed(format!("the edge speaks plain HTTP on {port}, and the URL asks for TLS"))
        }
        (Some(EdgeProtocol::TLS), false) => {
            closed(format!("the edge expects TLS on {port}, and the URL asks for none"))
        }
        (Some(_), _) if let Some(entry) = owned() => Ok(entry.to_string()),
        (Some(_), _) if name.is_any() => {
            closed(format!("the edge needs a hostname on {port}, and the URL gives none"))
        }
        (Some(EdgeProtocol::TLS), _) => closed(unknown(name.to_string())),
        (Some(EdgeProtocol::HTTP), _) => {
            Err(Answer::Responded { status: 404, because: unknown(name.to_string()) })
        }
    };
    let hop = EdgeHop { class: demand.edge.class.to_string(), port, matched: matched.clone().ok() };
    Some((hop, matched.err()))
}

/// What the port's listeners, and the routes that name the host, are told of what they do not own.
fn causes(resolved: &Resolved, request: &Request) -> String {
    let sets = resolved.set_verdicts.values().flat_map(|set| &set.listeners);
    let listeners = resolved.verdict.listeners.iter().chain(sets).filter(|it| it.port == request.port);
    let of_listeners = listeners.filter_map(|it| {
        let unowned = || it.ownership.as_ref().filter(|it| !it.status).map(|it| it.message.clone());
        Some(format!(
            "listener {}: {}",
            it.name,
            it.refusal.as_ref().map(ToString::to_string).or_else(unowned)?
        ))
    });
    let name = request.hostname();
    let routes =
        resolved.routes.iter().filter(|(_, it)| it.route.model.hostnames.iter().any(|it| it.covers(&name)));
    let of_routes = routes.filter_map(|(route, it)| Some(format!("{route}: {}", it.unowned.as_ref()?)));
    let mut causes: Vec<_> = of_listeners.chain(of_routes).collect();
    causes.sort();
    if causes.is_empty() { String::new() } else { format!(" ({})", some_of(causes.iter())) }
}
