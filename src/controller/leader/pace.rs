//! Keeps one namespace's churn from doubling its load on the API server, which every tenant shares.
//!
//! While a namespace keeps calling for new statuses, only a few of them are written. The rest follow at full
//! speed once it has calmed down, so a bulk edit loses two ticks at most.

use std::{collections::HashMap, sync::Arc};

use crate::api::ObjectRef;

/// A namespace that calls for more new statuses than this in a tick is churning.
const CALM_DEMAND: u32 = 20;
const WRITES_WHILE_CHURNING: u32 = 5;

#[derive(Default)]
struct Activity {
    churned_last_tick: bool,
    demand: u32,
    writes: u32,
}

#[derive(Default)]
pub(super) struct Pace {
    namespaces: HashMap<Arc<str>, Activity>,
    /// The basis of each write that waits. Asking for the same one again is no new demand.
    held: HashMap<ObjectRef, u64>,
}

impl Pace {
    /// Whether the object's status may be written now. If not, [`Self::tick`] hands the object back.
    pub(crate) fn admit(&mut self, target: &ObjectRef, basis: u64) -> bool {
        let activity = self.namespaces.entry(target.key.namespace.clone()).or_default();
        activity.demand += u32::from(self.held.remove(target) != Some(basis));
        let churning = activity.churned_last_tick || activity.demand > CALM_DEMAND;
        if churning && activity.writes >= WRITES_WHILE_CHURNING {
            self.held.insert(target.clone(), basis);
            return false;
        }
        activity.writes += 1;
        true
    }

    /// The object needs no write any more.
    pub(crate) fn forget(&mut self, target: &ObjectRef) {
        self.held.remove(target);
    }

    /// Starts a new count, and gives the objects that wait: of a churning namespace, as many as it may write.
    pub(crate) fn tick(&mut self) -> Vec<ObjectRef> {
        self.namespaces.retain(|_, activity| {
            *activity = Activity { churned_last_tick: activity.demand > CALM_DEMAND, ..Activity::default() };
            activity.churned_last_tick
        });
        let mut turns: HashMap<&str, u32> = self.namespaces.keys().map(|name| (&**name, 0)).collect();
        let has_turn = |target: &&ObjectRef| {
            turns.get_mut(&*target.key.namespace).is_none_or(|taken| {
                *taken += 1;
                *taken <= WRITES_WHILE_CHURNING
            })
        };
        self.held.keys().filter(has_turn).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::Kind, base::key::ObjectKey};

    fn routes(namespace: &str, count: u32) -> Vec<ObjectRef> {
        (0..count)
            .map(|n| ObjectRef::new(Kind::HttpRoute, ObjectKey::new(namespace, n.to_string())))
            .collect()
    }

    fn admitted(pace: &mut Pace, targets: &[ObjectRef], basis: u64) -> u32 {
        targets.iter().map(|target| u32::from(pace.admit(target, basis))).sum()
    }

    #[test]
    fn a_churning_namespace_gets_a_few_writes_and_its_neighbour_all() {
        let (mut pace, noisy, quiet) = (Pace::default(), routes("noisy", 100), routes("quiet", CALM_DEMAND));
        assert_eq!(admitted(&mut pace, &noisy, 0), CALM_DEMAND);
        for basis in 1..4 {
            pace.tick();
            assert_eq!(admitted(&mut pace, &noisy, basis), WRITES_WHILE_CHURNING);
            assert_eq!(admitted(&mut pace, &quiet, basis), CALM_DEMAND);
        }
    }

    #[test]
    fn a_bulk_edit_is_written_whole_after_two_ticks() {
        let (mut pace, bulk) = (Pace::default(), routes("bulk", 1000));
        let mut written = admitted(&mut pace, &bulk, 0);
        pace.forget(&bulk[999]);
        for _ in 0..2 {
            let waiting = pace.tick();
            written += admitted(&mut pace, &waiting, 0);
        }
        assert_eq!((written, pace.tick().len(), pace.namespaces.len()), (999, 0, 0));
    }
}
