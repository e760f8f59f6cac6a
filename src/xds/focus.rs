//! Tracks which clusters of one Gateway an Envoy's next step has to look at, so that the cost of a step
//! follows the size of the change.
//!
//! A name stands for a cluster and its endpoints. It comes into focus when either changes in the configuration or is
//! named by the Envoy, and leaves when nothing is left to send, to wait for or to report.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    published::{Entry, Published},
    resource_table::ResourceTable,
    slot::Slot,
};
use crate::translate::envoy::ResourceKind::{self, Cluster, Endpoints, Secret};

#[derive(Default)]
pub(super) struct Focus {
    names: BTreeSet<Arc<str>>,
    /// Until the next step, which lists them.
    everything: bool,
}

impl Focus {
    pub(super) fn is_empty(&self) -> bool {
        self.names.is_empty() && !self.everything
    }

    pub(crate) fn widen(&mut self) {
        self.everything = true;
    }

    /// The Envoy has said something of a resource, which is `entry` if the configuration has it. No name is kept
    /// that only the Envoy vouches for.
    pub(super) fn note(&mut self, kind: ResourceKind, entry: Option<&Entry>) {
        match (kind, entry) {
            (Cluster | Endpoints, Some(_)) if self.everything => {}
            (Cluster | Endpoints, Some(entry)) => drop(self.names.insert(entry.name.clone())),
            // Any cluster may wait for a secret.
            (Cluster | Endpoints, None) | (Secret, _) => self.widen(),
            _ => {}
        }
    }

    pub(super) fn compare(&mut self, old: Option<&Arc<Published>>, new: Option<&Arc<Published>>) {
        match old.zip(new) {
            Some((old, new)) if Arc::ptr_eq(old, new) => {}
            Some((old, new)) => {
                let differences =
                    [Cluster, Endpoints].into_iter().flat_map(|kind| old.differences(new, kind));
                self.names.extend(differences.cloned());
            }
            None => self.widen(),
        }
    }

    /// To be called at the start of a step.
    pub(super) fn list(&mut self, target: Option<&Published>, table: &ResourceTable, prefix: &str) {
        for kind in [Cluster, Endpoints].into_iter().filter(|_| self.everything) {
            let wanted = target.into_iter().flat_map(|target| target.of_kind(kind)).map(|entry| &entry.name);
            self.names.append(
                &mut wanted.chain(table.slots(kind, prefix).map(|(name, _)| name)).cloned().collect(),
            );
        }
        self.everything = false;
    }

    /// To be called at its end.
    pub(super) fn narrow(&mut self, is_at_rest: impl Fn(&str) -> bool) {
        self.names.retain(|name| !is_at_rest(name));
        if self.names.is_empty() {
            // An emptied tree keeps its root.
            self.names = BTreeSet::new();
        }
    }

    /// The target's resources of a kind, less the clusters and endpoints that are out of focus.
    pub(super) fn entries<'a>(&self, target: &'a Published, kind: ResourceKind) -> Vec<&'a Entry> {
        match kind {
            Cluster | Endpoints => self.names.iter().filter_map(|name| target.get(kind, name)).collect(),
            _ => target.of_kind(kind).iter().map(Arc::as_ref).collect(),
        }
    }

    /// The same for what the Envoy holds or wants.
    pub(crate) fn slots<'a>(
        &'a self,
        table: &'a ResourceTable,
        kind: ResourceKind,
        prefix: &'a str,
    ) -> Vec<(&'a Arc<str>, &'a Slot)> {
        match kind {
            Cluster | Endpoints => {
                self.names.iter().filter_map(|name| Some((name, table.slot(kind, name)?))).collect()
            }
            _ => table.slots(kind, prefix).collect(),
        }
    }
}
