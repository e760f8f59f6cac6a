//! Adds placeholders that refuse the requests of guarded routes which are not served where they ask to be.
//!
//! Without one, those requests would reach a broader rule, which may lead to the same backend with no guard. A
//! placeholder goes only on a listener that admits its namespace, yields to other namespaces as
//! [`crate::translate::model::hosts::Matches`] describes, and is paid for. If it does not fit, the broader rules of its own
//! namespace are closed instead, which costs nothing.

mod broader;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{
    budget::{OverBudget, Size},
    fault::{Fault, Reason},
    listener::{Listener, names},
    members::{Member, Place},
    policy_engine::{Engine, Inherited},
    route::ResolvedRoute,
    variants::Placeholder,
    verdict::RouteVerdict,
};
use crate::{
    api::{Object, ObjectRef, reference::ParentRef, route::RouteKind},
    translate::{
        index::Reader,
        model::{Protocol, Route, Rules},
    },
};

/// A parent reference through which no listener takes the route.
pub(super) struct Unattached<'a> {
    pub member: usize,
    pub parent: &'a ParentRef,
    /// It names a ListenerSet that is not allowed and has a guard, which then counts as the route's own.
    pub is_guarded: bool,
}

/// Where one route needs a placeholder.
#[derive(Default)]
pub(super) struct Plan {
    /// On the listeners that take the route, in case a limit refuses it.
    if_refused: Vec<(Place, Arc<Placeholder>)>,
    /// On those that get its requests because a parent does not take it.
    instead: Vec<(Place, Arc<Placeholder>)>,
    /// For the guards that are the route's own, and not its listeners'.
    own: Option<Arc<Placeholder>>,
}

impl Plan {
    /// `attached` are the listeners that take the route.
    pub(super) fn new(
        engine: &mut Engine,
        (members, inherited): (&[Member], &[Vec<Inherited>]),
        (object, route): (&Object, &ResolvedRoute),
        attached: &[Place],
        unattached: &[Unattached],
    ) -> Self {
        let reader = engine.reader;
        let guarded = match unattached.iter().any(|each| each.is_guarded) {
            true => vec![true],
            false => engine.guarded_rules(object, route),
        };
        let mut make = |guarded: &[bool]| engine.memo.variants(&route.reference).placeholder(route, guarded);
        let own = guarded.contains(&true).then(|| make(&guarded));
        let on = |place: &Place| match inherited[place.member][place.listener].has_optional_guard() {
            true => Some((*place, make(&[true]))),
            false => Some((*place, own.clone()?)),
        };
        let if_refused = attached.iter().filter_map(on).collect();
        let instead = own.iter().filter(|_| !unattached.is_empty()).flat_map(|own| {
            substitutes(reader, members, route, unattached, attached).map(|place| (place, own.clone()))
        });
        Self { if_refused, instead: instead.collect(), own }
    }

    /// What it costs beside the route, or if the route is `refused`, in its place.
    pub(super) fn sizes(&self, refused: bool) -> impl Iterator<Item = (&Place, &Size)> {
        self.needed(refused).map(|(place, placeholder)| (place, &placeholder.size))
    }

    fn needed(&self, refused: bool) -> impl Iterator<Item = &(Place, Arc<Placeholder>)> {
        self.if_refused.iter().filter(move |_| refused).chain(&self.instead)
    }
}

/// The listeners of the `unattached` members and of the Gateway that could take the route and do not. A TCP or UDP
/// port is no substitute for another. Nor is any, if the route is served and the listeners that it names in vain exist:
/// the other ports may have a redirect for it, and never had its requests.
fn substitutes(
    reader: &Reader,
    members: &[Member],
    route: &ResolvedRoute,
    unattached: &[Unattached],
    attached: &[Place],
) -> impl Iterator<Item = Place> + use<> {
    let takes = |listener: &Listener| {
        let fits = match route.kind {
            RouteKind::Http | RouteKind::Grpc => {
                matches!(listener.protocol, Protocol::Http | Protocol::Https(_))
            }
            RouteKind::Tls => {
                matches!(listener.protocol, Protocol::TlsPassthrough | Protocol::TlsTerminate(_))
            }
            RouteKind::Tcp | RouteKind::Udp => false,
        };
        fits && route.model.hostnames.iter().any(|own| listener.hostname.intersect(own).is_some())
            && listener.admission.admits(reader, &route.reference.key.namespace)
    };
    let (mut ports, mut any_port) = (BTreeSet::new(), attached.is_empty());
    for Unattached { member, parent, .. } in unattached {
        let mut named =
            members[*member].listeners.iter().filter(|listener| names(parent, listener)).peekable();
        any_port |= named.peek().is_none();
        ports.extend(named.map(|listener| listener.verdict.port));
    }
    let is_substitute =
        |listener: &Listener| (any_port || ports.contains(&listener.verdict.port)) && takes(listener);
    let of_member = |member: usize| {
        let listeners = members[member].listeners.iter().enumerate();
        listeners
            .filter(|(_, listener)| is_substitute(listener))
            .map(move |(listener, _)| Place { member, listener })
    };
    let places = unattached.iter().map(|each| each.member).chain([0]).flat_map(of_member);
    places.filter(|place| attached.binary_search(place).is_err()).collect::<BTreeSet<_>>().into_iter()
}

