//! Finds the Gateways that a URL may be meant for, and chooses among their explanations.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{Answer, Explanation, Request};
use crate::{
    api::{
        Kind, Object, ObjectRef, gateway::Gateway, hostname_claim::Claimable, listener::Listener,
        listener_set::ListenerSet, route,
    },
    base::key::{ObjectKey, Transport},
    translate::{index::Index, model::Hostname},
};

/// The Gateways that have a listener for the request, judged by their specs alone. If some name its host, in a listener
/// or a route, those that take every host are left out. The owner of a claim on it comes first, and then the oldest.
pub(crate) fn candidates(index: &Index, request: &Request) -> Vec<ObjectKey> {
    let name = request.hostname();
    let scopes: BTreeSet<_> = index.claims().claimed().map(|it| &it.scope).collect();
    let claimed = |scope| [Claimable::new(scope, &name), Claimable::new(scope, request.port)];
    let holders = scopes.into_iter().flat_map(claimed).filter_map(|it| index.claims().holder(&it));
    let owners: BTreeSet<_> = holders.filter_map(|it| it.ownership.namespace.as_ref()).collect();
    let mut found: Vec<_> = (index.all(Kind::Gateway).filter_map(Object::view::<Gateway>))
        .filter_map(|gateway| {
            let reference = ObjectRef::new(Kind::Gateway, gateway.meta.key.clone());
            let sets = index.linked::<ListenerSet>(&reference);
            let sets = sets
                .map(|set| (ObjectRef::new(Kind::ListenerSet, set.meta.key.clone()), &set.spec.listeners));
            let members: Vec<_> = sets.chain([(reference.clone(), &gateway.spec.listeners)]).collect();
            let listeners = || members.iter().flat_map(|(_, listeners)| *listeners);
            listeners().find(|it| takes(it, request, &name))?;
            let routes = members
                .iter()
                .flat_map(|(member, _)| route::KINDS.map(|kind| index.linked_objects(kind, member)));
            let of_routes = routes.flatten().filter_map(|it| it.body.route()).flat_map(|it| &it.hostnames);
            let written = listeners().filter_map(|it| it.hostname.as_ref()).chain(of_routes);
            let is_named = written.filter_map(|it| Hostname::parse(it)).any(|it| it.covers(&name));
            let is_owner = owners.contains(&gateway.meta.key.namespace);
            Some((Reverse((is_named, is_owner)), &gateway.meta.created, &gateway.meta.key))
        })
        .collect();
    found.sort();
    let is_any_named = found.first().is_some_and(|(Reverse((is_named, _)), ..)| *is_named);
    found.retain(|(Reverse((is_named, _)), ..)| *is_named == is_any_named);
    found.into_iter().map(|(.., key)| key.clone()).collect()
}

fn takes(listener: &Listener, request: &Request, name: &Hostname) -> bool {
    listener.port == request.port.number
        && (listener.protocol == "UDP") == (request.port.transport == Transport::Udp)
        && listener.hostname.as_deref().and_then(Hostname::parse).is_none_or(|it| it.covers(name))
}

/// Takes the explanations in the order of [`candidates`]. `Err` has the Gateways that each get the request at an address of
/// their own, or at different edges.
pub(crate) fn choose(request: &Request, mut all: Vec<Explanation>) -> Result<Explanation, Vec<ObjectKey>> {
    // An edge takes the narrowest entry, and of equal ones the oldest Gateway's.
    let narrowness = |it: &Explanation| match &it.edge {
        Some(hop) => hop.matched.as_ref().map(|name| (!name.starts_with('*'), name.len())),
        None => Some((true, 0)),
    };
    all.sort_by_key(|it| Reverse(narrowness(it)));
    let mut edges = BTreeSet::new();
    let reached = all.iter().filter(|it| narrowness(it).is_some());
    let reached = reached.filter(|it| it.edge.as_ref().is_none_or(|hop| edges.insert(&hop.class)));
    let gateways: Vec<_> = reached.filter_map(|it| it.gateway.clone()).collect();
    if gateways.len() > 1 {
        return Err(gateways);
    }
    Ok(all.into_iter().next().unwrap_or_else(|| {
        let because = format!(
            "no Gateway has a listener for it on {}, and an edge refuses a name that it does not know",
            request.port
        );
        Explanation { answer: Answer::Closed { because }, ..Explanation::new(None, request) }
    }))
}
