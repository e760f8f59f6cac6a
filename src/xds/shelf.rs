//! The Gateways that one Envoy has accepted whole, in a fifth of the memory. Nearly all are so, nearly all the time.
//!
//! A Gateway on the shelf has no rollout, and its resources have no slots. It must be taken down before either is
//! looked at.

use std::{sync::Arc, time::Instant};

use ahash::HashMap;

use super::{
    ledger::Ledger,
    published::{DormantSlots, Prefix, Published},
    rollout::{Rollout, Rollouts},
};

/// Taking a Gateway down costs its size, which a change of a larger one must not.
const MOST_RESOURCES: usize = 32;

struct Shelved {
    config: Arc<Published>,
    slots: DormantSlots,
}

#[derive(Default)]
pub struct Shelf(HashMap<Prefix, Shelved>);

impl Shelf {
    /// Says whether it could, in which case the caller drops the rollout.
    pub fn put(&mut self, prefix: &Prefix, rollout: &Rollout, ledger: &mut Ledger, now: Instant) -> bool {
        let is_small = rollout.latest().is_some_and(|config| config.entries().len() <= MOST_RESOURCES);
        let Some(config) = is_small.then(|| rollout.finished(now)).flatten() else { return false };
        let slots = config.entries().iter().map(|entry| match ledger.slot(entry.kind, &entry.name) {
            Some(slot) => slot.dormant().map(Some),
            None => Some(None),
        });
        let Some(slots) = slots.collect() else { return false };
        config.entries().iter().for_each(|entry| ledger.forget(entry.kind, &entry.name));
        self.0.insert(prefix.clone(), Shelved { config: config.clone(), slots: config.share(slots) });
        true
    }

    pub fn take(&mut self, prefix: &str, rollouts: &mut Rollouts, ledger: &mut Ledger) {
        if let Some((prefix, shelved)) = self.0.remove_entry(prefix) {
            rollouts.insert(prefix, shelved.restore(ledger));
        }
    }

    pub fn take_all(&mut self, rollouts: &mut Rollouts, ledger: &mut Ledger) {
        rollouts.extend(self.0.drain().map(|(prefix, shelved)| (prefix, shelved.restore(ledger))));
    }
}

impl Shelved {
    fn restore(self, ledger: &mut Ledger) -> Box<Rollout> {
        for (entry, dormant) in self.config.entries().iter().zip(self.slots.iter().copied()) {
            if let Some(dormant) = dormant
                && let Some(slot) = ledger.admit(entry.kind, &entry.name, Some(&entry.name))
            {
                *slot = dormant.into();
            }
        }
        Box::new(Rollout::after(self.config))
    }
}
