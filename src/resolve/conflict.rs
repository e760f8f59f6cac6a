//! The listeners of a Gateway and its ListenerSets in; those that cannot be told apart refused.
//!
//! Within one object no listener wins. Between objects the earlier one does, even while its listener is
//! invalid, so a lapsed certificate never hands a hostname to another tenant.

use std::collections::{HashMap, HashSet};

use super::{
    fault::{Fault, Reason},
    listener::{Family, Listener},
    members::Member,
};
use crate::{
    key::ListenerPort,
    model::{Hostname, Protocol},
};

/// What a group of listeners asks of one port.
#[derive(Default)]
struct Claims {
    families: Vec<Family>,
    hostnames: HashMap<Hostname, usize>,
}

type Ports = HashMap<ListenerPort, Claims>;

fn add(ports: &mut Ports, listener: &Listener) {
    let Some(family) = &listener.claim else { return };
    let claims = ports.entry(listener.verdict.port).or_default();
    if !claims.families.contains(family) {
        claims.families.push(*family);
    }
    *claims.hostnames.entry(listener.hostname.clone()).or_default() += 1;
}

/// `itself` is how many of the claims are the listener's own.
fn conflict(ports: &Ports, listener: &Listener, itself: usize, rival: &str) -> Option<Fault> {
    let (family, hostname) = (listener.claim.as_ref()?, &listener.hostname);
    let port = listener.verdict.port;
    let claims = ports.get(&port)?;
    if claims.families.iter().any(|other| other != family) {
        let cause = format!("{rival} uses port {port} for a protocol that cannot share it");
        Some(Fault::new(Reason::ProtocolConflict, cause))
    } else if claims.hostnames.get(hostname).is_some_and(|count| *count > itself) {
        Some(Fault::new(Reason::HostnameConflict, format!("{rival} has hostname {hostname} on port {port}")))
    } else {
        None
    }
}

/// `members` are in order of precedence. A listener in conflict loses its claim.
pub fn refuse_conflicts(members: &mut [Member]) {
    let mut earlier = Ports::new();
    for member in members.iter_mut() {
        for listener in &mut member.listeners {
            if let Some(fault) = conflict(&earlier, listener, 0, "a listener that takes precedence") {
                lose(listener, fault);
            }
        }
        let mut own = Ports::new();
        for listener in &member.listeners {
            add(&mut own, listener);
            add(&mut earlier, listener);
        }
        for listener in &mut member.listeners {
            if let Some(fault) = conflict(&own, listener, 1, "another listener") {
                lose(listener, fault);
            }
        }
    }
}

fn lose(listener: &mut Listener, fault: Fault) {
    listener.verdict.refusal = None;
    listener.refuse(fault);
    listener.claim = None;
}

/// Marks the listeners that end TLS for some of the same names on one port.
pub fn mark_overlaps(members: &mut [Member]) {
    let name = |listener: &Listener| {
        matches!(listener.protocol, Protocol::Https(_) | Protocol::TlsTerminate(_))
            .then(|| (listener.verdict.port, listener.hostname.clone()))
    };
    let names: Vec<_> = members.iter().flat_map(|member| &member.listeners).filter_map(name).collect();
    let present: HashSet<_> = names.iter().map(|(port, hostname)| (*port, hostname.key())).collect();
    let mut overlapping = HashSet::new();
    for (port, hostname) in &names {
        for broader in hostname.lineage().skip(1).filter(|key| present.contains(&(*port, key))) {
            overlapping.extend([(*port, broader), (*port, hostname.key())]);
        }
    }
    for listener in members.iter_mut().flat_map(|member| &mut member.listeners) {
        listener.verdict.overlapping =
            name(listener).is_some_and(|(port, hostname)| overlapping.contains(&(port, hostname.key())));
    }
}
