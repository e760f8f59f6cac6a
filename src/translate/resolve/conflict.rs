//! Refuses the listeners of a Gateway and its ListenerSets that cannot be told apart.
//!
//! Within one object no listener wins. Between objects the earlier one does, even while its listener is
//! invalid, so a lapsed certificate never hands a hostname to another tenant. Nor does a listener that is refused hand
//! its hostname to a wildcard listener, which may lack its guards.

use std::collections::{HashMap, HashSet};

use super::{
    fault::{Fault, Reason},
    listener::{Family, Listener},
    members::Member,
};
use crate::{
    api::{Kind, ObjectRef},
    base::key::ListenerPort,
    translate::model::{Hostname, Protocol},
};

/// How many hostnames of refused listeners each namespace may keep closed, and how many a Gateway keeps before that
/// is all. Each is an empty virtual host or filter chain.
const RESERVED_BY_EACH: usize = 64;
const RESERVED_IN_ALL: usize = 4096;

/// What a group of listeners asks of one port, and which object asked first.
#[derive(Default)]
struct Claims {
    families: Vec<(Family, ObjectRef)>,
    hostnames: HashMap<Hostname, (usize, ObjectRef)>,
}

type Ports = HashMap<ListenerPort, Claims>;

fn add(ports: &mut Ports, owner: &ObjectRef, listener: &Listener) {
    let Some(family) = &listener.claim else { return };
    let claims = ports.entry(listener.verdict.port).or_default();
    if claims.families.iter().all(|(other, _)| other != family) {
        claims.families.push((*family, owner.clone()));
    }
    claims.hostnames.entry(listener.hostname.clone()).or_insert_with(|| (0, owner.clone())).0 += 1;
}

/// `itself` is how many of the claims are the listener's own.
fn conflict(ports: &Ports, owner: &ObjectRef, listener: &Listener, itself: usize) -> Option<Fault> {
    let (family, hostname) = (listener.claim.as_ref()?, &listener.hostname);
    let port = listener.verdict.port;
    let claims = ports.get(&port)?;
    let rival = |winner: &ObjectRef| match winner {
        _ if winner == owner => "another listener".to_owned(),
        _ if winner.kind == Kind::Gateway || winner.key.namespace == owner.key.namespace => {
            format!("a listener of {winner}")
        }
        _ => "a listener of another namespace".to_owned(),
    };
    if let Some((_, winner)) = claims.families.iter().find(|(other, _)| other != family) {
        let cause = format!("{} uses port {port} for a protocol that cannot share it", rival(winner));
        return Some(Fault::new(Reason::ProtocolConflict, cause));
    }
    let (_, winner) = claims.hostnames.get(hostname).filter(|(count, _)| *count > itself)?;
    Some(Fault::new(
        Reason::HostnameConflict,
        format!("{} has hostname {hostname} on port {port}", rival(winner)),
    ))
}

/// `members` are in order of precedence. A listener in conflict loses its claim.
pub(super) fn refuse_conflicts(members: &mut [Member]) {
    let mut earlier = Ports::new();
    for member in members.iter_mut() {
        for listener in &mut member.listeners {
            if let Some(fault) = conflict(&earlier, &member.reference, listener, 0) {
                lose(listener, fault);
            }
        }
        let mut own = Ports::new();
        for listener in &member.listeners {
            add(&mut own, &member.reference, listener);
            add(&mut earlier, &member.reference, listener);
        }
        for listener in &mut member.listeners {
            if let Some(fault) = conflict(&own, &member.reference, listener, 1) {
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

/// Gives a closed claim back to each listener that has none, if a broader listener would answer for its hostname. A
/// namespace that has too many of these has its own broader listeners closed instead.
pub(super) fn reserve_hostnames(members: &mut [Member]) {
    let is_unclaimed =
        |listener: &Listener| listener.claim.is_none() && listener.may_reserve && !listener.hostname.is_any();
    if !members.iter().flat_map(|member| &member.listeners).any(is_unclaimed) {
        return;
    }
    let places: Vec<_> = (members.iter().enumerate())
        .flat_map(|(at, member)| (0..member.listeners.len()).map(move |listener| (at, listener)))
        .collect();
    let name = |listener: &Listener, key: &str| (listener.verdict.port, key.to_owned());
    let mut owners = HashMap::new();
    for &(member, at) in &places {
        let listener = &members[member].listeners[at];
        if matches!(listener.claim, Some(Family::Http | Family::Tls)) {
            owners.insert(name(listener, listener.hostname.key()), (member, at));
        }
    }
    let (mut reserved, mut total) = (HashMap::new(), 0);
    for (member, at) in places {
        let (listener, namespace) =
            (&members[member].listeners[at], members[member].reference.key.namespace.clone());
        let owner = listener.hostname.lineage().find_map(|key| owners.get(&name(listener, key)));
        let Some(&(other, position)) = owner.filter(|_| is_unclaimed(listener)) else { continue };
        let broader = &members[other].listeners[position];
        if broader.hostname == listener.hostname || !broader.verdict.served {
            continue;
        }
        let count: &mut usize = reserved.entry(namespace.clone()).or_default();
        if *count < RESERVED_BY_EACH || total < RESERVED_IN_ALL {
            (*count, total) = (*count + 1, total + 1);
            owners.insert(name(listener, listener.hostname.key()), (member, at));
            let (claim, socket) = (broader.claim, broader.socket);
            let listener = &mut members[member].listeners[at];
            (listener.claim, listener.socket) = (claim, socket);
        } else if members[other].reference.key.namespace == namespace {
            let cause = format!("it would answer for {}, whose listener is refused", listener.hostname);
            members[other].listeners[position].refuse(Fault::new(Reason::TooManyListeners, cause));
        }
    }
}

/// Marks the listeners that end TLS for some of the same names on one port.
pub(super) fn mark_overlaps(members: &mut [Member]) {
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
