//! Walks down one Gateway's levels, and at each combines the inherited policies with those that hold the target.
//! one that holds the level.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use serde_json::Value;

use super::envoy_gateway::{Finder, OnListener};
use crate::{
    api::{Object, ObjectRef},
    translate::{
        index::Reader,
        model::{
            client::Relay,
            policy::{Applied, Policies},
            security::Security,
            traffic::Traffic,
        },
        resolve::{
            Settings,
            fault::{Fault, Reason},
            members::Member,
            memo::RouteMemo,
            policy::{
                Policy,
                claims::{Claim, Closure, Holders, Holding},
                effective::{self, Effective, Level, Shared},
                policy_verdicts::PolicyVerdicts,
            },
            policy_verdict::PolicyVerdict,
            source_address::{self, SourceAddress},
        },
    },
};

/// A policy that is in force, with its peers.
pub(crate) struct Link<'a, T> {
    /// Its level, and then those that it is merged over.
    chain: Vec<Level<'a>>,
    effective: Arc<Effective<T>>,
}

impl<'a, T> Link<'a, T> {
    /// The oldest of the peers.
    fn head(&self) -> &Claim<'a> {
        &self.chain[0][0]
    }

    pub(crate) fn policy(&self) -> &ObjectRef {
        &self.head().reference
    }

    fn has(&self, claim: &Claim) -> bool {
        self.chain[0].iter().any(|peer| peer.reference == claim.reference)
    }

    /// The greater of two is the older, or else the first by name.
    pub(crate) fn seniority(&self) -> impl Ord {
        Reverse((&self.head().meta.created, &self.head().meta.key))
    }

    pub(crate) fn applied(&self) -> Result<&Arc<Applied<T>>, &Fault> {
        self.effective.applied.as_ref()
    }

    /// Whether it asks for a guard on this listener or rule by name.
    pub(crate) fn guards_section(&self, target: &ObjectRef, name: &str) -> bool {
        let mut targets = self.head().policy.targets.iter();
        self.head().is_guard()
            && targets.any(|each| each.object == *target && each.section.as_deref() == Some(name))
    }

    /// For the status of what it closes, which may be another namespace's, so it leaves out the policy's text.
    pub(super) fn failure(&self, reason: Reason) -> Fault {
        let cause =
            format!("{} cannot be applied, so what it guards is closed; its status says why", self.policy());
        Fault::new(reason, cause)
    }
}

/// The policies of one kind that are in force at one level.
pub(crate) struct Line<'a, T> {
    /// The enforced ones, and then at most one other.
    links: Vec<Rc<Link<'a, T>>>,
    /// At most one that is enforced and one that is not, since one is enough to close.
    closures: Vec<Closure>,
}

impl<T> Default for Line<'_, T> {
    fn default() -> Self {
        Self { links: Vec::new(), closures: Vec::new() }
    }
}

impl<T> Clone for Line<'_, T> {
    fn clone(&self) -> Self {
        Self { links: self.links.clone(), closures: self.closures.clone() }
    }
}

impl<'a, T> Line<'a, T> {
    pub(crate) fn links(&self) -> impl Iterator<Item = &Link<'a, T>> {
        self.links.iter().map(Rc::as_ref)
    }

    /// Why a guard that was asked for here is not among the links.
    pub(crate) fn closure(&self) -> Option<&Fault> {
        self.closures.first().map(|closure| &closure.cause)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.links.is_empty() && self.closures.is_empty()
    }

    /// Every policy that has a part in the links.
    pub(super) fn claims(&self) -> impl Iterator<Item = &Claim<'a>> {
        self.links().flat_map(|link| link.chain.iter().flatten())
    }

    /// Whether a guard is asked for that a route beside this one may be without.
    pub(super) fn has_optional_guard(&self) -> bool {
        self.claims().any(|claim| !claim.policy.enforced && claim.is_guard())
            || self.closures.iter().any(|closure| !closure.enforced)
    }
}

/// What a listener passes on to its routes.
#[derive(Clone, Default)]
pub(crate) struct Inherited<'a> {
    pub(super) traffic: Line<'a, Traffic>,
    pub(super) security: Line<'a, Security>,
    pub(super) relay: Relay,
    /// Address rules there judge the source of the connection.
    pub(super) by_source: bool,
    pub(super) foreign: OnListener<'a>,
}

