//! Keeps the listeners that a namespace's edits leave draining from filling an Envoy's memory.
//!
//! Envoy keeps a replaced listener for the whole drain time, even if it has no connection, so quick edits pile up
//! copies of it. Once a namespace has too many, its Gateways are not built again until some have gone. Their edits
//! are then sent together, and their endpoints keep arriving meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::HashMap;
use envoy_types::pb::envoy::config::listener::v3::{FilterChain, Listener};
use prost::Message;

use crate::{
    base::{fleet::FleetId, key::ObjectKey},
    translate::{
        Resolved, Translator,
        envoy::{GatewayConfig, Resource, ResourceKind},
    },
};

/// Bytes of Envoy's memory for each encoded byte: of a listener that is kept, of a filter chain of it that the new
/// listener does not take over, and of a route table or a filter that only draining chains use.
const LISTENER_FACTOR: usize = 5;
const CHAIN_FACTOR: usize = 20;
const TABLE_FACTOR: usize = 24;
/// A filter chain's statistics and its parts in each worker, which a small one has too.
const CHAIN: usize = 16 << 10;

/// The resources of one Gateway that a draining listener can keep alive.
#[derive(Default)]
struct Footprint {
    /// Sorted by kind and name.
    resources: Vec<Resource>,
    /// The most that one filter chain's certificates take.
    largest_context: usize,
}

impl Footprint {
    fn new(config: &GatewayConfig, largest_context: usize) -> Self {
        let can_drain = |resource: &&Resource| {
            matches!(resource.kind, ResourceKind::Listener | ResourceKind::Routes | ResourceKind::Filter)
        };
        Self { resources: config.resources.iter().filter(can_drain).cloned().collect(), largest_context }
    }

    /// The bytes that Envoy keeps of this one when it is given the `next`.
    fn left_by(&self, next: &Self) -> u64 {
        let left = |old: &Resource| {
            let new = next.resources.binary_search_by(|it| it.place().cmp(&old.place())).ok();
            match (old.kind, new.map(|at| &next.resources[at])) {
                (_, Some(new)) if new.version == old.version => 0,
                (ResourceKind::Listener, new) => self.of_listener(old, new),
                (_, Some(_)) => 0,
                (_, None) => TABLE_FACTOR * old.body.len(),
            }
        };
        self.resources.iter().map(left).sum::<usize>() as u64
    }

    /// The new listener takes over the unchanged chains, unless anything else about it has changed.
    fn of_listener(&self, old: &Resource, new: Option<&Resource>) -> usize {
        let split = |resource: &Resource| {
            let mut listener = Listener::decode(&*resource.body).unwrap_or_default();
            (mem::take(&mut listener.filter_chains), listener)
        };
        let (chains, rest) = split(old);
        let kept =
            new.map(split).filter(|(_, new)| *new == rest).map(|(chains, _)| chains).unwrap_or_default();
        let kept: HashMap<&str, &FilterChain> = kept.iter().map(|chain| (&*chain.name, chain)).collect();
        let draining = chains.iter().filter(|chain| kept.get(&*chain.name) != Some(chain));
        let each = |chain: &FilterChain| {
            let context = chain.transport_socket.as_ref().map_or(0, |_| self.largest_context);
            CHAIN + CHAIN_FACTOR * chain.encoded_len() + context
        };
        LISTENER_FACTOR * old.body.len() + draining.map(each).sum::<usize>()
    }
}

/// What is draining in the Envoys of one fleet.
#[derive(Default)]
pub(super) struct Drains {
    /// Of what each Gateway was last sent, with its estimate of memory and its drain time.
    sent: HashMap<ObjectKey, (Footprint, u64, Duration)>,
    /// In the order in which they began, each with its end.
    queue: VecDeque<(Instant, Arc<str>, u64)>,
    by_namespace: BTreeMap<Arc<str>, u64>,
    total: u64,
    postponed: BTreeSet<ObjectKey>,
}

