//! A route and what its listeners pass on in; for each listener, the route's model with its policies out.

use std::sync::{Arc, Weak};

use super::{
    Engine, Inherited, Line, Policy,
    claims::Claim,
    engine::valid,
    envoy_gateway::{Attached, Needs, OnListener},
};
use crate::{
    api::{Kind, Object, ObjectRef, route},
    translate::{
        model::{
            Backend, BackendProtocol, Route, Rules, Weighted,
            client::Relay,
            http::{Entry, Rule},
            policy::Policies,
            security::Security,
            traffic::Traffic,
        },
        resolve::{
            Fault, Reason, ResolvedRoute,
            budget::Size,
            placeholder::{Placeholder, has_guard_filter},
        },
    },
};

/// What holds for one rule.
#[derive(Debug, Clone, PartialEq)]
struct Choice {
    policies: Policies,
    /// Why a guard cannot be applied.
    closed: Option<Fault>,
    /// A broader rule may lack one of its guards, and so must not get its requests.
    guarded: bool,
    relay: Relay,
}

pub(crate) struct AppliedRoute {
    pub route: Arc<Route>,
    pub size: Arc<Size>,
    /// Why some of it is closed for the sake of a guard.
    pub closed: Option<Fault>,
}

/// What is in force on a route, or on one of its rules.
struct InForce<'a> {
    traffic: Line<'a, Traffic>,
    security: Line<'a, Security>,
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

/// The models that were made of one route. An unchanged one must keep its address, by which its encoding is kept.
#[derive(Debug, Default)]
pub(crate) struct RouteVariants {
    variants: Vec<RouteVariant>,
    /// The last few, each with the rules that it has.
    placeholders: Vec<(Box<[bool]>, Arc<Placeholder>)>,
}

#[derive(Debug)]
struct RouteVariant {
    base: Arc<Route>,
    choices: Vec<Choice>,
    /// It lasts for as long as some Gateway's model has it.
    route: Weak<Route>,
    size: Arc<Size>,
}

impl RouteVariants {
    /// See [`Placeholder::new`].
    pub(crate) fn placeholder(&mut self, route: &ResolvedRoute, guarded: &[bool]) -> Arc<Placeholder> {
        if let Some((_, held)) = self.placeholders.iter().find(|(rules, _)| **rules == *guarded) {
            return held.clone();
        }
        // One is for the route's own guards, and one for a listener's.
        self.placeholders.truncate(1);
        self.placeholders.insert(0, (guarded.into(), Arc::new(Placeholder::new(route, guarded))));
        self.placeholders[0].1.clone()
    }

