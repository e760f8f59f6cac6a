//! Values that are kept from one build to the next for as long as each build asks for them.

use std::hash::Hash;

use ahash::HashMap;

#[derive(Debug)]
pub(super) struct Memo<K, V> {
    /// With whether the build under way has asked for it.
    held: HashMap<K, (V, bool)>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { held: HashMap::default() }
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    pub(super) fn get(&mut self, key: K, make: impl FnOnce() -> V) -> &V {
        let (value, used) = self.held.entry(key).or_insert_with(|| (make(), true));
        *used = true;
        value
    }

    /// Does not count as asking for it.
    pub(super) fn held(&self, key: &K) -> Option<&V> {
        self.held.get(key).map(|(value, _)| value)
    }

    /// Ends a build, and gives up what it did not ask for.
    pub(crate) fn sweep(&mut self, mut dropped: impl FnMut(&V)) {
        self.held.retain(|_, (value, used)| {
            if !*used {
                dropped(value);
            }
            std::mem::take(used)
        });
    }
}
