//! Widens a Gateway's filters during a change, so that they serve the routes of every configuration that one
//! Envoy may still have.
//!
//! A route names a part of a filter, and the two reach Envoy in separate messages. So a filter first gains what
//! the new routes name, then the routes change, and only then does it lose what the old ones named.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    published::{Entry, Published},
    resource_table::ResourceTable,
    slot::AckState,
};
use crate::translate::envoy::ResourceKind::{Filter, Listener, Routes};

/// For each filter. It bounds what an Envoy that never answers makes the replica hold.
const MOST_EARLIER: usize = 3;

#[derive(Default)]
pub(super) struct Overlap {
    /// By name, the versions for which routes were sent that may still be in use, the newest last.
    earlier: BTreeMap<Arc<str>, Vec<Arc<Entry>>>,
    /// The target's filters that lack something of those, with it added.
    widened: Vec<Entry>,
    /// The target's routes have not been offered.
    pub routes_held: bool,
}

impl Overlap {
    pub(crate) fn is_over(&self) -> bool {
        self.earlier.is_empty() && !self.routes_held
    }

    pub(super) fn retarget(&mut self, old: Option<&Published>, new: Option<&Published>) {
        let Some(new) = new else { return *self = Self::default() };
        for filter in old.filter(|_| !self.routes_held).into_iter().flat_map(|old| old.of_kind(Filter)) {
            let versions = self.earlier.entry(filter.name.clone()).or_default();
            versions.retain(|held| held.version() != filter.version());
            versions.push(filter.clone());
            versions.drain(..versions.len().saturating_sub(MOST_EARLIER));
        }
        let widen = |filter: &Arc<Entry>| {
            let others = self.earlier.get(&filter.name)?.iter().filter(|it| it.version() != filter.version());
            filter.resource().widened(others.map(|other| other.resource())).map(Entry::new)
        };
        self.widened = new.of_kind(Filter).iter().filter_map(widen).collect();
        self.routes_held = true;
    }

    /// The form in which the Envoy is to have the target's filters now.
    ///
    /// Routes that were rejected end the overlap too, so that a key which the target withdraws does not outlive it.
    pub(super) fn filters<'a>(&'a mut self, target: &'a Published, table: &ResourceTable) -> Vec<&'a Entry> {
        let subscribed = target.of_kind(Routes).iter().filter(|it| table.slot(Routes, &it.name).is_some());
        let mut users = target.of_kind(Listener).iter().chain(subscribed);
        if !self.earlier.is_empty() && users.all(|each| table.ack_state(each) != AckState::Pending) {
            (self.earlier, self.widened) = Default::default();
        }
        let form = |filter: &'a Arc<Entry>| {
            self.widened.iter().find(|widened| widened.name == filter.name).unwrap_or(filter)
        };
        target.of_kind(Filter).iter().map(form).collect()
    }
}

/// Whether routes that are sent now find this filter. Envoy applies the messages of a stream in order.
pub(super) fn is_ahead(filter: &Entry, table: &ResourceTable) -> bool {
    let sent = table.slot(Filter, &filter.name).and_then(|slot| slot.sent.as_deref());
    sent.is_none_or(|(_, version)| *version == filter.version())
}
