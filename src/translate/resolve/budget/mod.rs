//! Decides which of the Gateways' listeners and routes do not fit the limits.
//!
//! A Gateway has limits of its own, on its routes, its encoded size and the regular expressions of one request. It
//! shares its Envoys' memory with the rest of its fleet, by namespace. Whatever is served stays served, and the edit
//! that does not fit is the one refused.
//!
//! Resolving a Gateway hands in [`Bids`], and [`Budgets`] keeps them. So an edit resolves another Gateway again only if
//! it changes what that one is refused.

mod claim;
mod cost;
mod fleet;
mod limits;
mod reservation;
mod size;
mod tally;
mod work;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use ahash::HashMap;
pub(crate) use fleet::{Decision, OverBudget};
pub(crate) use limits::Excess;
use serde_json::Value;
pub(super) use size::{Size, largest_context};

use self::{
    claim::{Claim, Claimant},
    fleet::{Bid, Fleet, Overturned},
    limits::{Allowance, Limits},
    reservation::Recorded,
    size::Rates,
};
use super::{
    fault::{Fault, Reason},
    listener::Listener,
    members::Member,
    reservation::Reservation,
};
use crate::{
    api::{Meta, Object, ObjectRef, gateway::Gateway, listener_set::ListenerSet},
    base::{fleet::FleetId, key::ObjectKey, multimap::Multimap},
    translate::{
        index::Index,
        model::{Certificate, Hostname},
        parameters::Parameters,
    },
};

/// Whose memory a Gateway is counted against. One that has no fleet yet is judged as if it were alone in one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Pool {
    Fleet(FleetId),
    Alone(ObjectKey),
}

/// What one resolution of a Gateway asks for.
pub(super) struct Bids {
    gateway: ObjectKey,
    pool: Pool,
    /// Its fleet's name, if it has one.
    fleet: Option<String>,
    limits: Limits,
    rates: Rates,
    bids: BTreeMap<Claimant, Bid>,
}

