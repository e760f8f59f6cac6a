//! Records which computations made which lookups, to know what must be recomputed when an answer changes.

use std::{collections::BTreeSet, sync::Arc};

use ahash::{HashMap, RandomState};

use super::Lookup;
use crate::api::ObjectRef;

#[derive(Debug, Default)]
pub(crate) struct Dependents {
    /// A lookup's hash is a sixth of its size. A hit here is checked against `by_dependent`, so a collision is
    /// harmless. `None` is never stored: it is where the range of a hash begins.
    by_hash: BTreeSet<(u64, Option<Arc<ObjectRef>>)>,
    by_dependent: HashMap<Arc<ObjectRef>, Box<[Lookup]>>,
    hasher: RandomState,
}

impl Dependents {
    /// Replaces the lookups of `dependent` with a sorted list. Returns those that nobody makes any more.
    pub(crate) fn set(&mut self, dependent: &ObjectRef, lookups: Vec<Lookup>) -> Vec<Lookup> {
        if self.lookups_of(dependent) == lookups {
            return Vec::new();
        }
        let held = self.by_dependent.remove_entry(dependent);
        let (dependent, previous) = held.unwrap_or_else(|| (Arc::new(dependent.clone()), Box::default()));
        let [before, after] = [&previous[..], &lookups[..]]
            .map(|all| all.iter().map(|lookup| self.hasher.hash_one(lookup)).collect::<BTreeSet<u64>>());
        for hash in before.difference(&after) {
            self.by_hash.remove(&(*hash, Some(dependent.clone())));
        }
        self.by_hash.extend(after.difference(&before).map(|hash| (*hash, Some(dependent.clone()))));
        if !lookups.is_empty() {
            self.by_dependent.insert(dependent.clone(), lookups.into());
        }
        let dropped = |lookup: &Lookup| self.lookups_of(&dependent).binary_search(lookup).is_err();
        previous.into_iter().filter(|lookup| dropped(lookup) && self.of(lookup).next().is_none()).collect()
    }

    pub(crate) fn of(&self, lookup: &Lookup) -> impl Iterator<Item = &ObjectRef> + use<'_> {
        let (hash, lookup) = (self.hasher.hash_one(lookup), lookup.clone());
        let hits = self.by_hash.range((hash, None)..).take_while(move |(other, _)| *other == hash);
        hits.filter_map(|(_, dependent)| dependent.as_deref())
            .filter(move |dependent| self.lookups_of(dependent).binary_search(&lookup).is_ok())
    }

    pub(crate) fn lookups_of(&self, dependent: &ObjectRef) -> &[Lookup] {
        self.by_dependent.get(dependent).map_or(&[], |lookups| lookups)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::Kind, base::key::ObjectKey};

    #[test]
    fn a_lookup_is_abandoned_with_its_last_dependent() {
        let object = |kind, name: &str| ObjectRef::new(kind, ObjectKey::new("a", name));
        let [web, shop] = ["web", "shop"].map(|name| object(Kind::Gateway, name));
        let [x, y] = ["x", "y"].map(|name| Lookup::Object(object(Kind::Secret, name)));
        let mut dependents = Dependents::default();
        assert_eq!(dependents.set(&web, vec![x.clone(), y.clone()]), []);
        assert_eq!(dependents.set(&shop, vec![x.clone()]), []);
        assert_eq!(dependents.of(&x).collect::<Vec<_>>(), [&shop, &web]);
        assert_eq!(dependents.set(&web, Vec::new()), vec![y.clone()]);
        assert_eq!(dependents.set(&shop, vec![y.clone()]), [x]);
        assert_eq!(dependents.of(&y).collect::<Vec<_>>(), [&shop]);
        assert_eq!((dependents.by_hash.len(), dependents.by_dependent.len()), (1, 1));
    }
}
