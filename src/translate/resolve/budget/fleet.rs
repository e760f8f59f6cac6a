//! Decides which claims of the Gateways of one fleet are refused.
//!
//! The outcome is that of granting the claims one by one in order of precedence, each if it fits, and so depends only
//! on the objects. It is reached with less work: while no limit is near, the order does not matter, and otherwise
//! only the claims that are not [`Precedence::Unchanged`] are gone through.
//!
//! A served route that no longer fits is granted with fewer endpoints, if that is enough.

use std::{
    borrow::Cow,
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use super::{
    claim::{Claim, Claimant},
    limits::{Allowance, Excess, Limits, Memory},
    reservation::{Precedence, Recorded},
    tally::{Spent, Tally},
};
use crate::{
    api::Kind,
    base::key::ObjectKey,
    translate::resolve::{order::by_name, reservation::Reservation},
};

/// A claim, with all that decides its turn.
#[derive(Debug, PartialEq)]
pub(super) struct Bid {
    pub claim: Claim,
    /// What to serve in its place if it is refused.
    pub placeholder_cost: Option<Box<Claim>>,
    pub reservation: Reservation,
    pub created: Box<str>,
    /// Of a listener, in its object.
    pub position: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct OverBudget {
    pub excess: Excess,
    /// There is room for its placeholder.
    pub has_placeholder: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Decision {
    #[default]
    Granted,
    /// With at most this many endpoints in each cluster.
    Limited(u32),
    Refused(OverBudget),
}

impl Decision {
    pub(crate) fn refusal(self) -> Option<OverBudget> {
        if let Self::Refused(refusal) = self { Some(refusal) } else { None }
    }

    pub(crate) fn endpoint_limit(self) -> Option<u32> {
        if let Self::Limited(limit) = self { Some(limit) } else { None }
    }
}

#[derive(Debug)]
struct Entry {
    bid: Bid,
    recorded: Recorded,
    decision: Decision,
}

impl Entry {
    fn precedence(&self) -> Precedence {
        self.recorded.precedence(self.bid.reservation)
    }

    /// What the tally holds of it.
    fn granted(&self) -> Option<Cow<'_, Claim>> {
        match self.decision {
            Decision::Granted => Some(Cow::Borrowed(&self.bid.claim)),
            Decision::Limited(limit) => Some(Cow::Owned(self.bid.claim.limited_to(limit))),
            Decision::Refused(refusal) => {
                self.bid.placeholder_cost.as_deref().filter(|_| refusal.has_placeholder).map(Cow::Borrowed)
            }
        }
    }

    /// If it has grown, the claim with as many endpoints as its recorded size has room for.
    fn before_growth(&self) -> Option<Claim> {
        let (Recorded::Reserved(held), claim) = (self.recorded, &self.bid.claim) else { return None };
        let limits = claim.endpoint_limits().take_while(|_| self.bid.reservation.kib > held.kib);
        limits.map(|limit| claim.limited_to(limit)).find(|claim| claim.memory_alone() >> 10 <= held.kib)
    }

    fn is_settled(&self) -> bool {
        self.decision == Decision::Granted && self.precedence() == Precedence::Unchanged
    }
}

#[derive(Debug, Default)]
struct Account {
    limits: Limits,
    entries: BTreeMap<Claimant, Box<Entry>>,
    /// Those that are not granted whole, or are not [`Precedence::Unchanged`].
    unsettled: BTreeSet<Claimant>,
    tally: Tally,
}

#[derive(Debug, Default)]
pub(super) struct Fleet {
    accounts: BTreeMap<ObjectKey, Box<Account>>,
    memory: Memory,
    spent: Spent,
    contested: Contested,
}

/// Where a change may alter what is refused.
#[derive(Debug, Default)]
struct Contested {
    gateways: BTreeSet<ObjectKey>,
    namespaces: BTreeSet<Arc<str>>,
    fleet: bool,
}

/// The claims whose decisions have changed.
pub(super) type Overturned = Vec<(ObjectKey, Claimant)>;

impl Fleet {
    pub(super) fn decision(&self, gateway: &ObjectKey, claimant: &Claimant) -> Option<Decision> {
        Some(self.accounts.get(gateway)?.entries.get(claimant)?.decision)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    /// The memory that is spent, and that may be.
    pub(super) fn memory(&self) -> (i64, Option<i64>) {
        (self.spent.total, self.memory.of_fleet())
    }

    pub(crate) fn room_to_drain(&self, namespace: &str) -> Option<(u64, u64)> {
        self.memory.room_to_drain(&self.spent, namespace)
    }

    pub(super) fn room_for_traffic(&self, namespace: &str) -> Option<u64> {
        self.memory.room_for_traffic(&self.spent, namespace)
    }

    pub(super) fn memory_of(&self, gateway: &ObjectKey) -> i64 {
        self.accounts.get(gateway).map_or(0, |account| account.tally.total.memory)
    }

    /// Replaces the bids of a Gateway's listeners, and of the routes in `only`, or else of all its routes.
    pub(crate) fn submit(
        &mut self,
        gateway: &ObjectKey,
        limits: Limits,
        bids: BTreeMap<Claimant, Bid>,
        only: Option<impl Iterator<Item = Claimant>>,
        mut read: impl FnMut(&Claimant) -> Recorded,
    ) -> Overturned {
        let account = self.accounts.entry(gateway.clone()).or_default();
        let has_new_limits = mem::replace(&mut account.limits, limits) != account.limits;
        let held = account.entries.keys().rev().take_while(|it| only.is_none() || it.listener.is_some());
        let mut gone: Vec<_> = held.filter(|it| !bids.contains_key(it)).cloned().collect();
        gone.extend(only.into_iter().flatten().filter(|it| !bids.contains_key(it)));

        let (mut before, mut changed) = (BTreeMap::new(), has_new_limits);
        for claimant in &gone {
            changed |= account.remove(claimant, &mut self.spent).is_some();
        }
        for (claimant, bid) in bids {
            if account.entries.get(&claimant).is_some_and(|entry| entry.bid == bid) {
                continue;
            }
            let old = account.remove(&claimant, &mut self.spent);
            let decision = old.as_ref().map(|old| old.decision).filter(|it| *it != Decision::Granted);
            before.extend(decision.map(|it| (claimant.clone(), it)));
            let recorded = old.map_or_else(|| read(&claimant), |old| old.recorded);
            account.tally.add(&bid.claim, 1, &mut self.spent);
            let entry = Entry { bid, recorded, decision: Decision::Granted };
            account.unsettled.extend((!entry.is_settled()).then(|| claimant.clone()));
            account.entries.insert(claimant, Box::new(entry));
            changed = true;
        }
        let mut overturned = if changed { self.decide(gateway, has_new_limits) } else { Vec::new() };
        // To `decide`, a bid that was replaced had been granted.
        overturned.retain(|(key, claimant)| key != gateway || !before.contains_key(claimant));
        let differing = before.into_iter().filter(|(it, old)| self.decision(gateway, it) != Some(*old));
        overturned.extend(differing.map(|(claimant, _)| (gateway.clone(), claimant)));
        overturned
    }

    pub(super) fn withdraw(&mut self, gateway: &ObjectKey) -> Overturned {
        let Some(mut account) = self.accounts.remove(gateway) else { return Vec::new() };
        for claim in account.entries.values().filter_map(|entry| entry.granted()) {
            account.tally.add(&claim, -1, &mut self.spent);
        }
        self.decide(gateway, true)
    }

    /// Takes note of what a status says now.
    pub(super) fn record(
        &mut self,
        gateway: &ObjectKey,
        claimant: &Claimant,
        read: impl FnOnce() -> Recorded,
    ) -> Overturned {
        let Some(account) = self.accounts.get_mut(gateway) else { return Vec::new() };
        let Some(entry) = account.entries.get_mut(claimant) else { return Vec::new() };
        let before = entry.precedence();
        entry.recorded = read();
        match entry.is_settled() {
            true => account.unsettled.remove(claimant),
            false => account.unsettled.insert(claimant.clone()),
        };
        // A status that only confirms the outcome cannot change it.
        let confirms = match entry.decision {
            Decision::Granted => entry.precedence() == Precedence::Unchanged,
            Decision::Limited(_) => false,
            Decision::Refused(_) => entry.precedence() >= before,
        };
        if confirms || entry.precedence() == before {
            return Vec::new();
        }
        self.spent.touched.insert(entry.bid.claim.namespace.clone());
        self.decide(gateway, false)
    }

    fn decide(&mut self, gateway: &ObjectKey, has_new_limits: bool) -> Overturned {
        if has_new_limits {
            // Its Gateways differ only until all have been resolved with their class's new parameters.
            let memory = self.accounts.values().filter_map(|account| account.limits.memory.as_ref()).max();
            let memory = memory.cloned().unwrap_or_default();
            if mem::replace(&mut self.memory, memory) != self.memory {
                return self.go_through();
            }
        }
        let Contested { gateways, namespaces, fleet } = &self.contested;
        let own = self.accounts.get(gateway);
        let is_clear = !(*fleet || gateways.contains(gateway))
            && namespaces.is_disjoint(&self.spent.touched)
            && own.is_none_or(|own| own.limits.passed(&own.tally, None, Allowance::Newcomer).is_none())
            && self.memory.passed(&self.spent, None, Allowance::Newcomer).is_none();
        self.spent.touched.clear();
        if is_clear { Vec::new() } else { self.go_through() }
    }

    fn go_through(&mut self) -> Overturned {
        let mut turns = self.take_back(|account| mem::take(&mut account.unsettled).into_iter().collect());
        self.spent.touched.extend(self.spent.namespaces.keys().cloned());
        let is_over =
            |account: &Account| account.limits.passed(&account.tally, None, Allowance::Served).is_some();
        // What is served does not fit only if a limit was lowered, or a status is wrong.
        if self.memory.passed(&self.spent, None, Allowance::Served).is_some()
            || self.accounts.values().any(|account| is_over(account))
            || turns.iter().any(|turn| turn.entry.precedence() == Precedence::Unchanged)
        {
            turns.extend(self.take_back(|account| account.entries.keys().cloned().collect()));
        }
        turns.sort_by(Turn::order);

        self.contested = Contested::default();
        let (mut refused, mut overturned) = (Vec::new(), Vec::new());
        let rest =
            turns.split_off(turns.partition_point(|turn| turn.entry.precedence() == Precedence::Unchanged));
        for group in [turns, rest] {
            let mut kept = self.keep_room(&group).into_iter();
            for turn in group {
                if let Some(claim) = kept.next().flatten() {
                    self.release(&turn.gateway, &claim);
                }
                match self.grant_what_fits(&turn) {
                    Ok(decision) => self.put_back(turn, decision, &mut overturned),
                    Err(excess) => refused.push((turn, Some(excess))),
                }
            }
        }
        // The limit that is named is the one that is passed beside all that was granted, whatever the order was.
        for (turn, excess) in &mut refused {
            *excess = self.try_grant(&turn.gateway, &turn.entry.bid.claim, Allowance::Newcomer).err();
        }
        refused.sort_by_cached_key(|(turn, _)| {
            (
                turn.entry.bid.placeholder_cost.as_ref().map(|it| it.memory_alone()),
                turn.claimant.clone(),
                turn.gateway.clone(),
            )
        });
        for (turn, excess) in refused {
            let placeholder_cost = turn.entry.bid.placeholder_cost.as_deref();
            let has_placeholder = placeholder_cost
                .is_some_and(|it| self.try_grant(&turn.gateway, it, Allowance::Placeholder).is_ok());
            let decision = excess.map(|excess| Decision::Refused(OverBudget { excess, has_placeholder }));
            self.put_back(turn, decision.unwrap_or_default(), &mut overturned);
        }
        self.spent.touched.clear();
        overturned
    }

    /// Grants each route that has grown the endpoints that it had, so that no earlier turn takes their room. Returns
    /// what each turn was granted, or nothing if all that are served fit whole.
    fn keep_room(&mut self, turns: &[Turn]) -> Vec<Option<Claim>> {
        let served = &turns[..turns.partition_point(|turn| turn.entry.precedence() != Precedence::Newcomer)];
        let earlier: Vec<_> = served.iter().map(|turn| turn.entry.before_growth()).collect();
        if earlier.iter().all(Option::is_none) {
            return Vec::new();
        }
        let fits =
            |turn: &&Turn| self.try_grant(&turn.gateway, &turn.entry.bid.claim, Allowance::Served).is_ok();
        let fitting = served.iter().take_while(fits).count();
        served[..fitting].iter().for_each(|turn| self.release(&turn.gateway, &turn.entry.bid.claim));
        if fitting == served.len() {
            return Vec::new();
        }
        let keep = |(turn, claim): (&Turn, Option<Claim>)| {
            claim.filter(|claim| self.try_grant(&turn.gateway, claim, Allowance::Served).is_ok())
        };
        served.iter().zip(earlier).map(keep).collect()
    }

    fn grant_what_fits(&mut self, Turn { gateway, entry, .. }: &Turn) -> Result<Decision, Excess> {
        let claim = &entry.bid.claim;
        if entry.precedence() == Precedence::Newcomer {
            return self.try_grant(gateway, claim, Allowance::Newcomer).map(|()| Decision::Granted);
        }
        let Err(excess) = self.try_grant(gateway, claim, Allowance::Served) else {
            return Ok(Decision::Granted);
        };
        let fits =
            |limit: &u32| self.try_grant(gateway, &claim.limited_to(*limit), Allowance::Served).is_ok();
        claim.endpoint_limits().find(fits).map(Decision::Limited).ok_or(excess)
    }

    fn release(&mut self, gateway: &ObjectKey, claim: &Claim) {
        self.accounts.entry(gateway.clone()).or_default().tally.add(claim, -1, &mut self.spent);
    }

    /// Takes some entries of each account out of it, and out of its tally.
    fn take_back(&mut self, choose: impl Fn(&mut Account) -> Vec<Claimant>) -> Vec<Turn> {
        let mut turns = Vec::new();
        for (gateway, account) in &mut self.accounts {
            for claimant in choose(account) {
                let Some(entry) = account.remove(&claimant, &mut self.spent) else { continue };
                turns.push(Turn { gateway: gateway.clone(), claimant, entry });
            }
        }
        turns
    }

    fn put_back(&mut self, mut turn: Turn, decision: Decision, overturned: &mut Overturned) {
        if mem::replace(&mut turn.entry.decision, decision) != decision {
            overturned.push((turn.gateway.clone(), turn.claimant.clone()));
        }
        let account = self.accounts.entry(turn.gateway).or_default();
        account.unsettled.extend((!turn.entry.is_settled()).then(|| turn.claimant.clone()));
        account.entries.insert(turn.claimant, turn.entry);
    }

    fn try_grant(&mut self, gateway: &ObjectKey, claim: &Claim, allowance: Allowance) -> Result<(), Excess> {
        let account = self.accounts.entry(gateway.clone()).or_default();
        self.spent.touched.clear();
        account.tally.add(claim, 1, &mut self.spent);
        let passed = account.limits.passed(&account.tally, Some(claim), allowance);
        let Some(excess) =
            passed.or_else(|| self.memory.passed(&self.spent, Some(&claim.namespace), allowance))
        else {
            return Ok(());
        };
        account.tally.add(claim, -1, &mut self.spent);
        self.contested.gateways.insert(gateway.clone());
        if let Excess::Namespace { .. } | Excess::Fleet { .. } = excess {
            self.contested.namespaces.extend(mem::take(&mut self.spent.touched));
            self.contested.fleet |= matches!(excess, Excess::Fleet { .. });
        }
        Err(excess)
    }
}

impl Account {
    fn remove(&mut self, claimant: &Claimant, spent: &mut Spent) -> Option<Box<Entry>> {
        let entry = self.entries.remove(claimant)?;
        self.unsettled.remove(claimant);
        entry.granted().inspect(|claim| self.tally.add(claim, -1, spent));
        Some(entry)
    }
}

struct Turn {
    gateway: ObjectKey,
    claimant: Claimant,
    entry: Box<Entry>,
}

impl Turn {
    /// Among equals, Gateways' own listeners come first, then those of ListenerSets, then routes, each by age.
    fn order(&self, other: &Self) -> Ordering {
        let rank = |turn: &Self| {
            let Claimant { listener, object } = &turn.claimant;
            (turn.entry.precedence(), listener.is_none(), object.kind != Kind::Gateway)
        };
        let (ours, theirs) = (&self.claimant.object, &other.claimant.object);
        (rank(self), &self.entry.bid.created)
            .cmp(&(rank(other), &other.entry.bid.created))
            .then_with(|| by_name(&ours.key, &theirs.key))
            .then((ours.kind, self.entry.bid.position).cmp(&(theirs.kind, other.entry.bid.position)))
            .then_with(|| self.gateway.cmp(&other.gateway))
    }
}
