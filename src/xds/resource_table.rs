//! Tracks one Envoy's subscriptions and answers, to know which resources it holds and which it must be sent.
//!
//! Envoy takes every cluster and listener, so their slots last from sending to removal. It subscribes to the
//! other kinds by name, and their slots last as long as the subscription.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
    ops::Bound,
    sync::Arc,
    time::Instant,
};

use envoy_types::pb::envoy::config::route::v3::RouteConfiguration;
use prost::Message;

use super::{
    nack::{Nack, blamed_cluster, disguise},
    outbox::{Outbox, Response},
    published::{Entry, prefix_of},
    slot::{AckState, Held, RequiredResponse, Slot},
};
use crate::translate::envoy::{
    Resource,
    ResourceKind::{self, Cluster, Endpoints, Filter, Listener, Routes, Secret},
};

/// What a slot and its Gateway's rollout take besides the name, roughly, in bytes.
const SLOT_COST: usize = 256;

pub(super) fn is_wildcard(kind: ResourceKind) -> bool {
    matches!(kind, Cluster | Listener)
}

#[derive(Default)]
struct Table {
    /// Envoy drops a response of a kind that it has not yet asked for.
    open: bool,
    slots: BTreeMap<Arc<str>, Slot>,
    in_flight: BTreeSet<(NonZeroU64, Arc<str>)>,
    charged: usize,
}

pub(super) struct ResourceTable {
    tables: [Table; ResourceKind::ALL.len()],
    pub outbox: Outbox,
    /// For each kind, the bytes of names that are in no configuration.
    allowance: usize,
    denied: usize,
    salt: u64,
}

/// A resource that an ACK or NACK was about.
pub(super) struct Answered {
    pub name: Arc<str>,
    /// Nothing waited for it, and it neither was nor is rejected.
    pub routine: bool,
}

impl ResourceTable {
    pub(super) fn new(allowance: usize, salt: u64) -> Self {
        Self { tables: Default::default(), outbox: Outbox::default(), allowance, denied: 0, salt }
    }

    pub(crate) fn is_open(&self, kind: ResourceKind) -> bool {
        self.tables[kind as usize].open
    }

    pub(super) fn open(&mut self, kind: ResourceKind) {
        self.tables[kind as usize].open = true;
    }

    pub(super) fn slot(&self, kind: ResourceKind, name: &str) -> Option<&Slot> {
        self.tables[kind as usize].slots.get(name)
    }

    pub(super) fn slot_mut(&mut self, kind: ResourceKind, name: &str) -> Option<&mut Slot> {
        self.tables[kind as usize].slots.get_mut(name)
    }