impl Bids {
    /// Takes the route's size on each of its listeners, and that of what answers in its place if it is refused.
    pub(super) fn route<'a, P: Iterator<Item = (&'a Listener, &'a Size)> + Clone>(
        &mut self,
        route: &Object,
        hostnames: &[Hostname],
        places: P,
        placeholder_cost: Option<P>,
    ) -> Option<Reservation> {
        let claim = |places| Claim::of_route(&route.meta.key.namespace, hostnames, places, &self.rates);
        let placeholder_cost =
            placeholder_cost.map(|places| Box::new(Claim { is_route: false, ..claim(places) }));
        let claim = claim(places);
        self.bid(Claimant::route(&route.reference()), &route.meta, 0, claim, placeholder_cost)
    }

    /// What to record for a route that was bid for, and is served with at most `limit` endpoints in each cluster.
    pub(super) fn limited(&self, route: &ObjectRef, limit: u32) -> Option<Reservation> {
        let claim = self.bids.get(&Claimant::route(route))?.claim.limited_to(limit);
        self.fleet.is_some().then(|| self.reservation(&claim))
    }

    fn reservation(&self, claim: &Claim) -> Reservation {
        let digest = self.fleet.as_ref().map_or(0, |fleet| claim.digest(fleet));
        Reservation { kib: (claim.memory_alone() >> 10).min(u32::MAX.into()), digest }
    }

    /// Bids for each listener that holds a port. Those that are refused are closed, and let go of their routes.
    pub(super) fn listeners(&mut self, members: &mut [Member], index: &Index, budgets: &Budgets) {
        for member in members {
            let Some(owner) = index.object(member.reference.kind, &member.reference.key) else { continue };
            for (at, listener) in member.listeners.iter_mut().enumerate().filter(|(_, it)| it.claim.is_some())
            {
                let claimant = Claimant::listener(&member.reference, listener);
                let refusal = budgets.of(self, &claimant).refusal();
                let claim = Claim::of_listener(&owner.meta.key.namespace, listener, &self.rates);
                listener.verdict.reservation = self.bid(claimant, &owner.meta, at, claim, None);
                let Some(OverBudget { excess, .. }) = refusal else { continue };
                let is_slow = matches!(excess, Excess::RegexWork { .. });
                let reason = if is_slow { Reason::UnsupportedValue } else { Reason::TooManyListeners };
                listener.refuse(Fault::new(reason, excess.message("listener")));
                listener.routes.clear();
                listener.claim = None;
            }
        }
    }

    fn bid(
        &mut self,
        claimant: Claimant,
        meta: &Meta,
        position: usize,
        claim: Claim,
        placeholder_cost: Option<Box<Claim>>,
    ) -> Option<Reservation> {
        let reservation = self.reservation(&claim);
        self.bids.insert(
            claimant,
            Bid { claim, placeholder_cost, reservation, created: meta.created.clone(), position },
        );
        self.fleet.is_some().then_some(reservation)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Budgets {
    placements: HashMap<ObjectKey, FleetId>,
    /// Where each Gateway's bids are, which follows its placements when it is next resolved.
    pools: Multimap<ObjectKey, Pool>,
    fleets: HashMap<Pool, Fleet>,
    overturned: Overturned,
}

impl Budgets {
    /// Returns whether that is news, in which case the Gateway must be resolved again.
    pub(crate) fn place(&mut self, gateway: &ObjectKey, fleet: Option<&FleetId>) -> bool {
        let old = match fleet {
            Some(fleet) => self.placements.insert(gateway.clone(), fleet.clone()),
            None => self.placements.remove(gateway),
        };
        old.as_ref() != fleet
    }

    fn pool(&self, gateway: &ObjectKey, further: Option<&FleetId>) -> Pool {
        let fleet = further.or(self.placements.get(gateway));
        fleet.cloned().map_or_else(|| Pool::Alone(gateway.clone()), Pool::Fleet)
    }

    /// `further` is the fleet to bid in, if not the Gateway's own. `parameters` are the defaults unless they `are_known`.
    pub(super) fn open(
        &self,
        gateway: &ObjectKey,
        further: Option<&FleetId>,
        parameters: &Parameters,
        are_known: bool,
        client_certificate: Option<&Certificate>,
    ) -> Bids {
        Bids {
            gateway: gateway.clone(),
            pool: self.pool(gateway, further),
            fleet: further.or(self.placements.get(gateway)).map(ToString::to_string),
            limits: Limits::new(parameters, are_known, &gateway.namespace),
            rates: Rates::new(parameters, client_certificate),
            bids: BTreeMap::new(),
        }
    }

    /// As it stands before `bids` are submitted.
    pub(super) fn decision(&self, bids: &Bids, route: &ObjectRef) -> Decision {
        self.of(bids, &Claimant::route(route))
    }

    fn of(&self, bids: &Bids, claimant: &Claimant) -> Decision {
        self.fleets
            .get(&bids.pool)
            .and_then(|fleet| fleet.decision(&bids.gateway, claimant))
            .unwrap_or_default()
    }

    /// With `only`, the bids of all other routes stand. Returns the Gateway's own objects whose refusals have changed.
    pub(super) fn submit(
        &mut self,
        bids: Bids,
        only: Option<&BTreeSet<ObjectRef>>,
        index: &Index,
        controller: &str,
    ) -> Vec<ObjectRef> {
        let Bids { gateway, pool, limits, bids, .. } = bids;
        self.pools.insert(gateway.clone(), pool.clone());
        let mut last: Option<(ObjectRef, Value)> = None;
        let read = |claimant: &Claimant| {
            let Some(object) = index.object(claimant.object.kind, &claimant.object.key) else {
                return Recorded::NotAccepted;
            };
            last.take_if(|(reference, _)| *reference != claimant.object);
            let (_, status) = last.get_or_insert_with(|| (claimant.object.clone(), object.status()));
            Recorded::read((object, status), claimant, &gateway, index, controller)
        };
        let only = only.map(|routes| routes.iter().map(Claimant::route));
        let overturned = self.fleets.entry(pool).or_default().submit(&gateway, limits, bids, only, read);
        let (own, others): (Vec<_>, Vec<_>) = overturned.into_iter().partition(|(key, _)| *key == gateway);
        self.overturned.extend(others);
        own.into_iter().map(|(_, claimant)| claimant.object).collect()
    }

    /// Frees all that a Gateway has.
    pub(crate) fn close(&mut self, gateway: &ObjectKey) {
        self.withdraw(gateway, &[]);
    }

    /// Frees what a Gateway has anywhere but on its own fleet and on those `further`.
    pub(crate) fn confine<'a>(&mut self, gateway: &ObjectKey, further: impl Iterator<Item = &'a FleetId>) {
        let kept: Vec<_> = further.map(Some).chain([None]).map(|fleet| self.pool(gateway, fleet)).collect();
        self.withdraw(gateway, &kept);
    }

    fn withdraw(&mut self, gateway: &ObjectKey, kept: &[Pool]) {
        let left: Vec<_> =
            self.pools.get(gateway).iter().filter(|pool| !kept.contains(pool)).cloned().collect();
        for pool in left {
            self.pools.remove(gateway, &pool);
            let Some(fleet) = self.fleets.get_mut(&pool) else { continue };
            self.overturned.extend(fleet.withdraw(gateway));
            if fleet.is_empty() {
                self.fleets.remove(&pool);
            }
        }
    }

    /// Must be called for each of its Gateways when a route, a ListenerSet or a Gateway changes, if only in its status.
    pub(crate) fn reread(&mut self, gateway: &ObjectKey, object: &Object, index: &Index, controller: &str) {
        if self.pools.get(gateway).is_empty() {
            return;
        }
        let (reference, status) = (object.reference(), object.status());
        let own = object.view::<Gateway>().map(|it| &it.spec.listeners);
        let listeners = own.or(object.view::<ListenerSet>().map(|it| &it.spec.listeners));
        let names = listeners.into_iter().flatten().map(|listener| Some(listener.name.as_str().into()));
        for listener in names.chain(object.body.route().map(|_| None)) {
            let claimant = Claimant { listener, object: reference.clone() };
            let read = || Recorded::read((object, &status), &claimant, gateway, index, controller);
            for pool in self.pools.get(gateway) {
                let fleet = self.fleets.get_mut(pool);
                self.overturned
                    .extend(fleet.map(|fleet| fleet.record(gateway, &claimant, read)).unwrap_or_default());
            }
        }
    }

    /// The Gateways that must be resolved again, each with an object whose refusal has changed.
    pub(crate) fn take_overturned(&mut self) -> impl Iterator<Item = (ObjectKey, ObjectRef)> + use<> {
        mem::take(&mut self.overturned).into_iter().map(|(gateway, claimant)| (gateway, claimant.object))
    }

    /// In bytes, for newcomers. `None` if it has no limit, or no Gateway.
    pub(crate) fn memory_left(&self, fleet: &FleetId) -> Option<u64> {
        let (spent, limit) = self.fleets.get(&Pool::Fleet(fleet.clone()))?.memory();
        Some((Allowance::Newcomer.of_memory(limit?) - spent).max(0).cast_unsigned())
    }

    /// In bytes, for the namespace and for all. `None` if the fleet has no limit.
    pub(crate) fn room_to_drain(&self, fleet: &FleetId, namespace: &str) -> Option<(u64, u64)> {
        self.fleets.get(&Pool::Fleet(fleet.clone()))?.room_to_drain(namespace)
    }

    /// In bytes. `None` if the fleet has no limit.
    pub(crate) fn room_for_traffic(&self, fleet: &FleetId, namespace: &str) -> Option<u64> {
        self.fleets.get(&Pool::Fleet(fleet.clone()))?.room_for_traffic(namespace)
    }

    /// In bytes, of all that a Gateway was granted.
    pub(crate) fn memory_of(&self, gateway: &ObjectKey) -> u64 {
        let fleets = self.pools.get(gateway).iter().filter_map(|pool| self.fleets.get(pool));
        fleets.map(|fleet| fleet.memory_of(gateway).cast_unsigned()).max().unwrap_or(0)
    }

    /// Each fleet, with the bytes that its configuration takes and those that it may take.
    pub(crate) fn usage(&self) -> impl Iterator<Item = (&FleetId, u64, Option<u64>)> {
        self.fleets.iter().filter_map(|(pool, fleet)| {
            let (Pool::Fleet(id), (spent, limit)) = (pool, fleet.memory()) else { return None };
            Some((id, spent.cast_unsigned(), limit.map(i64::cast_unsigned)))
        })
    }
}