    fn get(&mut self, base: &Arc<Route>, widened: &[Entry], choices: Vec<Choice>) -> AppliedRoute {
        let is_guarded = |entry: &&Entry| choice_for(&choices, entry).guarded;
        let widened: Vec<_> = widened.iter().filter(is_guarded).collect();
        let closed = choices.iter().find_map(|choice| choice.closed.clone()).or_else(|| {
            let position = widened.first()?.rule.position;
            let cause = format!(
                "rule {position} is guarded and has an invalid match, so all requests that it might match are refused"
            );
            Some(Fault::new(Reason::GuardedRouteNotServed, cause))
        });
        self.variants.retain(|variant| variant.route.strong_count() > 0);
        let held = self
            .variants
            .iter()
            .find(|variant| Arc::ptr_eq(&variant.base, base) && variant.choices == choices);
        if let Some((route, variant)) = held.and_then(|variant| Some((variant.route.upgrade()?, variant))) {
            return AppliedRoute { route, size: variant.size.clone(), closed };
        }
        let route = Arc::new(apply_policies(base, &widened, &choices));
        let size = Arc::new(Size::of(&route));
        self.variants.push(RouteVariant {
            base: base.clone(),
            choices,
            route: Arc::downgrade(&route),
            size: size.clone(),
        });
        AppliedRoute { route, size, closed }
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
        if places.len() == 0 || (own.is_empty() && places.clone().all(|(_, inherited)| inherited.is_empty()))
        {
            return Vec::new();
        }
        let rules = rules_of(object);
        let has = |name: &str| has_rule(rules, name);
        let traffic = self.holders::<Traffic>(object, has, &own.claims);
        let security = self.holders::<Security>(object, has, &own.claims);
        let is_uniform = !traffic.has_sections() && !security.has_sections() && !own.foreign.has_sections();
        let mut with_policies = Vec::with_capacity(places.len());
        for (base, inherited) in places {
            let whole = InForce {
                traffic: self.descend(&inherited.traffic, traffic.of_whole()),
                security: self.descend(&inherited.security, security.of_whole()),
                foreign: inherited.foreign.inherited(&own.elsewhere).beneath(&own.foreign, None, true),
            };
            let mut choose = |rules: &[route::Rule]| {
                let names: Vec<_> = rules.iter().filter_map(|rule| rule.name.as_deref()).collect();
                let beneath = |needs: Needs<'a>, name: &&str| needs.beneath(&own.foreign, Some(name), true);
                let in_force = InForce {
                    traffic: self.descend(&whole.traffic, traffic.of_sections(&names)),
                    security: self.descend(&whole.security, security.of_sections(&names)),
                    foreign: names.iter().fold(whole.foreign.clone(), beneath),
                };
                self.choose(object, &own, inherited, &in_force)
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
        let guards =
            own.claims.iter().filter(|claim| claim.reference.kind == Security::KIND && claim.is_guard());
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
        let InForce { traffic, security, foreign } = in_force;
        let unknown_client = inherited.by_source.then(|| self.unknown_client(security)).flatten();
        let closed =
            self.closes(route, traffic).or(self.closes(route, security)).or(unknown_client).or_else(|| {
                let is_own = |claim: &Claim| own.claims.iter().any(|own| own.reference == claim.reference);
                let claims = security.claims().filter(|_| !foreign.is_empty());
                foreign.unmet(
                    &inherited.foreign,
                    &claims.map(|claim| (claim, is_own(claim))).collect::<Vec<_>>(),
                )
            });
        let mut policies = valid(traffic, security);
        policies.traffic.take_if(|traffic| !fits(&traffic.value, route.kind));
        policies.security.retain(|layer| fits(&layer.value, route.kind));
        let guarded = closed.is_some() || security.has_optional_guard();
        Choice { policies, closed, guarded, relay: inherited.relay }
    }

    fn closes<T: Policy>(&mut self, route: &Object, line: &Line<'a, T>) -> Option<Fault> {
        let mut failure = None;
        for link in line.links() {
            let reason = match link.applied().map(|applied| applied.refuses(route.kind)) {
                Ok(None) => continue,
                Ok(Some(fault)) => {
                    let cause = format!("on {}, {}", route.reference(), fault.at("spec"));
                    self.refuse(link, Fault::new(Reason::Invalid, cause));
                    Reason::Invalid
                }
                Err(fault) => fault.reason,
            };
            failure = failure.or_else(|| T::FAILS_CLOSED.then(|| link.failure(reason)));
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

/// `choices` has one for each rule, or one for all.
fn choice_for<'c>(choices: &'c [Choice], entry: &Entry) -> &'c Choice {
    choices.get(entry.rule.position).unwrap_or(&choices[0])
}

/// `widened` are the placeholders for the invalid matches of its guarded rules.
fn apply_policies(base: &Route, widened: &[&Entry], choices: &[Choice]) -> Route {
    let mut policies = Policies::default();
    let rules = match &base.rules {
        Rules::Http(entries) => {
            let of_rule = entries.chunk_by(|a, b| Arc::ptr_eq(&a.rule, &b.rule)).flat_map(|entries| {
                let rule = Arc::new(apply_rule_policies(&entries[0].rule, choice_for(choices, &entries[0])));
                entries.iter().map(move |entry| Entry { rule: rule.clone(), ..entry.clone() })
            });
            Rules::Http(of_rule.chain(widened.iter().copied().cloned()).collect())
        }
        Rules::Stream(shares) => {
            let mut shares = if choices[0].closed.is_some() { Vec::new() } else { shares.clone() };
            policies = choices[0].policies.clone();
            shares.iter_mut().for_each(|share| shape(share, &choices[0]));
            Rules::Stream(shares)
        }
    };
    let own = choices.iter().flat_map(|choice| choice.policies.backends()).collect();
    Route { policies, ..Route::new(base.name.clone(), base.hostnames.clone(), rules) }.with_backends(own)
}

fn apply_rule_policies(base: &Rule, choice: &Choice) -> Rule {
    let mut rule = match choice.closed.is_some() {
        _ if base.placeholder.is_some() => return base.clone(),
        true => Rule { name: base.name.clone(), position: base.position, grpc: base.grpc, ..Rule::default() },
        false => base.clone(),
    };
    rule.policies = choice.policies.clone();
    rule.destinations.iter_mut().for_each(|destination| shape(&mut destination.share, choice));
    rule
}

/// Gives a backend the cluster that it shares with every other rule under the same policy.
fn shape(share: &mut Weighted, choice: &Choice) {
    let Some(backend) = &mut share.backend else { return };
    let traffic = choice.policies.traffic.clone().filter(|traffic| traffic.shapes_clusters());
    let relay = if backend.protocol == BackendProtocol::Http1 { choice.relay } else { Relay::default() };
    let mut name = backend.name.to_string();
    name.extend(
        relay.trailers.then_some("/trailers").into_iter().chain(relay.header_case.then_some("/case")),
    );
    name.extend(traffic.iter().flat_map(|traffic| ["/policy/", &traffic.name]));
    if *name != *backend.name {
        *backend = Arc::new(Backend { name: name.into(), relay, traffic, ..(**backend).clone() });
    }
}

impl Policies {
    /// An estimate of the bytes that they add to each of Envoy's routes.
    pub(in crate::translate::resolve) fn size(&self) -> usize {
        let traffic = self.traffic.iter().map(|traffic| traffic.size());
        traffic.chain(self.security.iter().map(|layer| layer.size())).sum()
    }

    fn backends(&self) -> impl Iterator<Item = Arc<Backend>> {
        let traffic = self.traffic.iter().flat_map(|traffic| traffic.backends());
        traffic.chain(self.security.iter().flat_map(|layer| layer.backends()))
    }
}
