//! Gives each listener of a Gateway the ClientTrafficPolicy that holds for it, as far as its port allows.
//!
//! Envoy learns which plain HTTP listener a connection is for only from each request, so those of one port
//! share a whole policy. TLS listeners are told apart by the handshake, and share only their [`Socket`]. Only
//! the object that comes first on a port decides for it, so a ListenerSet cannot change another's listeners.

use std::collections::{BTreeMap, BTreeSet};

use super::guards::close_unvalidated;
use crate::{
    base::key::{ListenerPort, Transport},
    translate::{
        model::{
            Protocol,
            client::{Client, Socket},
        },
        resolve::{
            fault::{Fault, Reason},
            listener::{Family, Listener},
            members::Member,
            policy_engine::{Engine, Line, Link},
        },
    },
};

/// One of a port's listeners.
struct PortListener<'l, 'a> {
    member: usize,
    listener: &'l mut Listener,
    link: Option<&'l Link<'a, Client>>,
    /// Its policy is not simply the Gateway's.
    own: bool,
}

pub(crate) fn apply(engine: &mut Engine, members: &mut [Member], host_network: bool) {
    let (gateway, lines) = engine.listeners::<Client>(members);
    if lines.iter().flatten().any(|line| line.links().next().is_some()) {
        share_ports(engine, members, &gateway, &lines, host_network);
    }
    close_unvalidated(engine, members, &lines);
}

fn share_ports<'a>(
    engine: &mut Engine<'_, 'a>,
    members: &mut [Member],
    gateway: &Line<'a, Client>,
    lines: &[Vec<Line<'a, Client>>],
    host_network: bool,
) {
    let namespace = members[0].reference.key.namespace.clone();
    let gateway = gateway.links().next().map(Link::policy);
    let mut ports: BTreeMap<ListenerPort, Vec<PortListener>> = BTreeMap::new();
    for (member, (each, lines)) in members.iter_mut().zip(lines).enumerate() {
        for (listener, line) in each.listeners.iter_mut().zip(lines) {
            if listener.claim.is_some() && listener.verdict.port.transport == Transport::Tcp {
                let link = line.links().next();
                let own = link.map(Link::policy) != gateway;
                ports.entry(listener.verdict.port).or_default().push(PortListener {
                    member,
                    listener,
                    link,
                    own,
                });
            }
        }
    }
    let policies = |port_listeners: &[PortListener]| -> Vec<_> {
        port_listeners.iter().filter_map(|port_listener| Some(port_listener.link?.policy().clone())).collect()
    };
    let (mut asked, mut given) = (BTreeSet::new(), BTreeSet::new());
    for (port, mut port_listeners) in ports {
        asked.extend(policies(&port_listeners));
        if port_listeners[0].listener.claim == Some(Family::Http) {
            share_policy(engine, port, &mut port_listeners);
        }
        given.extend(policies(&port_listeners));
        let socket = share_socket(engine, port, &port_listeners, host_network);
        check_default_host(engine, port, &port_listeners);
        for port_listener in port_listeners {
            port_listener.listener.socket = socket;
            if let Some(link) = port_listener.link {
                give(engine, port_listener.listener, link, link.policy().key.namespace == namespace);
            }
        }
    }
    engine.settle(|policy| given.contains(policy) || !asked.contains(policy));
}

fn deciders<'s, 'l, 'a>(
    port_listeners: &'s [PortListener<'l, 'a>],
) -> impl DoubleEndedIterator<Item = &'s PortListener<'l, 'a>> {
    port_listeners.iter().filter(|port_listener| port_listener.member == port_listeners[0].member)
}

