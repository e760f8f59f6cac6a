//! Lists the policies attached along a request's way to its rule, and says which of them are in force.

use kube::core::SelectorExt;

use super::{PolicyUse, Subject, Winner, listeners::Declared};
use crate::{
    api::{Kind, Object, ObjectRef, policy},
    translate::{
        model::{
            Listener, Protocol,
            policy::{Applied, Policies},
        },
        resolve::Reason,
    },
};

const INVALID: &str = "It is not valid";

/// An object, or one of its listeners or rules.
type Level<'a> = (ObjectRef, Option<&'a str>);

/// The most specific come first.
pub(super) fn on_path(
    subject: Subject,
    declared: Option<&Declared>,
    listener: &Listener,
    winner: Option<Winner>,
) -> Vec<PolicyUse> {
    let mut levels: Vec<Level> = Vec::new();
    if let Some(Winner { source, entry, .. }) = winner {
        levels.extend(entry.map(|entry| (source.reference.clone(), Some(entry.rule.name.as_str()))));
        levels.push((source.reference.clone(), None));
    }
    if let Some(Declared { owner, spec, .. }) = declared {
        levels.extend([(owner.clone(), Some(spec.name.as_str())), (owner.clone(), None)]);
    }
    levels.push((subject.reference(), None));

    let mut in_force =
        Vec::from_iter(listener.client.iter().flat_map(|it| how_applied(Kind::ClientTrafficPolicy, it)));
    let Policies { traffic, security } = winner.map_or(&listener.policies, policies_of);
    in_force.extend(traffic.iter().flat_map(|it| how_applied(Kind::BackendTrafficPolicy, it)));
    in_force.extend(security.iter().flat_map(|it| how_applied(Kind::SecurityPolicy, it)));

    let mut found: Vec<(&Object, String)> = Vec::new();
    let attached =
        levels.iter().flat_map(|level| attached(subject, level).map(|policy| (policy, describe(level))));
    // The HTTP listeners of a port share one ClientTrafficPolicy.
    let shared = in_force.iter().filter_map(|(policy, _)| subject.index.object(policy.kind, &policy.key));
    for (policy, place) in
        attached.chain(shared.map(|policy| (policy, "another listener of the port".into())))
    {
        if found.iter().all(|(seen, _)| !std::ptr::eq(*seen, policy)) {
            found.push((policy, place));
        }
    }
    let uses = found.into_iter().map(|(object, attached_to)| {
        let reference = object.reference();
        let how = in_force.iter().find(|(policy, _)| *policy == reference).map(|(_, how)| how.clone());
        let settings = object.body.policy().and_then(|policy| policy.settings.as_object());
        PolicyUse {
            kind: object.kind.name(),
            name: object.meta.key.clone(),
            attached_to,
            in_force: how.is_some(),
            standing: how.unwrap_or_else(|| why_not(subject, &reference)),
            fields: settings.into_iter().flat_map(|settings| settings.keys().cloned()).collect(),
        }
    });
    uses.collect()
}

fn policies_of(winner: Winner<'_>) -> &Policies {
    winner.entry.map_or(&winner.route.policies, |entry| &entry.rule.policies)
}

fn how_applied<T>(kind: Kind, applied: &Applied<T>) -> Vec<(ObjectRef, String)> {
    let names: Vec<_> = applied.name.split('+').collect();
    let each = names.iter().enumerate().flat_map(|(at, peers)| {
        let how = match names.get(at + 1) {
            _ if at > 0 => format!("It is in force where {} does not change it", names[at - 1]),
            Some(parent) => format!("It is in force, merged over {parent}"),
            None if applied.enforced => "It is enforced".into(),
            None => "It is in force".into(),
        };
        peers.split(',').filter_map(move |name| Some((ObjectRef::new(kind, name.parse().ok()?), how.clone())))
    });
    each.collect()
}

fn attached<'a>(subject: Subject<'a>, (target, section): &'a Level) -> impl Iterator<Item = &'a Object> {
    let index = subject.index;
    let labels = index.object(target.kind, &target.key).map(|object| &object.meta.labels);
    index.policies(target).chain(index.policies(&policy::namespace(&target.key))).filter(move |object| {
        object.body.policy().is_some_and(|policy| {
            let mut selectors =
                policy.selectors.iter().filter(|(kind, _)| *kind == target.kind && section.is_none());
            policy.targets.iter().any(|each| each.object == *target && each.section.as_deref() == *section)
                || selectors.any(|(_, selector)| labels.is_some_and(|labels| selector.matches(labels)))
        })
    })
}

fn describe((target, section): &Level) -> String {
    let noun = if matches!(target.kind, Kind::Gateway | Kind::ListenerSet) { "listener" } else { "rule" };
    section.map_or_else(|| target.to_string(), |name| format!("{noun} {name} of {target}"))
}

fn why_not(subject: Subject, policy: &ObjectRef) -> String {
    match subject.resolved.policies.get(policy).and_then(|verdict| verdict.refusal.as_ref()) {
        Some(fault) if fault.reason == Reason::Invalid => format!("{INVALID}: {fault}"),
        Some(fault) => format!("It is not accepted: {fault}"),
        None => "It is replaced by a more specific policy".into(),
    }
}

impl PolicyUse {
    pub(super) fn is_invalid(&self) -> bool {
        self.standing.starts_with(INVALID)
    }
}

/// What may still turn the request away, and cannot be judged from the request alone.
pub(super) fn gates(listener: &Listener, winner: Winner) -> Vec<String> {
    let Policies { traffic, security } = policies_of(winner);
    let mut gates = Vec::new();
    if let Protocol::Https(tls) | Protocol::TlsTerminate(tls) = &listener.protocol
        && tls.clients.as_ref().is_some_and(|clients| clients.required)
    {
        gates.push("The client must present a certificate that the listener trusts.".into());
    }
    if listener.socket.proxy_protocol == Some(crate::translate::model::client::ProxyProtocol::Required) {
        gates.push("The connection must start with a PROXY protocol header.".into());
    }
    let guards = security.iter().filter(|layer| layer.guards());
    gates.extend(guards.map(|layer| {
        format!("It must first pass SecurityPolicy {}, whose checks are not tried here.", layer.name)
    }));
    let limits = traffic.iter().filter(|traffic| !traffic.rate_limits.is_empty() || traffic.abort.is_some());
    gates.extend(limits.map(|traffic| {
        format!("BackendTrafficPolicy {} may refuse it, by a rate limit or an injected fault.", traffic.name)
    }));
    gates
}
