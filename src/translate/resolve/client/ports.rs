//! Gives each listener of a Gateway the ClientTrafficPolicy that holds for it, as far as its port allows.
//!
//! Envoy learns which plain HTTP listener a connection is for only from each request, so those of one port
//! share a whole policy. TLS listeners are told apart by the handshake, and share only their [`Socket`]. Only
//! the first object of the Gateway's own namespace decides for a port, or else the Gateway's policy does. A guest, which
//! is a ListenerSet of another namespace, never does, even alone on a port: others may join it at any time.

use std::{
    collections::{BTreeMap, BTreeSet},
    ptr,
    sync::Arc,
};

use super::guards::close_unvalidated;
use crate::{
    base::key::{ListenerPort, Transport},
    translate::{
        model::{
            Protocol,
            client::{Client, Fingerprint, Socket},
            policy::Applied,
        },
        parameters::Parameters,
        resolve::{
            fault::{Fault, Reason},
            listener::{Family, Listener},
            members::Member,
            policy::{CLIENT_VALIDATION, claims::Claim},
            policy_engine::{Engine, Line, Link},
        },
    },
};

/// The fields that make a [`Socket`].
const SOCKET: [&str; 5] = [
    "/proxyProtocol",
    "/enableProxyProtocol",
    "/tcpKeepalive",
    "/connection/bufferLimit",
    "/timeout/tcp/connectionInspectionTimeout",
];
const DEFAULT_STREAM_WINDOW: u32 = 64 << 10;
const DEFAULT_HEADER_KIB: u32 = 60;

type Shared<'l, 'a> = Option<&'l Link<'a, Client>>;

/// One of a port's listeners.
struct PortListener<'l, 'a> {
    member: usize,
    listener: &'l mut Listener,
    link: Option<&'l Link<'a, Client>>,
    /// Its policy is not simply the Gateway's.
    own: bool,
    /// It is a guest's, on a port that other namespaces can share.
    is_guest: bool,
}

pub(crate) fn apply(engine: &mut Engine, members: &mut [Member], parameters: &Parameters) {
    let (gateway, lines) = engine.listeners::<Client>(members);
    if lines.iter().flatten().any(|line| line.links().next().is_some()) {
        share_ports(engine, members, &gateway, &lines, parameters.host_network);
    }
    close_unvalidated(engine, members, &lines);
    super::http3::offer(engine, members, &lines, parameters.is_behind_edge());
}

fn share_ports<'a>(
    engine: &mut Engine<'_, 'a>,
    members: &mut [Member],
    gateway: &Line<'a, Client>,
    lines: &[Vec<Line<'a, Client>>],
    host_network: bool,
) {
    let namespace = members[0].reference.key.namespace.clone();
    let gateway = gateway.links().next();
    let mut ports: BTreeMap<ListenerPort, Vec<PortListener>> = BTreeMap::new();
    for (member, (each, lines)) in members.iter_mut().zip(lines).enumerate() {
        for (listener, line) in each.listeners.iter_mut().zip(lines) {
            if listener.claim.is_some() && listener.verdict.port.transport == Transport::Tcp {
                let link = line.links().next();
                let own = link.map(ptr::from_ref) != gateway.map(ptr::from_ref);
                let is_guest =
                    each.reference.key.namespace != namespace && listener.claim != Some(Family::Tcp);
                ports.entry(listener.verdict.port).or_default().push(PortListener {
                    member,
                    listener,
                    link,
                    own,
                    is_guest,
                });
            }
        }
    }
    let policies = |port_listeners: &[PortListener]| -> Vec<_> {
        port_listeners.iter().filter_map(|port_listener| Some(port_listener.link?.policy().clone())).collect()
    };
    let (mut asked, mut given) = (BTreeSet::new(), BTreeSet::new());
    for (port, mut port_listeners) in ports {
        port_listeners.sort_by_key(|port_listener| port_listener.is_guest);
        asked.extend(policies(&port_listeners));
        if port_listeners[0].listener.claim == Some(Family::Http) {
            share_policy(engine, port, gateway, &mut port_listeners);
        }
        given.extend(policies(&port_listeners));
        let mut socket = share_socket(engine, port, gateway, &port_listeners, host_network);
        // A change of these drains the whole port, so a guest has no say.
        let own = port_listeners.iter().filter(|it| !it.is_guest).filter_map(|it| it.link).chain(gateway);
        let wanted: Vec<_> =
            own.filter_map(|link| link.applied().ok()).flat_map(|it| it.tls.fingerprints.clone()).collect();
        socket.fingerprints = [Fingerprint::Ja3, Fingerprint::Ja4].map(|kind| wanted.contains(&kind));
        check_default_host(engine, port, &port_listeners);
        for port_listener in port_listeners {
            port_listener.listener.socket = socket;
            if let Some(link) = port_listener.link {
                give(engine, port_listener.listener, link);
                if port_listener.is_guest && engine.root.is_shared {
                    bound_buffers(engine, port_listener.listener, link, gateway);
                }
            }
        }
    }
    engine.settle(|policy| given.contains(policy) || !asked.contains(policy));
}

