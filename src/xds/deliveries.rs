//! Tracks the changes that are on their way to one Envoy, and reports each once Envoy has answered it.
//!
//! It only watches: nothing that is sent depends on it.

use std::{collections::BTreeSet, ops::Bound, sync::Arc, time::Instant};

use ahash::HashMap;

use super::{
    published::{Entry, Prefix, Published},
    resource_table::{ResourceTable, is_wildcard},
    rollout::Rollouts,
    session::Changes,
    slot::AckState,
};
use crate::{base::fleet::NodeId, telemetry::change_trace::Delivery, translate::envoy::ResourceKind};

/// For each Gateway. An Envoy that is further behind is measured by its oldest changes.
const MOST_AWAITED: usize = 16;

enum Awaited {
    /// All of a configuration that is newer than the one that was being rolled out at the time.
    After(Option<Arc<Published>>),
    Endpoints(Vec<Arc<str>>),
}

#[derive(Default)]
pub(super) struct Deliveries {
    awaited: HashMap<Prefix, Vec<(Awaited, Delivery)>>,
    /// Those on which the resource table may have changed in this turn.
    touched: BTreeSet<Prefix>,
}

impl Deliveries {
    pub(crate) fn begin(&mut self, node: &NodeId, changes: &mut Changes, rollouts: &Rollouts) {
        for (prefix, dispatch) in changes.dispatches.drain() {
            let awaited = if changes.gateways.contains_key(&prefix) {
                Awaited::After(rollouts.get(&prefix).and_then(|rollout| rollout.target.clone()))
            } else {
                let names = changes.endpoints.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
                Awaited::Endpoints(names.take_while(|name| name.starts_with(&*prefix)).cloned().collect())
            };
            let delivery = dispatch.deliver(node, matches!(awaited, Awaited::Endpoints(_)));
            let list = self.awaited.entry(prefix).or_default();
            list.extend((list.len() < MOST_AWAITED).then_some((awaited, delivery)));
        }
    }

    pub(crate) fn awaits(&self, prefix: &str) -> bool {
        self.awaited.contains_key(prefix)
    }

    pub(crate) fn touch(&mut self, prefix: &str) {
        self.touched.extend(self.awaited.get_key_value(prefix).map(|(prefix, _)| prefix.clone()));
    }

    pub(super) fn review(&mut self, rollouts: &Rollouts, table: &ResourceTable, now: Instant) {
        for prefix in std::mem::take(&mut self.touched) {
            let Some(list) = self.awaited.remove(&prefix) else { continue };
            let Some(rollout) = rollouts.get(&prefix) else { continue };
            let (Some(target), Some(latest)) = (&rollout.target, rollout.latest()) else { continue };
            let mut whole = None;
            for (awaited, delivery) in list {
                let answer = match &awaited {
                    Awaited::After(Some(older)) if Arc::ptr_eq(older, target) => None,
                    Awaited::After(_) => *whole.get_or_insert_with(|| {
                        answer(
                            ResourceKind::ALL
                                .into_iter()
                                .flat_map(|kind| rollout.focus.entries(target, kind)),
                            table,
                        )
                    }),
                    Awaited::Endpoints(names) => answer(
                        names.iter().filter_map(|name| latest.get(ResourceKind::Endpoints, name)),
                        table,
                    ),
                };
                match answer {
                    Some(accepted) => delivery.answered(accepted, now),
                    None => self.awaited.entry(prefix.clone()).or_default().push((awaited, delivery)),
                }
            }
        }
    }
}

/// Whether all were accepted, once one is rejected or none is pending. Envoy subscribes only to what it uses.
fn answer<'a>(entries: impl Iterator<Item = &'a Entry>, table: &ResourceTable) -> Option<bool> {
    let mut answer = Some(true);
    for entry in
        entries.filter(|entry| is_wildcard(entry.kind) || table.slot(entry.kind, &entry.name).is_some())
    {
        match table.ack_state(entry) {
            AckState::Accepted => {}
            AckState::Rejected => return Some(false),
            AckState::Pending => answer = None,
        }
    }
    answer
}
