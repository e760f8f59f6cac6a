//! Chooses the policies in force on each rule of a route, for each listener that takes it.

use std::sync::Arc;

use super::{
    envoy_gateway::{Attached, Needs, OnListener},
    levels::{Engine, Inherited, Line, valid},
};
use crate::{
    api::{Kind, Object, ObjectRef, route},
    translate::{
        model::{
            Route, Rules,
            security::{Extensions, Security},
            traffic::Traffic,
        },
        resolve::{
            fault::{Fault, Reason},
            policy::{Policy, claims::Claim},
            route::ResolvedRoute,
            variants::{AppliedRoute, Choice},
            widening::has_guard_filter,
        },
    },
};

/// What is in force on a route, or on one of its rules.
struct InForce<'a> {
    traffic: Line<'a, Traffic>,
    security: Line<'a, Security>,
    extensions: Line<'a, Extensions>,
    foreign: Needs<'a>,
}

/// The policies that are a route's own.
struct Own<'a> {
    claims: Vec<Claim<'a>>,
    foreign: Attached<'a>,
    /// What Envoy Gateway's policies ask for under its other parents.
    elsewhere: Vec<Vec<OnListener<'a>>>,
}

impl Own<'_> {
    fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.foreign.is_empty() && self.elsewhere.is_empty()
    }
}