fn deciders<'s, 'l, 'a>(
    port_listeners: &'s [PortListener<'l, 'a>],
) -> impl DoubleEndedIterator<Item = &'s PortListener<'l, 'a>> {
    port_listeners.iter().filter(|it| !it.is_guest && it.member == port_listeners[0].member)
}

fn is_in(link: Shared, claim: &Claim) -> bool {
    link.is_some_and(|link| link.includes(claim))
}

fn share_policy<'l, 'a>(
    engine: &mut Engine<'_, 'a>,
    port: ListenerPort,
    gateway: Shared<'l, 'a>,
    port_listeners: &mut [PortListener<'l, 'a>],
) {
    let decider = deciders(port_listeners)
        .rev()
        .max_by_key(|port_listener| (port_listener.own, port_listener.link.map(Link::seniority)));
    let shared = decider.map_or(gateway, |decider| decider.link);
    let name = decider
        .map_or("the Gateway's namespace".into(), |it| format!("listener {}", it.listener.verdict.name));
    let own = deciders(port_listeners).count();
    if decider.is_some_and(|decider| decider.member > 0 && decider.own)
        && own < port_listeners.len()
        && shared.is_some_and(|link| link.applied().is_err())
    {
        // A ListenerSet's invalid policy closes its own listeners, and the next object decides for the rest.
        let (closed, rest) = port_listeners.split_at_mut(own);
        closed.iter_mut().for_each(|port_listener| port_listener.link = shared);
        return share_policy(engine, port, gateway, rest);
    }
    let cause = format!("the HTTP listeners on port {port} share one policy, which {name} decides");
    let fault = Fault::new(Reason::Conflicted, cause);
    for port_listener in port_listeners {
        if let Some(link) = port_listener.link.filter(|_| port_listener.own) {
            let lost = link.claims().filter(|claim| !is_in(shared, claim) && !is_in(gateway, claim));
            engine.refuse_each(lost, &fault);
        }
        port_listener.link = shared;
    }
}

