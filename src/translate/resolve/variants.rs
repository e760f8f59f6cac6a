//! Makes the models of one route under different policies, and its placeholders, and keeps them for reuse.

use std::sync::{Arc, Weak};

use super::{
    budget::Size,
    fault::{Fault, Reason},
    policy::Policy,
    route::ResolvedRoute,
    widening::refusing,
};
use crate::translate::model::{
    Backend, BackendProtocol, Route, Rules, Weighted,
    client::Relay,
    http::{Entry, Rule},
    policy::Policies,
};

/// What holds for one rule.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Choice {
    pub policies: Policies,
    /// Why a guard cannot be applied.
    pub closed: Option<Fault>,
    /// A broader rule may lack one of its guards, and so must not get its requests.
    pub guarded: bool,
    pub relay: Relay,
    /// The route is another namespace's than the Gateway's, whose budget for connections its mirrors must not take.
    pub bounds_mirrors: bool,
}

pub(super) struct AppliedRoute {
    pub route: Arc<Route>,
    pub size: Arc<Size>,
    /// Why some of it is closed for the sake of a guard.
    pub closed: Option<Fault>,
}

/// The models that were made of one route. An unchanged one must keep its address, by which its encoding is kept.
#[derive(Debug, Default)]
pub(super) struct RouteVariants {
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
    pub(super) fn placeholder(&mut self, route: &ResolvedRoute, guarded: &[bool]) -> Arc<Placeholder> {
        if let Some((_, held)) = self.placeholders.iter().find(|(rules, _)| **rules == *guarded) {
            return held.clone();
        }
        // One is for the route's own guards, and one for a listener's.
        self.placeholders.truncate(1);
        self.placeholders.insert(0, (guarded.into(), Arc::new(Placeholder::new(route, guarded))));
        self.placeholders[0].1.clone()
    }

    pub(super) fn get(&mut self, base: &Arc<Route>, widened: &[Entry], choices: Vec<Choice>) -> AppliedRoute {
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
    Route { policies, ..Route::new(base.name.clone(), base.hostnames.clone(), rules) }
        .with_backends(own)
        .pooled_for_hash()
}

fn apply_rule_policies(base: &Rule, choice: &Choice) -> Rule {
    let mut rule = match choice.closed.is_some() {
        _ if base.placeholder.is_some() => return base.clone(),
        true => Rule { name: base.name.clone(), position: base.position, grpc: base.grpc, ..Rule::default() },
        false => base.clone(),
    };
    rule.policies = choice.policies.clone();
    let outranks = rule.policies.traffic.as_ref().map(|traffic| traffic.outranks).unwrap_or_default();
    rule.request_timeout.take_if(|_| outranks.request_timeout);
    rule.retry.take_if(|_| outranks.retry);
    if choice.bounds_mirrors {
        let own = rule.destinations.iter_mut().filter_map(|destination| destination.filters.as_deref_mut());
        for mirror in own.chain([&mut rule.filters]).flat_map(|filters| &mut filters.mirrors) {
            mirror.backend = Arc::new(mirror.backend.bounded_mirror());
        }
    }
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

/// A route with only its guarded rules, each of which refuses its requests. It has no backend, no policy and none of
/// the author's regular expressions.
#[derive(Debug)]
pub(super) struct Placeholder {
    pub route: Arc<Route>,
    pub size: Size,
}

impl Placeholder {
    /// `guarded` has a flag for each rule, or one for all.
    fn new(route: &ResolvedRoute, guarded: &[bool]) -> Self {
        let model = &route.model;
        let rules = match &model.rules {
            Rules::Http(entries) => {
                let is_guarded = |entry: &&Entry| *guarded.get(entry.rule.position).unwrap_or(&guarded[0]);
                Rules::Http(entries.iter().chain(&route.widened).filter(is_guarded).map(refusing).collect())
            }
            Rules::Stream(_) => Rules::Stream(Vec::new()),
        };
        let route = Arc::new(Route::new(model.name.clone(), model.hostnames.clone(), rules));
        Self { size: Size::of(&route), route }
    }
}
