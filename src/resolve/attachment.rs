//! A Gateway's listeners and the routes that name them in; each route on the listeners that take it out.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    Attachment, PolicyVerdict, ResolvedRoute, RouteVerdict,
    budget::{Budget, Place, Size},
    listener::Listener,
    members::Member,
    policy::Engine,
};
use crate::{
    api::{Meta, Object, ObjectRef, reference::ParentRef, route},
    index::Reader,
    model::{Protocol, Route},
};

#[derive(Default)]
pub struct Attached {
    pub routes: HashMap<ObjectRef, RouteVerdict>,
    pub policies: BTreeMap<ObjectRef, PolicyVerdict>,
    /// A route that is served needs an on-demand object that is not known yet.
    pub waiting: bool,
}

/// The older first, and then by `NAMESPACE/NAME` as text.
pub fn by_age(a: &Meta, b: &Meta) -> Ordering {
    a.created.cmp(&b.created).then_with(|| {
        if a.key.namespace == b.key.namespace {
            return a.key.name.cmp(&b.key.name);
        }
        a.key.namespace.bytes().chain([b'/']).cmp(b.key.namespace.bytes().chain([b'/']))
    })
}

/// Routes are taken oldest first, so it is the newest that a limit refuses.
pub fn attach(mut engine: Engine, members: &mut [Member], budget: &mut Budget) -> Attached {
    let (reader, settings) = (engine.reader, engine.settings);
    let inherited = engine.inherited(members);
    let listeners = members.iter_mut().flat_map(|member| &mut member.listeners);
    listeners
        .zip(inherited.iter().flatten())
        .for_each(|(listener, each)| listener.policies = each.policies());

    let mut objects: Vec<&Object> = Vec::new();
    for member in members.iter() {
        objects.extend(route::KINDS.iter().flat_map(|kind| reader.linked_objects(*kind, &member.reference)));
    }
    objects.sort_by(|a, b| by_age(&a.meta, &b.meta).then(a.kind.cmp(&b.kind)));
    objects.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let positions: BTreeMap<ObjectRef, usize> =
        members.iter().enumerate().map(|(at, member)| (member.reference.clone(), at)).collect();

    let mut attached = Attached { routes: HashMap::with_capacity(objects.len()), ..Attached::default() };
    let mut places = Vec::new();
    for object in objects {
        let Some(spec) = object.body.route() else { continue };
        let route = engine.memo.get(reader, settings, object, spec);
        places.clear();
        let mut parents = Vec::with_capacity(1);
        for (position, (parent, target)) in spec.parent_refs.iter().zip(&route.parents).enumerate() {
            if let Some(&at) = target.as_ref().and_then(|target| positions.get(target)) {
                parents.push((position, select(reader, at, &members[at], parent, &route, &mut places)));
            }
        }
        places.sort_unstable();
        places.dedup();
        let on = |at: &Place| {
            (model(&route, &members[at.member].listeners[at.listener]), &inherited[at.member][at.listener])
        };
        let dressed = engine.dress(object, &route, places.iter().map(on));
        let size = Size::covering(dressed.iter().map(|each| &*each.size));
        let admitted = budget.admit_route(&route, size.as_ref().unwrap_or(&route.size), &places, members);
        engine.settle(|_| admitted.is_ok());
        match admitted {
            Ok(()) => {
                for (position, place) in places.iter().enumerate() {
                    let listener = &mut members[place.member].listeners[place.listener];
                    let model = dressed.get(position).map_or(model(&route, listener), |each| &each.route);
                    add(listener, &route, model, &mut attached);
                }
            }
            Err(refusal) => parents.iter_mut().for_each(|(_, outcome)| *outcome = refusal.min(*outcome)),
        }
        attached.routes.insert(route.reference.clone(), RouteVerdict { route, parents });
    }
    attached.waiting |= engine.finish(&mut attached.policies);
    attached
}

/// Without policies.
fn model<'r>(route: &'r ResolvedRoute, listener: &Listener) -> &'r Arc<Route> {
    match (&listener.protocol, &route.reencrypted) {
        (Protocol::TlsTerminate(_), Some(reencrypted)) => reencrypted,
        _ => &route.model,
    }
}

/// Adds the listeners that take the route through one of its parent references to `places`.
fn select(
    reader: &Reader,
    position: usize,
    member: &Member,
    parent: &ParentRef,
    route: &ResolvedRoute,
    places: &mut Vec<Place>,
) -> Attachment {
    let mut best = if member.allowed { Attachment::NoSuchListener } else { Attachment::ParentNotAllowed };
    for (at, listener) in member.listeners.iter().enumerate() {
        let verdict = &listener.verdict;
        if parent.section_name.as_deref().is_some_and(|name| !name.is_empty() && name != verdict.name)
            || parent.port.is_some_and(|port| port != i64::from(verdict.port.number))
        {
            continue;
        }
        let outcome = if !verdict.kinds.contains(&route.reference.kind) {
            Attachment::KindNotAllowed
        } else if !listener.admission.admits(reader, &route.reference.key.namespace) {
            Attachment::NamespaceNotAllowed
        } else if !route
            .model
            .hostnames
            .iter()
            .any(|hostname| listener.hostname.intersect(hostname).is_some())
        {
            Attachment::NoCommonHostname
        } else {
            places.push(Place { member: position, listener: at });
            Attachment::Attached
        };
        best = best.max(outcome);
    }
    best
}

/// A route with no valid rule is not counted, but its matches still answer with an error.
fn add(listener: &mut Listener, route: &ResolvedRoute, model: &Arc<Route>, attached: &mut Attached) {
    listener.verdict.attached_routes += usize::from(route.usable);
    if listener.verdict.served {
        listener.routes.push(model.clone());
    }
    if listener.protocol != Protocol::TlsPassthrough {
        attached.waiting |= route.waiting;
        for (policy, verdict) in &route.policies {
            verdict.merge_into(policy, &mut attached.policies);
        }
    }
}
