//! Adds up what the claims granted to a Gateway cost, in all and for each namespace.
//!
//! The sums do not depend on the order of the claims, and taking one back is exact. Each copy of a route is charged
//! to the route's namespace, whoever's hostname it is under. What several namespaces share is charged to each of
//! them, and to the Gateway once.

use std::{collections::BTreeSet, hash::Hash, sync::Arc};

use ahash::HashMap;

use super::{
    claim::{Claim, Copies, ListenerId},
    cost::Cost,
    size::{Role, Shared},
    work::Worst,
};

/// The encoded size of a virtual host, without its name and its routes.
const HOST: usize = 160;

/// A namespace, or all of them together.
pub(super) type Payer = Option<Arc<str>>;

/// The memory that a fleet's Gateways take.
#[derive(Debug, Default)]
pub(super) struct Spent {
    pub total: i64,
    pub namespaces: HashMap<Arc<str>, i64>,
    /// The namespaces whose sums have changed since this was last cleared.
    pub touched: BTreeSet<Arc<str>>,
}

impl Spent {
    pub(super) fn of(&self, namespace: &str) -> i64 {
        self.namespaces.get(namespace).copied().unwrap_or(0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub routes: i64,
    pub total: Cost,
    /// How many claims need each.
    shared: HashMap<(Payer, Shared), i64>,
    managers: i64,
    verifiers: HashMap<Payer, Cost>,
    /// By the keys of hostnames.
    hosts: HashMap<ListenerId, HashMap<Box<str>, Host>>,
    work: HashMap<(ListenerId, Payer), Worst>,
}

#[derive(Debug, Default, PartialEq)]
struct Host {
    /// One copy of the routes that have this hostname, by namespace.
    routes: Vec<(Arc<str>, Cost)>,
    /// How many routes need a table for it.
    users: i64,
    /// How many tables it covers, its own included.
    tables: i64,
}

/// Charges a Gateway and its fleet.
struct Bill<'a>(&'a mut Cost, &'a mut Spent);

impl Bill<'_> {
    fn charge(&mut self, payer: Option<&Arc<str>>, cost: Cost) {
        let Self(total, spent) = self;
        match payer {
            None => (**total, spent.total) = (**total + cost, spent.total + cost.memory),
            Some(namespace) => {
                update(&mut spent.namespaces, namespace.clone(), |sum| *sum += cost.memory);
                spent.touched.insert(namespace.clone());
            }
        }
    }

    fn charge_both(&mut self, namespace: &Arc<str>, cost: Cost) {
        self.charge(None, cost);
        self.charge(Some(namespace), cost);
    }
}

impl Tally {
    /// Adds a claim, or with a `sign` of -1 takes it back.
    pub(super) fn add(&mut self, claim: &Claim, sign: i64, spent: &mut Spent) {
        let mut bill = Bill(&mut self.total, spent);
        self.routes += sign * i64::from(claim.is_route);
        bill.charge_both(&claim.namespace, claim.own * sign);
        let payers = [None, Some(claim.namespace.clone())];
        for (shared, payer) in claim.shared.iter().flat_map(|it| payers.iter().map(move |payer| (it, payer)))
        {
            if !update(&mut self.shared, (payer.clone(), shared.clone()), |users| is_turn(users, sign)) {
                continue;
            }
            let cost = shared.cost * sign;
            // A verifier is sent once, and held by every connection manager.
            let held = Cost { encoded: 0, ..cost };
            let copies = if shared.role == Role::Verifier { self.managers } else { 1 };
            bill.charge(payer.as_ref(), cost - held + held * copies);
            match (shared.role, payer) {
                (Role::Verifier, _) => update(&mut self.verifiers, payer.clone(), |sum| *sum = *sum + held),
                (Role::Manager, None) => {
                    self.managers += sign;
                    self.verifiers.iter().for_each(|(payer, each)| bill.charge(payer.as_ref(), *each * sign));
                }
                _ => {}
            }
        }
        for copies in &claim.copies {
            let hosts = self.hosts.entry(copies.listener.clone()).or_default();
            add_copies(hosts, &claim.namespace, copies, sign, &mut bill);
            if hosts.is_empty() {
                self.hosts.remove(&copies.listener);
            }
            let Some((work, stretch)) = &copies.work else { continue };
            for key in payers.iter().map(|payer| (copies.listener.clone(), payer.clone())) {
                let worst = self.work.entry(key.clone()).or_default();
                worst.add(&copies.hostname, work, *stretch, sign);
                if worst.time() == 0 {
                    self.work.remove(&key);
                }
            }
        }
    }

    /// The most time that one request can spend on regular expressions, on the listeners where a claim has any.
    pub(crate) fn work(&self, claim: &Claim, payer: &Payer) -> i64 {
        let listeners = claim.copies.iter().filter(|copies| copies.work.is_some());
        let worst = listeners.filter_map(|copies| self.work.get(&(copies.listener.clone(), payer.clone())));
        worst.map(Worst::time).max().unwrap_or(0)
    }

    /// The same on each listener, for each namespace and for all.
    pub(super) fn all_work(&self) -> impl Iterator<Item = (&Payer, i64)> {
        self.work.iter().map(|((_, payer), worst)| (payer, worst.time()))
    }
}

fn add_copies(
    hosts: &mut HashMap<Box<str>, Host>,
    namespace: &Arc<str>,
    copies: &Copies,
    sign: i64,
    bill: &mut Bill,
) {
    let table = copies.table();
    if update(hosts, table.key().into(), |host| is_turn(&mut host.users, sign)) {
        bill.charge(None, Cost::new(HOST + 2 * table.key().len(), 0) * sign);
        for key in table.lineage() {
            update(hosts, key.into(), |host| {
                host.tables += sign;
                host.routes.iter().for_each(|(owner, each)| bill.charge_both(owner, *each * sign));
            });
        }
    }
    update(hosts, copies.hostname.key().into(), |host| {
        match host.routes.binary_search_by(|(owner, _)| owner.cmp(namespace)) {
            Ok(at) if host.routes[at].1 + copies.each * sign == Cost::default() => {
                drop(host.routes.remove(at))
            }
            Ok(at) => host.routes[at].1 = host.routes[at].1 + copies.each * sign,
            Err(_) if copies.each == Cost::default() => {}
            Err(at) => {
                host.routes.reserve_exact(1);
                host.routes.insert(at, (namespace.clone(), copies.each * sign));
            }
        }
        bill.charge_both(namespace, copies.each * (sign * host.tables));
    });
}

/// Counts a user in or out. Whether it was the first or the last.
fn is_turn(users: &mut i64, sign: i64) -> bool {
    *users += sign;
    *users == 0 || *users == sign
}

/// A value that is the default is not kept.
fn update<K: Eq + Hash, V: Default + PartialEq, T>(
    map: &mut HashMap<K, V>,
    key: K,
    change: impl FnOnce(&mut V) -> T,
) -> T {
    let mut value = map.remove(&key).unwrap_or_default();
    let result = change(&mut value);
    if value != V::default() {
        map.insert(key, value);
    }
    result
}