    pub(crate) fn slots<'a>(
        &'a self,
        kind: ResourceKind,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Slot)> {
        let slots =
            self.tables[kind as usize].slots.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        slots.take_while(move |(name, _)| name.starts_with(prefix))
    }

    pub(super) fn slots_mut<'a>(
        &'a mut self,
        kind: ResourceKind,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a mut Slot> {
        let from = (Bound::Included(prefix), Bound::Unbounded);
        let slots = self.tables[kind as usize].slots.range_mut::<str, _>(from);
        slots.take_while(move |(name, _)| name.starts_with(prefix)).map(|(_, slot)| slot)
    }

    pub(super) fn ack_state(&self, entry: &Entry) -> AckState {
        self.slot(entry.kind, &entry.name).map_or(AckState::Pending, |slot| slot.ack_state(entry.version()))
    }

    /// Notes a name that the Envoy holds or wants. `known` is that name as a configuration has it, if one does.
    /// `None` if the name is unknown and past the allowance.
    pub(crate) fn admit(
        &mut self,
        kind: ResourceKind,
        name: &str,
        known: Option<&Arc<str>>,
    ) -> Option<&mut Slot> {
        let table = &mut self.tables[kind as usize];
        if !table.slots.contains_key(name) {
            if known.is_none() {
                let charged = table.charged + name.len() + SLOT_COST;
                table.charged = Some(charged).filter(|charged| *charged <= self.allowance)?;
            }
            let slot = Slot { known: known.is_some(), charged: known.is_none(), ..Slot::default() };
            table.slots.insert(known.cloned().unwrap_or_else(|| name.into()), slot);
        }
        table.slots.get_mut(name)
    }

    pub(crate) fn forget(&mut self, kind: ResourceKind, name: &str) {
        let table = &mut self.tables[kind as usize];
        let Some((name, slot)) = table.slots.remove_entry(name) else { return };
        if slot.charged {
            table.charged -= name.len() + SLOT_COST;
        }
        if let Some((nonce, _)) = slot.sent.map(|sent| *sent) {
            table.in_flight.remove(&(nonce, name));
        }
    }

    /// Trees that were filled in order are half empty, and these are most of a stream's memory.
    pub(super) fn compact(&mut self) {
        for table in &mut self.tables {
            table.slots = std::mem::take(&mut table.slots).into_iter().collect();
        }
    }

    /// Withdraws a listener or a cluster.
    pub(super) fn remove(&mut self, kind: ResourceKind, name: Arc<str>) {
        self.forget(kind, &name);
        self.outbox.remove(kind, name);
    }

    /// Withdraws the configuration of a filter, to whose name the Envoy stays subscribed.
    pub(super) fn withdraw(&mut self, name: Arc<str>) {
        if let Some(slot) = self.slot_mut(Filter, &name) {
            (slot.held, slot.nack) = (Held::Nothing, None);
        }
        self.outbox.remove(Filter, name);
    }

    /// Answers a subscription to something that does not exist, so that whatever waits for it goes on.
    pub(super) fn deny(&mut self, kind: ResourceKind, name: Arc<str>) {
        if let Some(slot) = self.slot_mut(kind, &name) {
            (slot.required_response, slot.held) = (RequiredResponse::Acked, Held::Unknown);
        }
        if kind == Routes {
            // A removal would leave the listener warming.
            let empty = RouteConfiguration { name: name.to_string(), ..Default::default() };
            self.outbox.send(Resource::new(Routes, name, empty.encode_to_vec()), false);
        } else {
            self.outbox.remove(kind, name);
        }
    }

    /// [`ResourceTable::deny`] for a name that got no slot. Such answers have an allowance too, for the whole stream.
    pub(super) fn deny_in_passing(&mut self, kind: ResourceKind, name: &str) {
        self.denied = self.denied.saturating_add(name.len() + SLOT_COST);
        if self.denied <= self.allowance {
            self.deny(kind, name.into());
        }
    }

    /// Sends the resource if the Envoy can take it and lacks it, and says whether it did.
    pub(crate) fn offer(&mut self, entry: &Entry, now: Instant) -> bool {
        let kind = entry.kind;
        let table = &mut self.tables[kind as usize];
        let slot = match table.slots.get_mut(&entry.name) {
            Some(slot) => slot,
            None if table.open && is_wildcard(kind) => table.slots.entry(entry.name.clone()).or_default(),
            None => return false,
        };
        slot.known = true;
        if !slot.wants(kind, entry.version(), now) {
            return false;
        }
        let mut resource = entry.resource();
        if kind == Secret && (slot.inherited || slot.suspect) {
            self.salt = self.salt.wrapping_add(1);
            resource = disguise(resource, self.salt);
        }
        // A NACK of routes, secrets or filters names no culprit, and spoils the rest of its response.
        slot.alone = slot.suspect || matches!(kind, Routes | Secret | Filter);
        slot.inherited = false;
        if slot.required_response == RequiredResponse::Due {
            slot.required_response = RequiredResponse::InFlight;
        }
        let version = resource.version;
        let nonce = self.outbox.send(resource, slot.alone);
        if let Some((superseded, _)) = slot.sent.replace(Box::new((nonce, version))).map(|sent| *sent) {
            table.in_flight.remove(&(superseded, entry.name.clone()));
        }
        table.in_flight.insert((nonce, entry.name.clone()));
        // A changed cluster warms until its endpoints come again, and Envoy does not ask for them.
        if kind == Cluster
            && let Some(endpoints) = self.slot_mut(Endpoints, &entry.name)
        {
            endpoints.required_response = RequiredResponse::Due;
        }
        true
    }

    pub(super) fn take_responses(&mut self) -> Vec<Response> {
        let responses = self.outbox.take();
        for response in &responses {
            if let [only] = &response.resources[..]
                && let Some(slot) = self.slot_mut(only.kind, &only.name)
            {
                slot.alone = true;
            }
        }
        responses
    }

    /// Takes an ACK, or with `error` a NACK. A nonce that is not in flight changes nothing.
    pub(super) fn answer(
        &mut self,
        kind: ResourceKind,
        nonce: &str,
        error: Option<&str>,
        now: Instant,
    ) -> Vec<Answered> {
        let Ok(nonce) = nonce.parse::<NonZeroU64>() else { return Vec::new() };
        let table = &mut self.tables[kind as usize];
        let flight = table.in_flight.range((nonce, Arc::default())..).take_while(|(of, _)| *of == nonce);
        let flight: Vec<_> = flight.cloned().collect();
        let mut answered = Vec::with_capacity(flight.len());
        let mut fixed = Vec::new();
        for key in flight {
            table.in_flight.remove(&key);
            let (_, name) = key;
            let Some(slot) = table.slots.get_mut(&name) else { continue };
            let Some((_, version)) = slot.sent.take().map(|sent| *sent) else { continue };
            let routine =
                error.is_none() && slot.required_response == RequiredResponse::Acked && !slot.suspect;
            let own_error =
                error.and_then(|text| if slot.alone { Some(text) } else { blamed_cluster(text, &name) });
            if slot.required_response == RequiredResponse::InFlight {
                slot.required_response = if error.is_some() && own_error.is_none() {
                    RequiredResponse::Due
                } else {
                    RequiredResponse::Acked
                };
            }
            if error.is_some() {
                (slot.held, slot.suspect) = (Held::Unknown, true);
                if let Some(text) = own_error {
                    slot.nack = Some(Nack::new(kind, version, text, slot.nack.as_deref(), now).into());
                }
            } else {
                if kind == Secret && slot.suspect {
                    fixed.push(name.clone());
                }
                (slot.held, slot.suspect, slot.nack) = (Held::at(version), false, None);
            }
            answered.push(Answered { name, routine });
        }
        fixed.iter().filter_map(|name| prefix_of(name)).for_each(|prefix| self.retry_parents(prefix, now));
        answered
    }

    /// Envoy rejects a listener or cluster for a bad secret that it holds, so a fixed one is new content.
    fn retry_parents(&mut self, prefix: &str, now: Instant) {
        for kind in [Cluster, Listener] {
            for nack in self.slots_mut(kind, prefix).filter_map(|slot| slot.nack.as_mut()) {
                nack.retry_at = Some(now);
            }
        }
    }
}