fn share_policy<'a>(
    engine: &mut Engine<'_, 'a>,
    port: ListenerPort,
    port_listeners: &mut [PortListener<'_, 'a>],
) {
    let decider = deciders(port_listeners)
        .rev()
        .max_by_key(|port_listener| (port_listener.own, port_listener.link.map(Link::seniority)))
        .unwrap_or(&port_listeners[0]);
    let (shared, name) = (decider.link, decider.listener.verdict.name.clone());
    let own = deciders(port_listeners).count();
    if decider.member > 0
        && decider.own
        && own < port_listeners.len()
        && shared.is_some_and(|link| link.applied().is_err())
    {
        // A ListenerSet's invalid policy closes its own listeners, and the next object decides for the rest.
        let (closed, rest) = port_listeners.split_at_mut(own);
        closed.iter_mut().for_each(|port_listener| port_listener.link = shared);
        return share_policy(engine, port, rest);
    }
    for port_listener in port_listeners {
        if let Some(link) = port_listener
            .link
            .filter(|link| port_listener.own && Some(link.policy()) != shared.map(Link::policy))
        {
            let cause =
                format!("the HTTP listeners on port {port} share one policy, which listener {name} decides");
            engine.refuse(link, Fault::new(Reason::Conflicted, cause));
        }
        port_listener.link = shared;
    }
}

/// That of the first listener that asks for anything.
fn share_socket<'a>(
    engine: &mut Engine<'_, 'a>,
    port: ListenerPort,
    port_listeners: &[PortListener<'_, 'a>],
    host_network: bool,
) -> Socket {
    let asked = |port_listener: &PortListener| {
        Some(port_listener.link?.applied().ok()?.socket).filter(|socket| *socket != Socket::default())
    };
    let mut socket = deciders(port_listeners).find_map(asked).unwrap_or_default();
    for port_listener in port_listeners {
        let Some((link, own)) = port_listener.link.zip(asked(port_listener)) else { continue };
        if own != socket {
            let cause = format!(
                "proxyProtocol, tcpKeepalive, bufferLimit and connectionInspectionTimeout hold for all of port {port}, \
                and an earlier listener decides them"
            );
            engine.refuse(link, Fault::new(Reason::Conflicted, cause));
        } else if host_network && own.keepalive.is_some() {
            let fault =
                Fault::new(Reason::Invalid, "has no effect with host networking").at("spec.tcpKeepalive");
            engine.refuse(link, fault);
        }
    }
    // Envoy rejects any change of a socket's options unless it can bind a second one, as SO_REUSEPORT allows.
    socket.keepalive.take_if(|_| host_network);
    socket
}

fn check_default_host<'a>(
    engine: &mut Engine<'_, 'a>,
    port: ListenerPort,
    port_listeners: &[PortListener<'_, 'a>],
) {
    let is_named = |port_listener: &PortListener| port_listener.listener.hostname.is_precise();
    for port_listener in port_listeners {
        let named = match port_listener.listener.protocol {
            Protocol::Http => port_listeners.iter().any(is_named),
            Protocol::Https(_) => is_named(port_listener),
            _ => continue,
        };
        let asks = |link: &&Link<Client>| link.applied().is_ok_and(|client| client.http.http1.defaults_host);
        if let Some(link) = port_listener.link.filter(asks).filter(|_| !named) {
            let cause = format!("the listener on port {port} has no hostname without a wildcard");
            engine.refuse(link, Fault::new(Reason::Invalid, cause).at("spec.http1.http10.useDefaultHost"));
        }
    }
}

/// Without its policy a listener might admit clients, or believe headers, that it must not, so it is closed.
fn give<'a>(
    engine: &mut Engine<'_, 'a>,
    listener: &mut Listener,
    link: &Link<'a, Client>,
    is_gateways: bool,
) {
    let Ok(client) = link.applied() else {
        return listener.refuse(Fault::new(Reason::Invalid, format!("{} is not valid", link.policy())));
    };
    if let (Protocol::Https(tls) | Protocol::TlsTerminate(tls), Some(validation)) =
        (&mut listener.protocol, &client.tls.validation)
    {
        if tls.clients.is_some() && !is_gateways && tls.clients != client.tls.validation {
            let cause = format!(
                "{} cannot replace the Gateway's spec.tls.frontend from another namespace",
                link.policy()
            );
            engine.refuse(link, Fault::new(Reason::Conflicted, &cause));
            return listener.refuse(Fault::new(Reason::Invalid, cause));
        }
        tls.clients = Some(validation.clone());
    }
    listener.client = Some(client.clone());
}
