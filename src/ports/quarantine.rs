//! Ports recently released, which only their last holder may claim.
//!
//! This is the second guard against an Envoy that has missed a listener's removal. The first is that a
//! Service is not pointed at a port until every Ready Envoy has accepted the new listener.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::{Slot, tally::PortTally};
use crate::base::key::{ListenerPort, ObjectKey};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Released {
    pub gateway: ObjectKey,
    pub listener: ListenerPort,
    /// Seconds since the Unix epoch.
    pub at: u64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Quarantine {
    by_slot: HashMap<Slot, Released>,
    by_gateway: HashMap<ObjectKey, BTreeMap<Slot, ListenerPort>>,
    by_time: BTreeSet<(u64, Slot)>,
    pub tally: PortTally,
}

impl Quarantine {
    pub(super) fn insert(&mut self, slot: Slot, released: Released) {
        self.remove(&slot);
        self.by_gateway.entry(released.gateway.clone()).or_default().insert(slot.clone(), released.listener);
        self.tally.add(&released.gateway.namespace, &slot.fleet);
        self.by_time.insert((released.at, slot.clone()));
        self.by_slot.insert(slot, released);
    }

    pub(super) fn remove(&mut self, slot: &Slot) -> bool {
        let Some(released) = self.by_slot.remove(slot) else { return false };
        self.tally.remove(&released.gateway.namespace, &slot.fleet);
        self.by_time.remove(&(released.at, slot.clone()));
        if let Some(slots) = self.by_gateway.get_mut(&released.gateway) {
            slots.remove(slot);
            if slots.is_empty() {
                self.by_gateway.remove(&released.gateway);
            }
        }
        true
    }

    pub(super) fn bars(&self, slot: &Slot, gateway: &ObjectKey) -> bool {
        self.by_slot.get(slot).is_some_and(|released| released.gateway != *gateway)
    }

    pub(super) fn of(&self, gateway: &ObjectKey) -> impl Iterator<Item = (&Slot, &ListenerPort)> + use<'_> {
        self.by_gateway.get(gateway).into_iter().flatten()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&Slot, &Released)> {
        self.by_slot.iter()
    }

    pub(super) fn released_by(&self, time: u64) -> Vec<Slot> {
        self.by_time.iter().take_while(|(at, _)| *at <= time).map(|(_, slot)| slot.clone()).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.by_slot.len()
    }
}
