//! Closes the listeners of a Gateway that should validate their clients' certificates and cannot.

use crate::{
    api::gateway::Gateway,
    translate::{
        model::{Protocol, client::Client},
        resolve::{
            fault::{Fault, Reason},
            listener::Listener,
            members::Member,
            policy_engine::{Engine, Line},
        },
    },
};

fn ends_tls(listener: &Listener) -> bool {
    matches!(listener.protocol, Protocol::Https(_) | Protocol::TlsTerminate(_))
}

/// `lines` has the ClientTrafficPolicies of each listener of each member, which have been applied.
pub(super) fn close_unvalidated<'a>(
    engine: &mut Engine<'_, 'a>,
    members: &mut [Member],
    lines: &[Vec<Line<'a, Client>>],
) {
    let foreign = engine.foreign.on_listeners(members);
    for ((member, lines), foreign) in members.iter_mut().zip(lines).zip(&foreign) {
        for ((listener, line), foreign) in member.listeners.iter_mut().zip(lines).zip(foreign) {
            let by_name =
                line.links().find(|link| link.guards_section(&member.reference, &listener.verdict.name));
            if ends_tls(listener) {
                let lost = line.closure().map(|cause| cause.clone().because(Reason::Invalid));
                lost.or_else(|| foreign.unvalidated()).into_iter().for_each(|fault| listener.refuse(fault));
            } else if let Some(link) = by_name.filter(|_| listener.verdict.served) {
                let cause = format!("listener {} does not end TLS, and is closed", listener.verdict.name);
                engine.refuse(link, Fault::new(Reason::Invalid, cause).at("spec.tls.clientValidation"));
                let cause =
                    format!("{} asks for client certificates, but it does not end TLS", link.policy());
                listener.refuse(Fault::new(Reason::Invalid, cause));
            }
        }
    }
    close_ports_without_https(engine, &mut members[0]);
}

/// `spec.tls.frontend` holds for HTTPS listeners alone, so on a port that can have none it would guard nothing.
/// Gateway API requires an HTTP listener there to be served all the same.
fn close_ports_without_https(engine: &Engine, member: &mut Member) {
    let Some(gateway) = engine.reader.get::<Gateway>(&member.reference.key) else { return };
    let admits_sets = gateway.allowed_listeners.namespaces.from.as_deref().is_some_and(|from| from != "None");
    let entries = gateway.tls.frontend.per_port.iter().enumerate();
    for (position, entry) in entries.filter(|(_, entry)| entry.tls.validation.is_some()) {
        let on_port = || gateway.listeners.iter().filter(|spec| spec.port == entry.port);
        if on_port().any(|spec| spec.protocol == "HTTPS" || (admits_sets && spec.protocol == "TLS")) {
            continue;
        }
        let is_open = |listener: &Listener| match &listener.protocol {
            Protocol::TlsTerminate(tls) => tls.clients.is_none(),
            other => !matches!(other, Protocol::Closed | Protocol::Udp | Protocol::Http),
        };
        let listeners = member.listeners.iter_mut().filter(|each| each.verdict.port.number == entry.port);
        for listener in listeners.filter(|each| is_open(each)) {
            let cause = format!(
                "spec.tls.frontend.perPort[{position}] asks for client certificates, and holds only for HTTPS listeners"
            );
            listener.refuse(Fault::new(Reason::Invalid, cause));
        }
    }
}