/// That of the first listener that asks for anything. What comes from the Gateway's layers, all listeners have.
fn share_socket<'a>(
    engine: &mut Engine<'_, 'a>,
    port: ListenerPort,
    gateway: Shared<'_, 'a>,
    port_listeners: &[PortListener<'_, 'a>],
    host_network: bool,
) -> Socket {
    let of = |link: Shared| Some(link?.applied().ok()?.socket).filter(|socket| *socket != Socket::default());
    let asks = |claim: &Claim| {
        !(claim.is_layer() && is_in(gateway, claim)) && SOCKET.iter().any(|field| claim.sets(field))
    };
    let asked = |port_listener: &PortListener| of(port_listener.link.filter(|link| link.claims().any(asks)));
    let inherited = || of(deciders(port_listeners).next().map_or(gateway, |first| first.link));
    let mut socket = deciders(port_listeners).find_map(asked).or_else(inherited).unwrap_or_default();
    for port_listener in port_listeners {
        let Some((link, own)) = port_listener.link.zip(asked(port_listener)) else { continue };
        if own != socket {
            let decider =
                if port_listener.is_guest { "the Gateway's namespace" } else { "an earlier listener" };
            let cause = format!(
                "proxyProtocol, tcpKeepalive, bufferLimit and connectionInspectionTimeout hold for all of port {port}, \
                and {decider} decides them"
            );
            let losers =
                link.claims().filter(|claim| asks(claim) && !(port_listener.own && is_in(gateway, claim)));
            engine.refuse_each(losers, &Fault::new(Reason::Conflicted, cause));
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
fn give<'a>(engine: &mut Engine<'_, 'a>, listener: &mut Listener, link: &Link<'a, Client>) {
    let Ok(client) = link.applied() else {
        return listener.refuse(Fault::new(Reason::Invalid, format!("{} is not valid", link.policy())));
    };
    if let (Protocol::Https(tls) | Protocol::TlsTerminate(tls), Some(validation)) =
        (&mut listener.protocol, &client.tls.validation)
        && let Some(author) = link.author(CLIENT_VALIDATION)
    {
        let is_classes = author.policy.is_on_class();
        let is_foreign = !is_classes && author.meta.key.namespace != engine.root.gateway.key.namespace;
        if tls.clients.is_some() && is_foreign && tls.clients != client.tls.validation {
            let cause = format!(
                "{} cannot replace the Gateway's spec.tls.frontend from another namespace",
                author.reference
            );
            engine.refuse_each([&author].into_iter(), &Fault::new(Reason::Conflicted, &cause));
            return listener.refuse(Fault::new(Reason::Invalid, cause));
        }
        if tls.clients.is_none() || !author.policy.defaults {
            tls.clients = Some(validation.clone());
        }
    }
    listener.client = Some(client.clone());
}

/// Every connection of a port counts as the largest that any of its listeners allows, so a guest's larger buffers would
/// leave the others fewer connections.
fn bound_buffers<'a>(
    engine: &mut Engine<'_, 'a>,
    listener: &mut Listener,
    link: &Link<'a, Client>,
    gateway: Shared<'_, 'a>,
) {
    let Some(client) = listener.client.as_mut().filter(|_| !matches!(listener.claim, Some(Family::Http)))
    else {
        return;
    };
    let allowed = gateway.and_then(|link| link.applied().ok()).map(|applied| &applied.http);
    let (window, kib) = allowed.map_or((None, None), |http| (http.http2.stream_window, http.headers.max_kib));
    let mut bound = |field: &str,
                     most: u32,
                     value: fn(&mut Applied<Client>) -> &mut Option<u32>,
                     own: Option<u32>| {
        if own > Some(most) {
            *value(Arc::make_mut(client)) = Some(most);
            let cause = "is above what the Gateway's own policy allows, and would leave the other namespaces on the \
                port fewer connections";
            let author = link.author(&format!("/{}", field.replace('.', "/")));
            engine.refuse_each(author.iter(), &Fault::new(Reason::Conflicted, cause).at(field).at("spec"));
        }
    };
    let Ok(Applied { value: Client { http: own, .. }, .. }) = link.applied().map(Arc::as_ref) else { return };
    bound(
        "http2.initialStreamWindowSize",
        window.unwrap_or(0).max(DEFAULT_STREAM_WINDOW),
        |client| &mut client.value.http.http2.stream_window,
        own.http2.stream_window,
    );
    bound(
        "headers.maxRequestHeaderLimit",
        kib.unwrap_or(0).max(DEFAULT_HEADER_KIB),
        |client| &mut client.value.http.headers.max_kib,
        own.headers.max_kib,
    );
}
