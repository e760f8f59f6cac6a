//! A route and what its listeners pass on in; for each listener, the route's model with its policies out.

use std::sync::{Arc, Weak};

use super::{Engine, Inherited, Line, Policy, claims::Holders};
use crate::{
    api::{Kind, Object},
    model::{
        Backend, BackendProtocol, Route, Rules, Weighted,
        client::Relay,
        http::{Entry, Rule},
        policy::Policies,
        security::Security,
        traffic::Traffic,
    },
    resolve::{Fault, Reason, ResolvedRoute, budget::Size},
};

/// What holds for one rule.
#[derive(Debug, Clone, PartialEq)]
struct Choice {
    policies: Policies,
    /// A policy that fails closed is invalid.
    closed: bool,
    relay: Relay,
}

pub struct Dressed {
    pub route: Arc<Route>,
    pub size: Arc<Size>,
}

/// The models that were made of one route. An unchanged one must keep its address, by which its encoding is kept.
#[derive(Debug, Default)]
pub struct Wardrobe(Vec<Outfit>);

#[derive(Debug)]
struct Outfit {
    base: Arc<Route>,
    choices: Vec<Choice>,
    /// It lasts for as long as some Gateway's model has it.
    route: Weak<Route>,
    size: Arc<Size>,
}

impl Wardrobe {
    fn get(&mut self, base: &Arc<Route>, choices: Vec<Choice>) -> Dressed {
        self.0.retain(|outfit| outfit.route.strong_count() > 0);
        let held = self.0.iter().find(|outfit| Arc::ptr_eq(&outfit.base, base) && outfit.choices == choices);
        if let Some((route, outfit)) = held.and_then(|outfit| Some((outfit.route.upgrade()?, outfit))) {
            return Dressed { route, size: outfit.size.clone() };
        }
        let route = Arc::new(dress(base, &choices));
        let size = Arc::new(Size::of(&route));
        self.0.push(Outfit {
            base: base.clone(),
            choices,
            route: Arc::downgrade(&route),
            size: size.clone(),
        });
        Dressed { route, size }
    }
}

impl<'a> Engine<'_, 'a> {
    /// Takes the route's model on each of its listeners, with what that listener passes on. Gives nothing if no
    /// policy concerns the route. [`Engine::settle`] must follow.
    pub fn dress<'p>(
        &mut self,
        object: &Object,
        route: &ResolvedRoute,
        places: impl ExactSizeIterator<Item = (&'p Arc<Route>, &'p Inherited<'a>)> + Clone,
    ) -> Vec<Dressed>
    where
        'a: 'p,
    {
        let reader = self.reader;
        let claims =
            self.claims(object, route.named_by.iter().filter_map(|each| reader.object(each.kind, &each.key)));
        self.consulted |= !claims.is_empty();
        if places.len() == 0
            || (claims.is_empty() && places.clone().all(|(_, inherited)| inherited.is_empty()))
        {
            return Vec::new();
        }
        let rules = object.body.route().and_then(|spec| spec.rules.as_deref().ok()).unwrap_or_default();
        let has = |name: &str| rules.iter().any(|rule| rule.name.as_deref() == Some(name));
        let (traffic, security) =
            (self.holders::<Traffic>(object, has, &claims), self.holders::<Security>(object, has, &claims));
        let mut dressed = Vec::with_capacity(places.len());
        for (base, inherited) in places {
            let whole = Inherited {
                traffic: self.descend(&inherited.traffic, traffic.of(None)),
                security: self.descend(&inherited.security, security.of(None)),
                relay: inherited.relay,
            };
            let choices = match base.rules {
                _ if !traffic.has_sections() && !security.has_sections() => vec![self.choose(object, &whole)],
                Rules::Http(_) => {
                    let each = |at| self.choose_for(object, &whole, &rules[at..=at], (&traffic, &security));
                    (0..rules.len()).map(each).collect()
                }
                // The rules of these routes are pooled, so a policy on any of them holds for all.
                Rules::Stream(_) => vec![self.choose_for(object, &whole, rules, (&traffic, &security))],
            };
            dressed.push(self.memo.wardrobe(&route.reference).get(base, choices));
        }
        dressed
    }

    fn choose_for(
        &mut self,
        route: &Object,
        whole: &Inherited<'a>,
        rules: &[crate::api::route::Rule],
        (traffic, security): (&Holders<'a>, &Holders<'a>),
    ) -> Choice {
        let names = || rules.iter().filter_map(|rule| rule.name.as_deref());
        let own = Inherited {
            traffic: self.descend(&whole.traffic, names().find_map(|name| traffic.of(Some(name)))),
            security: self.descend(&whole.security, names().find_map(|name| security.of(Some(name)))),
            relay: whole.relay,
        };
        self.choose(route, &own)
    }

    fn choose(&mut self, route: &Object, in_force: &Inherited<'a>) -> Choice {
        let closed = self.closes(route, &in_force.traffic) | self.closes(route, &in_force.security);
        let mut policies = in_force.policies();
        policies.traffic.take_if(|traffic| !fits(&traffic.value, route.kind));
        policies.security.retain(|layer| fits(&layer.value, route.kind));
        Choice { policies, closed, relay: in_force.relay }
    }

    fn closes<T: Policy>(&mut self, route: &Object, line: &Line<'a, T>) -> bool {
        let mut fails = false;
        for link in line.links() {
            let refusal = link.applied().ok().and_then(|applied| applied.refuses(route.kind));
            fails |= link.applied().is_err() || refusal.is_some();
            if let Some(fault) = refusal {
                let cause = format!("on {}, {}", route.reference(), fault.at("spec"));
                self.refuse(link, Fault::new(Reason::Invalid, cause));
            }
        }
        fails && T::FAILS_CLOSED
    }
}

fn fits(policy: &impl Policy, route: Kind) -> bool {
    policy.refuses(route).is_none()
}

/// `choices` has one for each rule, or one for all.
fn dress(base: &Route, choices: &[Choice]) -> Route {
    let choice = |position: usize| choices.get(position).unwrap_or(&choices[0]);
    let mut policies = Policies::default();
    let rules = match &base.rules {
        Rules::Http(entries) => {
            let of_rule = entries.chunk_by(|a, b| a.rule.position == b.rule.position).flat_map(|entries| {
                let rule = Arc::new(dress_rule(&entries[0].rule, choice(entries[0].rule.position)));
                entries.iter().map(move |entry| Entry { rule: rule.clone(), ..entry.clone() })
            });
            Rules::Http(of_rule.collect())
        }
        Rules::Stream(shares) => {
            let mut shares = if choice(0).closed { Vec::new() } else { shares.clone() };
            policies = choice(0).policies.clone();
            shares.iter_mut().for_each(|share| shape(share, choice(0)));
            Rules::Stream(shares)
        }
    };
    let own = choices.iter().flat_map(|choice| choice.policies.backends()).collect();
    Route { policies, ..Route::new(base.name.clone(), base.hostnames.clone(), rules) }.with_backends(own)
}

fn dress_rule(base: &Rule, choice: &Choice) -> Rule {
    let mut rule = match choice.closed {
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
    pub(in crate::resolve) fn size(&self) -> usize {
        let traffic = self.traffic.iter().map(|traffic| traffic.size());
        traffic.chain(self.security.iter().map(|layer| layer.size())).sum()
    }

    fn backends(&self) -> impl Iterator<Item = Arc<Backend>> {
        let traffic = self.traffic.iter().flat_map(|traffic| traffic.backends());
        traffic.chain(self.security.iter().flat_map(|layer| layer.backends()))
    }
}
