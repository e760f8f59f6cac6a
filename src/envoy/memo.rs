//! Values that are kept from one build to the next for as long as each build asks for them.

use std::{collections::HashMap, hash::Hash};

#[derive(Debug)]
pub struct Memo<K, V> {
    /// With whether the build under way has asked for it.
    held: HashMap<K, (V, bool)>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { held: HashMap::new() }
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    /// The value that is held, if it still `holds`; else one made afresh, from the old one if there was any.
    pub fn get(&mut self, key: K, holds: impl FnOnce(&V) -> bool, make: impl FnOnce(Option<&V>) -> V) -> &V {
        use std::collections::hash_map::Entry;
        let (value, used) = match self.held.entry(key) {
            Entry::Vacant(vacant) => vacant.insert((make(None), true)),
            Entry::Occupied(occupied) => {
                let held = occupied.into_mut();
                if !holds(&held.0) {
                    held.0 = make(Some(&held.0));
                }
                held
            }
        };
        *used = true;
        value
    }

    /// Whether the build under way has asked for it.
    pub fn is_used(&self, key: &K) -> bool {
        self.held.get(key).is_some_and(|(_, used)| *used)
    }

    pub fn held_mut(&mut self, key: &K) -> Option<&mut V> {
        self.held.get_mut(key).map(|(value, _)| value)
    }

    /// Ends a build, and gives up what it did not ask for.
    pub fn sweep(&mut self, mut dropped: impl FnMut(&V)) {
        self.held.retain(|_, (value, used)| {
            if !*used {
                dropped(value);
            }
            std::mem::take(used)
        });
    }
}
