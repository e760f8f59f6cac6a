//! Bounds how many counters one tenant has in the store.

use std::collections::{BTreeMap, HashSet};

use super::counter::Counter;
use crate::api::backend_traffic::RateUnit;

/// For each unit, the counters that those beyond a budget share.
const OVERFLOW: u64 = 1024;

/// The counters of one tenant's present windows. Those that clients choose have a budget apart, so that a flood
/// of values leaves the tenant's other limits exact.
#[derive(Default)]
pub(super) struct Budget {
    fixed: Pool,
    distinct: Pool,
}

/// By unit and by the number of the window.
type Pool = BTreeMap<(RateUnit, u64), HashSet<u64>>;

/// The service's windows start at whole units since the epoch.
fn window(unit: RateUnit, now: u64) -> u64 {
    now / unit.period().as_secs()
}

impl Budget {
    /// The counter's name in the store. Beyond `most` it is a shared one's, which can only refuse more.
    pub(super) fn key(&mut self, counter: &Counter, most: usize, now: u64) -> String {
        self.expire(now);
        let Counter { tenant, id, unit, .. } = counter;
        let (pool, kind) =
            if counter.is_distinct { (&mut self.distinct, "distinct") } else { (&mut self.fixed, "fixed") };
        let has_room = pool.values().map(HashSet::len).sum::<usize>() < most;
        let live = pool.entry((*unit, window(*unit, now))).or_default();
        if has_room {
            live.insert(*id);
        }
        if live.contains(id) {
            format!("{tenant}:{id:016x}")
        } else {
            format!("{tenant}:{kind}:{}", id % OVERFLOW)
        }
    }

    /// Forgets the windows that have ended, and says whether any is left.
    pub(super) fn expire(&mut self, now: u64) -> bool {
        for pool in [&mut self.fixed, &mut self.distinct] {
            pool.retain(|(unit, number), _| *number >= window(*unit, now));
        }
        !(self.fixed.is_empty() && self.distinct.is_empty())
    }
}
