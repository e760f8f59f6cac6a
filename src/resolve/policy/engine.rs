//! The walk down one Gateway's levels: at each, what was inherited and the holder in; what is in force out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use super::{
    Policy,
    claims::{Claim, Holders},
    effective::{self, Effective, Shared},
    ledger::Ledger,
};
use crate::{
    api::{Object, ObjectRef},
    index::Reader,
    model::{
        client::Relay,
        policy::{Applied, Policies},
        security::Security,
        traffic::Traffic,
    },
    resolve::{Fault, PolicyVerdict, RouteMemo, Settings, members::Member},
};

/// A policy that is in force.
pub struct Link<'a, T> {
    /// It, and then those that it is merged over.
    chain: Vec<Claim<'a>>,
    effective: Arc<Effective<T>>,
}

impl<T> Link<'_, T> {
    pub fn policy(&self) -> &ObjectRef {
        &self.chain[0].reference
    }

    /// The greater of two is the older, or else the first by name.
    pub fn seniority(&self) -> impl Ord {
        Reverse((&self.chain[0].meta.created, &self.chain[0].meta.key))
    }

    pub fn applied(&self) -> Result<&Arc<Applied<T>>, &Fault> {
        self.effective.applied.as_ref()
    }
}

/// The policies of one kind that are in force at one level: the enforced ones, and then at most one other.
pub struct Line<'a, T>(Vec<Rc<Link<'a, T>>>);

impl<T> Default for Line<'_, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Clone for Line<'_, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<'a, T> Line<'a, T> {
    pub fn links(&self) -> impl Iterator<Item = &Link<'a, T>> {
        self.0.iter().map(Rc::as_ref)
    }
}

/// What a listener passes on to its routes.
#[derive(Clone, Default)]
pub struct Inherited<'a> {
    pub(super) traffic: Line<'a, Traffic>,
    pub(super) security: Line<'a, Security>,
    pub(super) relay: Relay,
}

impl Inherited<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.traffic.0.is_empty() && self.security.0.is_empty() && self.relay == Relay::default()
    }

    /// Those that are valid.
    pub fn policies(&self) -> Policies {
        Policies {
            traffic: self.traffic.links().find_map(|link| link.applied().ok().cloned()),
            security: self.security.links().filter_map(|link| link.applied().ok().cloned()).collect(),
        }
    }
}

pub struct Engine<'r, 'a> {
    pub reader: &'r Reader<'a>,
    pub settings: &'r Settings,
    pub memo: &'r mut RouteMemo,
    pub(super) ledger: Ledger,
    /// By namespace, the policies that select by label.
    selectors: HashMap<Arc<str>, Vec<Claim<'a>>>,
    merges: HashMap<Vec<ObjectRef>, Shared>,
    /// Each policy that another overrides, with that other, until [`Engine::settle`].
    overrides: Vec<(ObjectRef, ObjectRef)>,
    waiting: bool,
    /// Set whenever a route has a part in some policy's verdict.
    pub consulted: bool,
    /// The policies that were taken from the memo.
    pub memoized: BTreeSet<ObjectRef>,
}

impl<'r, 'a> Engine<'r, 'a> {
    pub fn new(reader: &'r Reader<'a>, settings: &'r Settings, memo: &'r mut RouteMemo) -> Self {
        let (ledger, selectors, merges, overrides, memoized) = Default::default();
        Self {
            reader,
            settings,
            memo,
            ledger,
            selectors,
            merges,
            overrides,
            waiting: false,
            consulted: false,
            memoized,
        }
    }

    /// Adds the verdicts, and returns whether a policy needs an on-demand object that is not known yet.
    pub fn finish(self, verdicts: &mut BTreeMap<ObjectRef, PolicyVerdict>) -> bool {
        self.ledger.0.iter().for_each(|(policy, verdict)| verdict.merge_into(policy, verdicts));
        self.waiting
    }

