//! Counts of ports, by fleet and by namespace.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::base::fleet::FleetId;

#[derive(Debug, Clone, Default)]
pub(super) struct PortTally {
    by_fleet: HashMap<FleetId, usize>,
    by_namespace: HashMap<Arc<str>, BTreeMap<FleetId, usize>>,
}

impl PortTally {
    pub(super) fn add(&mut self, namespace: &Arc<str>, fleet: &FleetId) {
        *self.by_fleet.entry(fleet.clone()).or_default() += 1;
        *self.by_namespace.entry(namespace.clone()).or_default().entry(fleet.clone()).or_default() += 1;
    }

    pub(super) fn remove(&mut self, namespace: &str, fleet: &FleetId) {
        let is_last = |count: &mut usize| {
            *count -= 1;
            *count == 0
        };
        if self.by_fleet.get_mut(fleet).is_some_and(is_last) {
            self.by_fleet.remove(fleet);
        }
        if let Some(fleets) = self.by_namespace.get_mut(namespace)
            && fleets.get_mut(fleet).is_some_and(is_last)
        {
            fleets.remove(fleet);
            if fleets.is_empty() {
                self.by_namespace.remove(namespace);
            }
        }
    }

    pub(super) fn of_fleet(&self, fleet: &FleetId) -> usize {
        self.by_fleet.get(fleet).copied().unwrap_or(0)
    }

    pub(crate) fn of_namespace(&self, namespace: &str, counts: impl Fn(&FleetId) -> bool) -> usize {
        let fleets = self.by_namespace.get(namespace).into_iter().flatten();
        fleets.filter(|(fleet, _)| counts(fleet)).map(|(_, count)| count).sum()
    }
}

/// The ports of every Gateway but one, as far as they bear on that one's claims in a fleet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Usage {
    pub held: usize,
    /// Held or in quarantine, as are those below.
    pub taken: usize,
    pub namespace: usize,
    pub namespace_in_class: usize,
}
