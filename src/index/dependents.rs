//! Who made which lookups, and so who must be recomputed when an answer changes.

use ahash::HashMap;

use super::Lookup;
use crate::{api::ObjectRef, multimap::Multimap};

#[derive(Debug, Default)]
pub struct Dependents {
    by_lookup: Multimap<Lookup, ObjectRef>,
    by_dependent: HashMap<ObjectRef, Box<[Lookup]>>,
}

impl Dependents {
    /// Replaces the lookups of `dependent` with a sorted list. Returns those that nobody makes any more.
    pub fn set(&mut self, dependent: &ObjectRef, lookups: Vec<Lookup>) -> Vec<Lookup> {
        let previous = self.by_dependent.remove(dependent).unwrap_or_default();
        for lookup in lookups.iter().filter(|lookup| previous.binary_search(lookup).is_err()) {
            self.by_lookup.insert(lookup.clone(), dependent.clone());
        }
        let dropped = previous.into_iter().filter(|lookup| lookups.binary_search(lookup).is_err());
        let abandoned = dropped.filter(|lookup| self.by_lookup.remove(lookup, dependent)).collect();
        if !lookups.is_empty() {
            self.by_dependent.insert(dependent.clone(), lookups.into());
        }
        abandoned
    }

    pub fn of(&self, lookup: &Lookup) -> impl Iterator<Item = &ObjectRef> + use<'_> {
        self.by_lookup.get(lookup).iter()
    }

    pub(crate) fn lookups_of(&self, dependent: &ObjectRef) -> &[Lookup] {
        self.by_dependent.get(dependent).map_or(&[], |lookups| lookups)
    }
}
