//! Finds the Ready Envoy that has lost its xDS stream, and when to evict it.
//!
//! Such an Envoy serves ever staler routes and keeps new ports from being granted. It is evicted only
//! while a sibling is connected, which shows that the fault is the pod's and that a new one can start.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::live::Live;

#[derive(Debug, Default)]
pub(super) struct Unseen {
    /// `None` while a report is missing.
    pub seen: Option<BTreeSet<Arc<str>>>,
    since: BTreeMap<Arc<str>, Instant>,
}

impl Unseen {
    /// The pod that has been unseen for longest, and when its patience runs out.
    pub(super) fn first_due(
        &mut self,
        live: &Live,
        patience: Duration,
        now: Instant,
    ) -> Option<(Arc<str>, Instant)> {
        let ready = || live.pods.iter().filter(|(_, pod)| pod.ready).map(|(name, _)| name);
        let seen = self.seen.as_ref().filter(|seen| ready().any(|name| seen.contains(name)));
        let unseen = ready().filter(|name| seen.is_some_and(|seen| !seen.contains(*name)));
        self.since = unseen.map(|name| (name.clone(), *self.since.get(name).unwrap_or(&now))).collect();
        let (name, since) = self.since.iter().min_by_key(|(_, since)| **since)?;
        // One at a time, whatever the disruption budget allows.
        (!live.pods.values().any(|pod| pod.stopping)).then(|| (name.clone(), *since + patience))
    }

    /// Starts every count again, so that a pod's replacement has time to start before the next is evicted.
    pub(crate) fn evicted(&mut self) {
        self.since.clear();
    }
}