/// The plans of one Gateway's routes, as far as they bear on its other routes.
#[derive(Default)]
pub(super) struct Placeholders {
    /// The addresses of those that were attached for TLS, TCP and UDP routes.
    streams: BTreeMap<Place, HashSet<*const Route>>,
    uncached: BTreeMap<Place, broader::Unserved>,
}

/// What became of a [`Plan`].
pub(super) struct Outcome {
    pub attachments: Box<[(Place, Arc<Route>)]>,
    /// For the route's status.
    pub closed: Fault,
}

impl Placeholders {
    /// `None` if the route is served wherever it is guarded.
    pub(crate) fn carry_out(&mut self, plan: &Plan, refusal: Option<OverBudget>) -> Option<Outcome> {
        let needed: Vec<_> =
            plan.needed(refusal.is_some()).map(|(place, it)| (*place, it.route.clone())).collect();
        if needed.is_empty() {
            return None;
        }
        let told = |effect| {
            Fault::new(
                Reason::GuardedRouteNotServed,
                format!("the route is guarded and not served, {effect}"),
            )
        };
        if refusal.is_some_and(|refusal| !refusal.has_placeholder) {
            for (place, route) in &needed {
                self.uncached.entry(*place).or_default().add(route, plan.own.as_ref().map(|own| &*own.route));
            }
            let effect = "and there is no room to refuse only its requests, so the broader rules of its \
                namespace are closed";
            return Some(Outcome { attachments: Box::default(), closed: told(effect) });
        }
        for (place, route) in needed.iter().filter(|(_, route)| matches!(route.rules, Rules::Stream(_))) {
            self.streams.entry(*place).or_default().insert(Arc::as_ptr(route));
        }
        Some(Outcome {
            attachments: needed.into(),
            closed: told("so its requests are refused and reach no broader rule"),
        })
    }

    /// Whether [`Placeholders::finish`] needs the verdicts on all the routes.
    pub(super) fn closes_others(&self) -> bool {
        !self.uncached.is_empty()
    }

    /// To be called once the listeners have their routes.
    pub(super) fn finish(self, members: &mut [Member], verdicts: &mut HashMap<ObjectRef, RouteVerdict>) {
        for (place, placeholders) in self.streams {
            yield_streams(&mut members[place.member].listeners[place.listener].routes, &placeholders);
        }
        let mut closed = HashSet::new();
        for (place, unserved) in self.uncached {
            closed.extend(unserved.close(&mut members[place.member].listeners[place.listener]));
        }
        let cause = "its rules that would get the requests of a guarded route of this namespace are closed, since \
            that route is not served";
        for verdict in verdicts.values_mut().filter(|verdict| closed.contains(&verdict.route.model.name)) {
            verdict.closed.get_or_insert_with(|| Fault::new(Reason::GuardedRouteNotServed, cause).into());
        }
    }
}

/// A hostname of a TLS listener, or a TCP or UDP port, has one route. A placeholder gives up each of its hostnames
/// that would otherwise go to another namespace's route for just that hostname.
fn yield_streams(routes: &mut Vec<Arc<Route>>, placeholders: &HashSet<*const Route>) {
    let is_placeholder = |route: &Arc<Route>| placeholders.contains(&Arc::as_ptr(route));
    let mut owners = HashMap::new();
    for route in routes.iter().filter(|route| !is_placeholder(route)) {
        for name in &route.hostnames {
            owners.entry(name.clone()).or_insert_with(|| route.clone());
        }
    }
    for route in routes.iter_mut().filter(|route| is_placeholder(route)) {
        let mut own = (**route).clone();
        own.hostnames.retain(|name| owners.get(name).is_none_or(|it| it.namespace() == route.namespace()));
        *route = Arc::new(own);
    }
    routes.retain(|route| !route.hostnames.is_empty());
}
