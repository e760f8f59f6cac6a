//! The Envoys that were turned away lately. Whoever holds a fleet's certificate can invent pod names, so
//! entries have a fixed size, and their number is bounded for each fleet and in all.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::base::{digest::digest, fleet::NodeId};

const MOST_IN_ALL: usize = 200_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    /// A digest of the owner that the Envoy was sent to look for.
    pub owner: u64,
    /// From then on, an Envoy that comes back has had its chance to find the owner.
    pub grace_ends: Instant,
    /// How often it was handed back for nothing.
    pub strikes: u32,
}

pub(super) struct Refusals {
    memory: Duration,
    most_per_fleet: usize,
    /// By the digests of fleet and pod, with the time of the last refusal.
    fleets: HashMap<u64, HashMap<u64, (Entry, Instant)>>,
    count: usize,
    swept: Option<Instant>,
}

fn key(node: &NodeId) -> (u64, u64) {
    (digest([node.fleet.to_string()]), digest([&*node.pod]))
}

impl Refusals {
    pub(super) fn new(memory: Duration, most_per_fleet: usize) -> Self {
        Self { memory, most_per_fleet, fleets: HashMap::new(), count: 0, swept: None }
    }

    pub(super) fn get(&self, node: &NodeId, now: Instant) -> Option<Entry> {
        let (fleet, pod) = key(node);
        let (entry, at) = self.fleets.get(&fleet)?.get(&pod)?;
        (now < *at + self.memory).then_some(*entry)
    }

    /// Returns false if there is no room.
    pub(super) fn remember(&mut self, node: &NodeId, entry: Entry, now: Instant) -> bool {
        self.sweep(now);
        let (fleet, pod) = key(node);
        let pods = self.fleets.entry(fleet).or_default();
        let fits = pods.contains_key(&pod) || pods.len() < self.most_per_fleet && self.count < MOST_IN_ALL;
        if fits && pods.insert(pod, (entry, now)).is_none() {
            self.count += 1;
        }
        fits
    }

    fn sweep(&mut self, now: Instant) {
        if self.swept.is_some_and(|swept| now < swept + self.memory) {
            return;
        }
        self.fleets.retain(|_, pods| {
            pods.retain(|_, (_, at)| now < *at + self.memory);
            pods.shrink_to_fit();
            !pods.is_empty()
        });
        (self.count, self.swept) = (self.fleets.values().map(HashMap::len).sum(), Some(now));
    }
}