    /// For each member, what each of its listeners passes on.
    pub fn inherited(&mut self, members: &[Member]) -> Vec<Vec<Inherited<'a>>> {
        let (traffic, security) = (self.listeners(members).1, self.listeners(members).1);
        self.settle(|_| true);
        let of_member = |(member, (traffic, security)): (&Member, (Vec<_>, Vec<_>))| {
            let clients = member.listeners.iter().map(|listener| listener.client.as_ref());
            let relays =
                clients.map(|client| client.map(|client| client.http.http1.relay).unwrap_or_default());
            let all = traffic.into_iter().zip(security).zip(relays);
            all.map(|((traffic, security), relay)| Inherited { traffic, security, relay }).collect()
        };
        members.iter().zip(traffic.into_iter().zip(security)).map(of_member).collect()
    }

    /// The policies of one kind on the Gateway, and on each listener of each member. [`Engine::settle`] must follow.
    pub fn listeners<T: Policy>(&mut self, members: &[Member]) -> (Line<'a, T>, Vec<Vec<Line<'a, T>>>) {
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
            let whole = self.descend(&gateway, holders.of(None));
            let each = member
                .listeners
                .iter()
                .map(|each| self.descend(&whole, holders.of(Some(&each.verdict.name))));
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
        Holders::new(target, has_section, claims, &mut self.ledger)
    }

    /// What is in force at a target that `holder` holds. Nothing replaces an enforced policy, or merges over it.
    pub(super) fn descend<T: Policy>(
        &mut self,
        inherited: &Line<'a, T>,
        holder: Option<&Claim<'a>>,
    ) -> Line<'a, T> {
        let mut line = inherited.clone();
        let in_force = |holder: &&Claim| inherited.links().any(|link| *link.policy() == holder.reference);
        let Some(holder) = holder.filter(|holder| !in_force(holder)) else { return line };
        let parent = line.0.pop_if(|last| !last.chain[0].policy.enforced);
        let above = parent
            .iter()
            .flat_map(|parent| &parent.chain)
            .filter(|claim| claim.reference != holder.reference);
        let merges = holder.policy.merge.is_some();
        let chain: Vec<_> = [holder].into_iter().chain(above.clone().filter(|_| merges)).cloned().collect();
        let effective = self.effective::<T>(&chain);
        let overridden = match merges {
            true if effective.applied.is_ok() => usize::from(effective.alters),
            _ => usize::MAX,
        };
        self.overrides
            .extend(above.take(overridden).map(|claim| (claim.reference.clone(), holder.reference.clone())));

        self.waiting |= effective.waiting;
        effective
            .verdicts
            .iter()
            .for_each(|(policy, verdict)| verdict.merge_into(policy, &mut self.ledger.0));
        self.ledger.of(holder).unresolved.clone_from(&effective.unresolved);
        match &effective.applied {
            Ok(_) => self.ledger.of(holder).applies = true,
            Err(fault) => self.ledger.refuse(holder, fault.clone()),
        }
        line.0.push(Rc::new(Link { chain, effective }));
        line
    }

    /// A merge depends on the Gateway, so it is worked out once each time that the Gateway is resolved.
    fn effective<T: Policy>(&mut self, chain: &[Claim<'a>]) -> Arc<Effective<T>> {
        if let [only] = chain {
            self.memoized.insert(only.reference.clone());
            return self.memo.policies.get(self.reader, self.settings, only);
        }
        let key = chain.iter().map(|claim| claim.reference.clone()).collect();
        let held = self.merges.entry(key).or_insert_with(|| {
            let own = self.reader.fork();
            let effective = effective::resolve::<T>(&own, self.settings, chain);
            self.reader.join(own);
            Arc::new(effective)
        });
        effective::downcast(held)
    }

    /// Tells a policy in force that it cannot do all that it asks for.
    pub fn refuse<T>(&mut self, link: &Link<'a, T>, fault: Fault) {
        self.consulted = true;
        self.ledger.refuse(&link.chain[0], fault);
    }

    /// Records the overrides since the last call, by those policies that took effect after all.
    pub fn settle(&mut self, took_effect: impl Fn(&ObjectRef) -> bool) {
        for (overridden, by) in self.overrides.drain(..).filter(|(_, by)| took_effect(by)) {
            if let Some(verdict) = self.ledger.0.get_mut(&overridden) {
                verdict.overridden_by.insert(by.key);
            }
        }
    }
}