impl Inherited<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.traffic.is_empty()
            && self.security.is_empty()
            && self.relay == Relay::default()
            && self.foreign.needs.is_empty()
    }

    pub(crate) fn policies(&self) -> Policies {
        valid(&self.traffic, &self.security)
    }

    /// Why its routes are closed for the sake of one of Envoy Gateway's policies.
    pub(crate) fn foreign_guard(&self) -> Option<Fault> {
        self.foreign.unguarded(self.security.claims())
    }

    /// Whether it passes on a guard that some of the listener's routes may be without.
    pub(crate) fn has_optional_guard(&self) -> bool {
        self.security.has_optional_guard() || !self.foreign.inherited(&[]).is_empty()
    }
}

/// Whether a level is merged over the less specific ones. Adding `cors` to a route must not take its login away.
fn inherits(level: &[Claim]) -> bool {
    level.iter().any(|claim| claim.policy.merge.is_some())
        || !level.is_empty() && level.iter().all(Claim::is_only_cors)
}

pub(super) fn valid(traffic: &Line<Traffic>, security: &Line<Security>) -> Policies {
    Policies {
        traffic: traffic.links().find_map(|link| link.applied().ok().cloned()),
        security: security.links().filter_map(|link| link.applied().ok().cloned()).collect(),
    }
}

pub(crate) struct Engine<'r, 'a> {
    pub reader: &'r Reader<'a>,
    pub settings: &'r Settings,
    pub memo: &'r mut RouteMemo,
    source: &'r SourceAddress<'r, 'a>,
    pub(super) policy_verdicts: PolicyVerdicts,
    pub foreign: Finder<'r, 'a>,
    /// By namespace, the policies that select by label.
    selectors: HashMap<Arc<str>, Vec<Claim<'a>>>,
    merges: HashMap<Vec<Vec<ObjectRef>>, Shared>,
    /// Each policy that another overrides, with that other, until [`Engine::settle`].
    overrides: Vec<(ObjectRef, ObjectRef)>,
    waiting: bool,
    /// Set whenever a route has a part in some policy's verdict.
    pub consulted: bool,
    /// The policies that were taken from the memo.
    pub memoized: BTreeSet<ObjectRef>,
}

impl<'r, 'a> Engine<'r, 'a> {
    pub(crate) fn new(
        reader: &'r Reader<'a>,
        settings: &'r Settings,
        memo: &'r mut RouteMemo,
        source: &'r SourceAddress<'r, 'a>,
    ) -> Self {
        let (policy_verdicts, selectors, merges, overrides, memoized) = Default::default();
        Self {
            reader,
            settings,
            memo,
            source,
            policy_verdicts,
            foreign: Finder::new(reader, settings),
            selectors,
            merges,
            overrides,
            waiting: false,
            consulted: false,
            memoized,
        }
    }

    /// Adds the verdicts, and returns whether a policy needs an on-demand object that is not known yet.
    pub(crate) fn finish(self, verdicts: &mut BTreeMap<ObjectRef, PolicyVerdict>) -> bool {
        self.policy_verdicts.0.iter().for_each(|(policy, verdict)| verdict.merge_into(policy, verdicts));
        self.waiting
    }

