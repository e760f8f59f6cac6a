//! What Envoys hold of each Gateway. Those of a fleet nearly all hold the same, so each distinct value is kept once.

use std::sync::Arc;

use ahash::HashSet;

use crate::{base::key::ObjectKey, xds::report::Acceptance};

type Pair = (ObjectKey, Acceptance);

/// The values that are in some [`Holdings`].
#[derive(Debug, Default)]
pub(super) struct Pool(HashSet<Arc<Pair>>);

impl Pool {
    fn share(&mut self, pair: Pair) -> Arc<Pair> {
        if let Some(shared) = self.0.get(&pair) {
            return shared.clone();
        }
        // Sweeping only when the table would grow keeps the cost of a report constant.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|shared| Arc::strong_count(shared) > 1);
            self.0.reserve(self.0.len() + 1);
        }
        let shared = Arc::new(pair);
        self.0.insert(shared.clone());
        shared
    }
}

/// One Envoy's, sorted by Gateway.
#[derive(Debug, Default, Clone)]
pub(super) struct Holdings(Vec<Arc<Pair>>);

impl Holdings {
    fn position(&self, gateway: &ObjectKey) -> Result<usize, usize> {
        self.0.binary_search_by(|held| held.0.cmp(gateway))
    }

    pub(super) fn get(&self, gateway: &ObjectKey) -> Option<&Acceptance> {
        self.position(gateway).ok().map(|at| &self.0[at].1)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &Acceptance)> {
        self.0.iter().map(|held| (&held.0, &held.1))
    }

    pub(super) fn set(&mut self, gateway: ObjectKey, acceptance: Option<Acceptance>, pool: &mut Pool) {
        let place = self.position(&gateway).map_or_else(|at| at..at, |at| at..at + 1);
        self.0.splice(place, acceptance.map(|acceptance| pool.share((gateway, acceptance))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn envoys_share_what_they_agree_on_and_the_pool_forgets_what_none_holds() {
        let (mut pool, gateway) = (Pool::default(), ObjectKey::new("a", "web"));
        let mut envoys = <[Holdings; 2]>::default();
        for stamp in 0..1000 {
            for envoy in &mut envoys {
                envoy.set(
                    gateway.clone(),
                    Some(Acceptance { stamp: Some(stamp), ..Default::default() }),
                    &mut pool,
                );
            }
        }
        let [first, second] = envoys.each_ref().map(|envoy| envoy.get(&gateway).unwrap());
        assert!(std::ptr::eq(first, second) && first.stamp == Some(999));
        assert!(pool.0.len() < 16, "{}", pool.0.len());
    }
}