impl<'a> Engine<'_, 'a> {
    /// Takes the route's model on each of its listeners, with what that listener passes on. Gives nothing if no
    /// policy concerns the route. [`Engine::settle`] must follow.
    pub(crate) fn apply_policies<'p>(
        &mut self,
        object: &Object,
        route: &ResolvedRoute,
        places: impl ExactSizeIterator<Item = (&'p Arc<Route>, &'p Inherited<'a>)> + Clone,
    ) -> Vec<AppliedRoute>
    where
        'a: 'p,
    {
        let own = self.own(object, route);
        self.consulted |= !own.claims.is_empty();
        let is_plain = || own.is_empty() && places.clone().all(|(_, inherited)| inherited.is_empty());
        let bounds_mirrors = self.root.is_shared
            && object.meta.key.namespace != self.root.gateway.key.namespace
            && route.model.entries().iter().any(|entry| entry.rule.mirrors().next().is_some());
        if places.len() == 0 || (is_plain() && !bounds_mirrors) {
            return Vec::new();
        }
        let rules = rules_of(object);
        let has = |name: &str| has_rule(rules, name);
        let traffic = self.holders::<Traffic>(object, has, &own.claims);
        let security = self.holders::<Security>(object, has, &own.claims);
        let extensions = self.holders::<Extensions>(object, has, &own.claims);
        let is_uniform = !traffic.has_sections()
            && !extensions.has_sections()
            && !security.has_sections()
            && !own.foreign.has_sections();
        let mut with_policies = Vec::with_capacity(places.len());
        for (base, inherited) in places {
            let whole = InForce {
                traffic: self.descend(&inherited.traffic, traffic.of_whole()),
                security: self.descend(&inherited.security, security.of_whole()),
                extensions: self.descend(&inherited.extensions, extensions.of_whole()),
                foreign: inherited.foreign.inherited(&own.elsewhere).beneath(&own.foreign, None, true),
            };
            let mut choose = |rules: &[route::Rule]| {
                let names: Vec<_> = rules.iter().filter_map(|rule| rule.name.as_deref()).collect();
                let beneath = |needs: Needs<'a>, name: &&str| needs.beneath(&own.foreign, Some(name), true);
                let security = self.descend(&whole.security, security.of_sections(&names));
                let in_force = InForce {
                    traffic: self.descend(&whole.traffic, traffic.of_sections(&names)),
                    security: self.fit_defaults(security, object.kind),
                    extensions: self.descend(&whole.extensions, extensions.of_sections(&names)),
                    foreign: names.iter().fold(whole.foreign.clone(), beneath),
                };
                Choice { bounds_mirrors, ..self.choose(object, &own, inherited, &in_force) }
            };
            let choices = match base.rules {
                Rules::Http(_) if !is_uniform && !rules.is_empty() => rules.chunks(1).map(choose).collect(),
                // The rules of the other routes are pooled, so a policy on any of them holds for all.
                _ => vec![choose(rules)],
            };
            with_policies.push(self.memo.variants(&route.reference).get(base, &route.widened, choices));
        }
        with_policies
    }

    fn own(&mut self, object: &Object, route: &ResolvedRoute) -> Own<'a> {
        let reader = self.reader;
        let naming = route.named_by.iter().filter_map(|each| reader.object(each.kind, &each.key));
        let parents = object.body.route().map_or(&[][..], |spec| &spec.parent_refs);
        Own {
            claims: self.claims(object, naming),
            foreign: self.foreign.attached(object, &route.named_by, |name| has_rule(rules_of(object), name)),
            elsewhere: self.foreign.elsewhere(parents, route),
        }
    }

    /// Whether a policy asks for a guard on any of a ListenerSet, valid or not. It tells no policy anything.
    pub(crate) fn guards_listener_set(&mut self, set: &ObjectRef) -> bool {
        let reader = self.reader;
        let Some(object) = reader.object(set.kind, &set.key) else { return false };
        let foreign = self.foreign.attached(object, &[], |_| false);
        self.claims(object, reader.policies(set)).iter().any(Claim::is_guard)
            || !Needs::default().beneath(&foreign, None, false).is_empty()
    }

    /// For each rule, or once for all that are pooled, whether the route asks for a guard there, valid or not.
    /// It tells no policy anything.
    pub(crate) fn guarded_rules(&mut self, object: &Object, route: &ResolvedRoute) -> Vec<bool> {
        let (own, rules) = (self.own(object, route), rules_of(object));
        let guards = own.claims.iter().filter(|claim| !claim.is_traffic() && claim.is_guard());
        let sections: Vec<_> = guards.flat_map(|claim| claim.sections(object)).collect();
        let foreign = Needs::default().beneath(&own.foreign, None, true);
        let all = sections.iter().any(|section| section.is_none_or(|name| !has_rule(rules, name)))
            || !foreign.is_empty()
            || !own.elsewhere.is_empty();
        let is_guarded = |rule: &route::Rule| {
            let name = rule.name.as_deref();
            all || has_guard_filter(rule)
                || sections.contains(&name)
                || !Needs::default().beneath(&own.foreign, name, true).is_empty()
        };
        match route.model.rules {
            Rules::Http(_) if !rules.is_empty() => rules.iter().map(is_guarded).collect(),
            _ => vec![all || rules.iter().any(is_guarded)],
        }
    }

    fn choose(&mut self, route: &Object, own: &Own, inherited: &Inherited, in_force: &InForce<'a>) -> Choice {
        let InForce { traffic, security, extensions, foreign } = in_force;
        let unknown_client = inherited.by_source.then(|| self.unknown_client(security)).flatten();
        let closed = self
            .closes(route, traffic)
            .or(self.closes(route, security))
            .or(self.closes(route, extensions))
            .or(unknown_client)
            .or_else(|| {
                let is_own = |claim: &Claim| own.claims.iter().any(|own| own.reference == claim.reference);
                let claims = security.claims().filter(|_| !foreign.is_empty());
                foreign.unmet(
                    &inherited.foreign,
                    &claims.map(|claim| (claim, is_own(claim))).collect::<Vec<_>>(),
                )
            });
        let mut policies = valid(traffic, security, extensions);
        policies.traffic.take_if(|traffic| !fits(&traffic.value, route.kind));
        policies.security.retain(|layer| fits(&layer.value, route.kind));
        let guarded = closed.is_some() || security.has_optional_guard() || extensions.has_optional_guard();
        Choice { policies, closed, guarded, relay: inherited.relay, bounds_mirrors: false }
    }

    fn closes<T: Policy>(&mut self, route: &Object, line: &Line<'a, T>) -> Option<Fault> {
        let mut failure = None;
        for link in line.links() {
            let closed = match link.applied().map(|applied| applied.refuses(route.kind)) {
                Ok(None) => continue,
                Ok(Some(fault)) => {
                    let cause = format!("on {}, {}", route.reference(), fault.at("spec"));
                    let fault = Fault::new(Reason::Invalid, cause);
                    self.refuse(link, fault.clone());
                    link.failure_for(&fault)
                }
                Err(fault) => link.failure(fault.reason),
            };
            failure = failure.or(T::FAILS_CLOSED.then_some(closed));
        }
        failure.or_else(|| line.closure().cloned())
    }
}

fn rules_of(route: &Object) -> &[route::Rule] {
    route.body.route().and_then(|spec| spec.rules.as_deref().ok()).unwrap_or_default()
}

fn has_rule(rules: &[route::Rule], name: &str) -> bool {
    rules.iter().any(|rule| rule.name.as_deref() == Some(name))
}

fn fits(policy: &impl Policy, route: Kind) -> bool {
    policy.refuses(route).is_none()
}
