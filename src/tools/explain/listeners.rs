//! Finds the listener that a request belongs to, or says why there is none.

use super::{Answer, ListenerChosen, Request, Subject};
use crate::{
    api::{Kind, ObjectRef, gateway::Gateway, listener, listener_set::ListenerSet},
    base::key::ListenerPort,
    translate::{
        model::{Hostname, Listener, Protocol, hosts::LISTED_LISTENERS},
        resolve::{Fault, ListenerVerdict},
    },
};

/// A listener as its owner wrote it. The model knows listeners only by port and hostname.
pub(super) struct Declared<'a> {
    pub owner: ObjectRef,
    pub spec: &'a listener::Listener,
    verdict: &'a ListenerVerdict,
}

impl Declared<'_> {
    fn hostname(&self) -> Hostname {
        let named = matches!(self.spec.protocol.as_str(), "HTTP" | "HTTPS" | "TLS");
        self.spec.hostname.as_deref().filter(|_| named).and_then(Hostname::parse).unwrap_or_default()
    }

    pub(crate) fn chosen(&self) -> ListenerChosen {
        ListenerChosen {
            owner: self.owner.to_string(),
            name: self.spec.name.clone(),
            protocol: self.spec.protocol.clone(),
            port: self.verdict.port,
            hostname: self.hostname().to_string(),
        }
    }
}

pub(super) fn declared(subject: Subject<'_>) -> Vec<Declared<'_>> {
    let Subject { index, gateway, resolved } = subject;
    let own = index.get::<Gateway>(gateway).map(|view| &view.spec.listeners[..]);
    let sets = resolved.set_verdicts.iter().map(|(key, verdict)| {
        let specs = index.get::<ListenerSet>(key).map(|view| &view.spec.listeners[..]);
        (ObjectRef::new(Kind::ListenerSet, key.clone()), specs, &verdict.listeners)
    });
    let members = [(subject.reference(), own, &resolved.verdict.listeners)].into_iter().chain(sets);
    let listeners = members.flat_map(|(owner, specs, verdicts)| {
        let pairs = specs.unwrap_or_default().iter().zip(verdicts);
        pairs.map(move |(spec, verdict)| Declared { owner: owner.clone(), spec, verdict })
    });
    listeners.collect()
}

/// The declaration from which a listener of the model was made.
pub(super) fn behind<'d, 'a>(
    declared: &'d [Declared<'a>],
    port: ListenerPort,
    listener: &Listener,
) -> Option<&'d Declared<'a>> {
    declared.iter().find(|each| {
        each.verdict.port == port
            && each.hostname() == listener.hostname
            && each.verdict.served == (listener.protocol != Protocol::Closed)
    })
}

pub(super) fn why_closed(listener: Option<&Declared>) -> String {
    let Some(Declared { spec, verdict, .. }) = listener else { return "its listener is not valid".into() };
    let faults: Vec<Fault> = verdict.refusal.iter().chain(&verdict.unresolved).cloned().collect();
    format!("listener {} is not valid: {}", spec.name, Fault::list(&faults))
}

/// The listeners of the request's port, and the one that accepts its connection. Plain HTTP listeners share
/// their connections, so any stands for all.
pub(super) fn dial<'a>(
    subject: Subject<'a>,
    declared: &[Declared],
    request: &Request,
) -> Result<(&'a [Listener], &'a Listener), Answer> {
    let closed = |because| Answer::Closed { because };
    let (ports, port) = (&subject.resolved.model.ports, request.port);
    let all = ports.get(&port).map_or(&[][..], Vec::as_slice);
    let Some(open) = all.iter().find(|listener| listener.protocol != Protocol::Closed) else {
        let invalid = declared.iter().filter(|each| each.verdict.port == port);
        let reasons: Vec<_> = invalid.map(|each| why_closed(Some(each))).collect();
        let served: Vec<_> = ports.keys().map(ToString::to_string).collect();
        return Err(closed(match (&reasons[..], &served[..]) {
            ([], []) => format!("the Gateway has no listener on {port}, and no valid one elsewhere"),
            ([], _) => format!("the Gateway has no listener on {port}, only on {}", served.join(", ")),
            _ => reasons.join("; "),
        }));
    };
    match (&open.protocol, request.over_tls) {
        (Protocol::Tcp | Protocol::Udp, _) | (Protocol::Http, false) => Ok((all, open)),
        (Protocol::Http, true) => Err(closed(format!("{port} speaks plain HTTP, and the URL asks for TLS"))),
        (_, false) => Err(closed(format!("{port} expects TLS, and the URL asks for none"))),
        (_, true) => match most_specific(all, &request.server_name) {
            Some(listener) => Ok((all, listener)),
            None if request.server_name.is_any() => {
                Err(closed(format!("a client sends no server name for an address, and {}", only_for(all))))
            }
            None => Err(closed(format!("the server name is {}, and {}", request.server_name, only_for(all)))),
        },
    }
}

/// The listener whose routes may answer for a `Host`, on a connection that `dialled` accepted.
pub(super) fn owner<'a>(
    all: &'a [Listener],
    dialled: &'a Listener,
    host: &Hostname,
) -> Result<&'a Listener, Answer> {
    let plain = dialled.protocol == Protocol::Http;
    let is_behind_edge = dialled.owned.as_ref().is_some_and(|owned| owned.only.is_some());
    let (status, because) = match most_specific(all, host) {
        Some(owner) if !owner.owns(host) => {
            (421, format!("the listener's namespace does not own {host} at this address"))
        }
        Some(owner) if plain || owner.hostname == dialled.hostname => return Ok(owner),
        Some(owner) => {
            let (ours, theirs) = (&dialled.hostname, &owner.hostname);
            (421, format!("the server name chose the listener for {ours}, and the Host that for {theirs}"))
        }
        None => {
            let status = if !plain && (is_behind_edge || all.len() > LISTED_LISTENERS) { 421 } else { 404 };
            (status, format!("no listener has this Host: {}", only_for(all)))
        }
    };
    Err(Answer::Responded { status, because })
}

pub(super) fn most_specific<'a>(all: &'a [Listener], name: &Hostname) -> Option<&'a Listener> {
    name.lineage().find_map(|key| all.iter().find(|listener| listener.hostname.key() == key))
}

fn only_for(all: &[Listener]) -> String {
    format!("the port's listeners are for {}", super::text::some_of(all.iter().map(|each| &each.hostname)))
}
