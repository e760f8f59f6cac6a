//! Who made which lookups, and so who must be recomputed when an answer changes.

use std::collections::{BTreeSet, HashMap};

use super::Lookup;
use crate::api::ObjectRef;

#[derive(Debug, Default)]
pub struct Dependents {
    by_lookup: HashMap<Lookup, BTreeSet<ObjectRef>>,
    by_dependent: HashMap<ObjectRef, Vec<Lookup>>,
}

impl Dependents {
    /// Replaces the lookups of `dependent` with a sorted list. Returns those that nobody makes any more.
    pub fn set(&mut self, dependent: &ObjectRef, lookups: Vec<Lookup>) -> Vec<Lookup> {
        let previous = self.by_dependent.remove(dependent).unwrap_or_default();
        for lookup in lookups.iter().filter(|lookup| previous.binary_search(lookup).is_err()) {
            self.by_lookup.entry(lookup.clone()).or_default().insert(dependent.clone());
        }
        let mut abandoned = Vec::new();
        for lookup in previous.into_iter().filter(|lookup| lookups.binary_search(lookup).is_err()) {
            if let Some(dependents) = self.by_lookup.get_mut(&lookup) {
                dependents.remove(dependent);
                if dependents.is_empty() {
                    self.by_lookup.remove(&lookup);
                    abandoned.push(lookup);
                }
            }
        }
        if !lookups.is_empty() {
            self.by_dependent.insert(dependent.clone(), lookups);
        }
        abandoned
    }

    pub fn of(&self, lookup: &Lookup) -> impl Iterator<Item = &ObjectRef> + use<'_> {
        self.by_lookup.get(lookup).into_iter().flatten()
    }
}