    /// For each member, what each of its listeners passes on.
    pub(crate) fn inherited(&mut self, members: &[Member]) -> Vec<Vec<Inherited<'a>>> {
        let (traffic, security) = (self.listeners(members).1, self.listeners(members).1);
        self.settle(|_| true);
        let foreign = self.foreign.on_listeners(members);
        let of_member = |((member, foreign), (traffic, security)): ((&Member, Vec<_>), (Vec<_>, Vec<_>))| {
            let all = member.listeners.iter().zip(traffic).zip(security).zip(foreign);
            all.map(|(((listener, traffic), security), foreign)| {
                let relay =
                    listener.client.as_ref().map(|client| client.http.http1.relay).unwrap_or_default();
                let by_source = !source_address::is_told(listener);
                // Its routes may not be looked at again, and the Service must go on following the policy.
                if by_source {
                    self.unknown_client(&security);
                }
                Inherited { traffic, security, relay, by_source, foreign }
            })
            .collect()
        };
        members.iter().zip(foreign).zip(traffic.into_iter().zip(security)).map(of_member).collect()
    }

    /// Why the policies' address rules cannot be applied to the sources of connections.
    pub(super) fn unknown_client(&mut self, security: &Line<'a, Security>) -> Option<Fault> {
        let mut failure = None;
        for link in security.links() {
            let authors = link.chain.iter().flatten().filter(|claim| names_addresses(&claim.policy.settings));
            // One that is invalid for now counts, so that a slip in it does not change the Service and back.
            let judges = match link.applied() {
                Ok(applied) => applied.authorization.as_ref().is_some_and(|rules| rules.judges_addresses()),
                Err(_) => authors.clone().next().is_some(),
            };
            if judges && let Some(fault) = self.source.require(authors.map(|it| &*it.meta.key.namespace)) {
                self.refuse(link, fault);
                failure.get_or_insert_with(|| link.failure(Reason::Invalid));
            }
        }
        failure
    }

    /// The policies of one kind on the Gateway, and on each listener of each member. [`Engine::settle`] must follow.
    pub(crate) fn listeners<T: Policy>(
        &mut self,
        members: &[Member],
    ) -> (Line<'a, T>, Vec<Vec<Line<'a, T>>>) {
        let mut gateway = Line::default();
        let mut lines = Vec::with_capacity(members.len());
        for (position, member) in members.iter().enumerate() {
            let reference = &member.reference;
            let object = self.reader.object(reference.kind, &reference.key).filter(|_| member.allowed);
            let has = |name: &str| member.listeners.iter().any(|listener| listener.verdict.name == name);
            let holders = object.map_or_else(Holders::default, |object| {
                let claims = self.claims(object, self.reader.policies(reference));
                self.holders::<T>(object, has, &claims)
            });
            let whole = self.descend(&gateway, holders.of_whole());
            let each = member
                .listeners
                .iter()
                .map(|each| self.descend(&whole, holders.of_sections(&[&each.verdict.name])));
            lines.push(each.collect());
            if position == 0 {
                gateway = whole;
            }
        }
        (gateway, lines)
    }

    /// The policies of any kind that name the target or select it.
    pub(super) fn claims(
        &mut self,
        target: &Object,
        naming: impl Iterator<Item = &'a Object>,
    ) -> Vec<Claim<'a>> {
        let (reader, key) = (self.reader, &target.meta.key);
        let selectors = (self.selectors.entry(key.namespace.clone()))
            .or_insert_with(|| reader.selectors(key).filter_map(Claim::new).collect());
        let selecting = selectors.iter().filter(|claim| claim.selects(target)).cloned();
        naming.filter_map(Claim::new).chain(selecting).collect()
    }

    pub(super) fn holders<T: Policy>(
        &mut self,
        target: &Object,
        has_section: impl Fn(&str) -> bool,
        claims: &[Claim<'a>],
    ) -> Holders<'a> {
        let claims = claims.iter().filter(|claim| claim.reference.kind == T::KIND).collect();
        Holders::new(target, has_section, claims, &mut self.policy_verdicts)
    }

    /// What is in force at a target. Nothing replaces an enforced policy, or merges over it.
    pub(super) fn descend<T: Policy>(
        &mut self,
        inherited: &Line<'a, T>,
        holding: Holding<'a>,
    ) -> Line<'a, T> {
        let mut line = inherited.clone();
        let is_new = |claim: &Claim| !inherited.links().any(|link| link.has(claim));
        if holding.claims.iter().any(is_new) {
            let parent = line.links.pop_if(|last| !last.head().policy.enforced);
            let (mut enforced, others): (Level, Level) =
                holding.claims.into_iter().partition(|claim| claim.policy.enforced);
            if !inherits(&enforced) && !inherits(&others) {
                line.closures.retain(|closure| closure.enforced);
            }
            enforced.retain(is_new);
            // Merging would make the inherited guards enforced, so they stay a link of their own.
            let stands_aside =
                enforced.iter().all(|claim| claim.is_only_cors() && claim.policy.merge.is_none());
            if !enforced.is_empty() {
                line.links.push(Rc::new(self.link(enforced, parent.as_deref().filter(|_| !stands_aside))));
            }
            if others.is_empty() {
                line.links.extend(parent.filter(|_| stands_aside));
            } else {
                line.links.push(Rc::new(self.link(others, parent.as_deref())));
            }
        }
        for closure in holding.closures {
            if line.closures.iter().all(|held| held.enforced != closure.enforced) {
                line.closures.push(closure);
            }
        }
        line
    }

    /// Puts a level in the place of `parent`, or merges it over that, and notes what became of each policy.
    fn link<T: Policy>(&mut self, level: Level<'a>, parent: Option<&Link<'a, T>>) -> Link<'a, T> {
        let is_other = |claim: &&Claim| level.iter().all(|own| own.reference != claim.reference);
        let above = parent.iter().flat_map(|parent| &parent.chain);
        let mut above: Vec<Level> =
            above.map(|each| each.iter().filter(is_other).cloned().collect()).collect();
        above.retain(|each| !each.is_empty());
        let merges = inherits(&level);
        let chain: Vec<_> = [level].into_iter().chain(above.iter().filter(|_| merges).cloned()).collect();
        let effective = self.effective::<T>(&chain);
        let overridden = match merges {
            true if effective.applied.is_ok() => usize::from(effective.alters),
            _ => usize::MAX,
        };

        self.waiting |= effective.waiting;
        effective
            .verdicts
            .iter()
            .for_each(|(policy, verdict)| verdict.merge_into(policy, &mut self.policy_verdicts.0));
        for holder in &chain[0] {
            let overridden = above.iter().take(overridden).flatten();
            self.overrides
                .extend(overridden.map(|claim| (claim.reference.clone(), holder.reference.clone())));
            self.policy_verdicts.of(holder).unresolved.clone_from(&effective.unresolved);
            self.policy_verdicts.of(holder).applies |= effective.applied.is_ok();
            if let Some((_, fault)) =
                effective.refusals.iter().find(|(policy, _)| *policy == holder.reference)
            {
                self.policy_verdicts.refuse(holder, fault.clone());
            }
        }
        Link { chain, effective }
    }

    /// A merge depends on the Gateway, so it is worked out once each time that the Gateway is resolved.
    fn effective<T: Policy>(&mut self, chain: &[Level<'a>]) -> Arc<Effective<T>> {
        if let [level] = chain
            && let [only] = &level[..]
        {
            self.memoized.insert(only.reference.clone());
            return self.memo.policies.get(self.reader, self.settings, only);
        }
        let key =
            chain.iter().map(|level| level.iter().map(|claim| claim.reference.clone()).collect()).collect();
        let held = self.merges.entry(key).or_insert_with(|| {
            let own = self.reader.fork();
            let effective = effective::resolve::<T>(&own, self.settings, chain);
            self.reader.join(own);
            Arc::new(effective)
        });
        effective::downcast(held)
    }

    /// Tells a policy in force that it cannot do all that it asks for.
    pub(crate) fn refuse<T>(&mut self, link: &Link<'a, T>, fault: Fault) {
        self.consulted = true;
        link.chain[0].iter().for_each(|claim| self.policy_verdicts.refuse(claim, fault.clone()));
    }

    /// Records the overrides since the last call, by those policies that took effect after all.
    pub(crate) fn settle(&mut self, took_effect: impl Fn(&ObjectRef) -> bool) {
        for (overridden, by) in self.overrides.drain(..).filter(|(_, by)| took_effect(by)) {
            if let Some(verdict) = self.policy_verdicts.0.get_mut(&overridden) {
                verdict.overridden_by.insert(by.key);
            }
        }
    }
}

/// Whether a SecurityPolicy's settings, valid or not, have `clientCIDRs` that are not for every address.
fn names_addresses(settings: &Value) -> bool {
    let rules = settings["authorization"]["rules"].as_array().into_iter().flatten();
    let mut blocks = rules.filter_map(|rule| rule["principal"]["clientCIDRs"].as_array()).flatten();
    blocks.any(|block| block.as_str().is_none_or(|block| !block.ends_with("/0")))
}
