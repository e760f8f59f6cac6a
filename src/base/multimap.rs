//! A map from each key to a sorted set, for reverse lookups. Nearly all of these sets have one member, which a
//! `BTreeSet` would give room for eleven.

use std::{borrow::Borrow, hash::Hash};

use ahash::HashMap;

#[derive(Debug, Clone)]
pub struct Multimap<K, V>(HashMap<K, Vec<V>>);

impl<K, V> Default for Multimap<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq, V: Ord> Multimap<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        let values = self.0.entry(key).or_insert_with(|| Vec::with_capacity(1));
        if let Err(at) = values.binary_search(&value) {
            values.insert(at, value);
        }
    }

    /// Says whether that was the key's last value.
    pub fn remove(&mut self, key: &K, value: &V) -> bool {
        let Some(values) = self.0.get_mut(key) else { return false };
        if let Ok(at) = values.binary_search(value) {
            values.remove(at);
        }
        values.is_empty() && self.0.remove(key).is_some()
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> &[V]
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// Those that have a value, in no order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_a_sorted_set_and_a_key_goes_with_its_last() {
        let mut map = Multimap::default();
        [2, 1, 2].into_iter().for_each(|value| map.insert("key", value));
        assert_eq!(map.get("key"), [1, 2]);
        assert_eq!([3, 1, 2, 2].map(|value| map.remove(&"key", &value)), [false, false, true, false]);
        assert_eq!(map.keys().len(), 0);
    }
}