impl Drains {
    /// Takes what a Gateway is now sent, or `None` if it has left. Before the fleet has `started`, nothing was sent.
    pub(super) fn note(
        &mut self,
        gateway: &ObjectKey,
        config: Option<(&GatewayConfig, &Resolved)>,
        translator: &Translator,
        started: bool,
    ) {
        self.postponed.remove(gateway);
        let next = config.map(|(config, resolved)| {
            let drain_time = resolved.parameters.in_force.clone().unwrap_or_default().drain_timeout;
            (Footprint::new(config, resolved.largest_context()), translator.memory_of(gateway), drain_time)
        });
        if let Some((last, _, drain_time)) = self.sent.remove(gateway).filter(|_| started) {
            let bytes = last.left_by(next.as_ref().map_or(&Footprint::default(), |(next, ..)| next));
            self.add(&gateway.namespace, bytes, Instant::now() + drain_time);
        }
        self.sent.extend(next.map(|next| (gateway.clone(), next)));
    }

    /// Whether a Gateway's build has to wait, in which case [`Self::take_due`] gives it later. One that has shrunk
    /// much does not, since the budget already lets others have what it gave up.
    pub(super) fn postpones(
        &mut self,
        gateway: &ObjectKey,
        fleet: &FleetId,
        translator: &Translator,
    ) -> bool {
        let room = translator.room_to_drain(fleet, &gateway.namespace);
        let has_shrunk = |(_, sent, _): &(_, u64, _)| translator.memory_of(gateway) < sent / 4 * 3;
        let waits = room.is_some_and(|room| self.must_wait(&gateway.namespace, room))
            && !self.sent.get(gateway).is_some_and(has_shrunk);
        if waits && self.postponed.insert(gateway.clone()) {
            tracing::info!(%gateway, "postponing a change until its namespace's earlier listeners have drained");
        }
        waits
    }

    pub(super) fn is_postponed(&self, gateway: &ObjectKey) -> bool {
        self.postponed.contains(gateway)
    }

    /// The Gateways to try again.
    pub(super) fn take_due(&mut self) -> BTreeSet<ObjectKey> {
        if self.expire(Instant::now()) { mem::take(&mut self.postponed) } else { BTreeSet::new() }
    }

    fn add(&mut self, namespace: &Arc<str>, bytes: u64, until: Instant) {
        if bytes > 0 {
            self.queue.push_back((until, namespace.clone(), bytes));
            *self.by_namespace.entry(namespace.clone()).or_default() += bytes;
            self.total += bytes;
        }
    }

    /// Returns whether any has ended.
    fn expire(&mut self, now: Instant) -> bool {
        let before = self.total;
        while let Some((_, namespace, bytes)) = self.queue.pop_front_if(|(until, ..)| *until <= now) {
            self.total -= bytes;
            let left = self.by_namespace.remove(&namespace).unwrap_or(bytes) - bytes;
            self.by_namespace.extend((left > 0).then_some((namespace, left)));
        }
        self.total != before
    }

    /// Takes the bytes that may drain for the namespace, and for all. When others have used up the fleet's, a
    /// namespace that has little draining still goes on.
    fn must_wait(&self, namespace: &str, (own_room, fleet_room): (u64, u64)) -> bool {
        let own = self.by_namespace.get(namespace).copied().unwrap_or(0);
        own > own_room || (self.total > fleet_room && own > fleet_room / 64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_have_much_draining_wait_and_only_until_it_ends() {
        let (mut drains, start) = (Drains::default(), Instant::now());
        let (room, later) = ((640, 1280), start + Duration::from_secs(60));
        for (namespace, bytes) in [("huge", 700), ("large", 600), ("small", 10)] {
            drains.add(&namespace.into(), bytes, later);
        }
        let waiting = |drains: &Drains| ["huge", "large", "small"].map(|it| drains.must_wait(it, room));
        assert!(!drains.expire(start));
        assert_eq!(waiting(&drains), [true, true, false]);
        assert!(drains.expire(later));
        assert_eq!(waiting(&drains), [false; 3]);
    }
}
