//! Stores this replica's reports as they happen. A reader gets the current state, and then each change.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use tokio::sync::mpsc;

use super::holdings::{Holdings, Pool};
use crate::{
    base::{fleet::NodeId, key::ObjectKey},
    xds::report::{Acceptance, Overload, Rejection, Report},
};

/// The most reports in one batch.
pub(super) const BATCH: usize = 512;
/// A reader that falls this many batches behind is dropped, and starts over from a snapshot.
const BACKLOG: usize = 4096;

#[derive(Clone, Default)]
pub struct ReportStore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    envoys: BTreeMap<NodeId, Stream>,
    pool: Pool,
    reader: Option<mpsc::Sender<Vec<Report>>>,
}

pub struct Envoy {
    pub connected: SystemTime,
    pub ready: bool,
    pub gateways: BTreeMap<ObjectKey, Acceptance>,
    /// Kept for as long as the stream lasts, even once it has been put right.
    pub last_rejection: Option<(SystemTime, Rejection)>,
}

impl Default for Envoy {
    fn default() -> Self {
        Self { connected: SystemTime::now(), ready: false, gateways: BTreeMap::new(), last_rejection: None }
    }
}

/// An [`Envoy`] as it is kept: its Gateways are apart, in a form that its fleet shares.
#[derive(Default)]
struct Stream {
    envoy: Envoy,
    gateways: Holdings,
    overload: Overload,
}

impl Stream {
    fn whole(&self) -> Envoy {
        let gateways = self.gateways.iter().map(|(key, held)| (key.clone(), held.clone())).collect();
        Envoy { gateways, last_rejection: self.envoy.last_rejection.clone(), ..self.envoy }
    }

    fn hold(&mut self, gateway: ObjectKey, acceptance: Acceptance, pool: &mut Pool) {
        let known = self.gateways.get(&gateway).map_or(&[][..], |known| &known.rejections);
        if let Some(new) = acceptance.rejections.iter().find(|rejection| !known.contains(rejection)) {
            self.envoy.last_rejection = Some((SystemTime::now(), new.clone()));
        }
        self.gateways.set(gateway, Some(acceptance), pool);
    }
}

impl ReportStore {
    pub async fn fold(self, mut reports: mpsc::UnboundedReceiver<Report>) {
        let mut batch = Vec::new();
        while reports.recv_many(&mut batch, BATCH).await > 0 {
            self.record(std::mem::take(&mut batch));
        }
    }

    fn record(&self, batch: Vec<Report>) {
        let state = &mut *self.lock();
        for report in batch.iter().cloned() {
            match report {
                Report::Connected { node, ready } => {
                    state.envoys.entry(node).or_default().envoy.ready = ready
                }
                Report::Gateway { node, gateway, acceptance: Some(acceptance) } => {
                    state.envoys.entry(node).or_default().hold(gateway, acceptance, &mut state.pool);
                }
                Report::Gateway { node, gateway, acceptance: None } => {
                    if let Some(stream) = state.envoys.get_mut(&node) {
                        stream.gateways.set(gateway, None, &mut state.pool);
                    }
                }
                Report::Overload { node, overload } => {
                    if let Some(stream) = state.envoys.get_mut(&node) {
                        stream.overload = overload;
                    }
                }
                Report::Disconnected { node } => drop(state.envoys.remove(&node)),
            }
        }
        state.reader.take_if(|reader| reader.try_send(batch).is_err());
    }

    /// Reads each Envoy in turn. Reports wait for the reading of one Envoy at most.
    pub fn each<T>(&self, read: impl Fn(&NodeId, &Envoy) -> T) -> Vec<T> {
        let nodes: Vec<NodeId> = self.lock().envoys.keys().cloned().collect();
        let envoy = |node| self.lock().envoys.get(node).map(Stream::whole);
        nodes.iter().filter_map(|node| Some(read(node, &envoy(node)?))).collect()
    }

    /// There is one reader at a time: this ends the one before.
    pub(super) fn read(&self) -> (Vec<Report>, mpsc::Receiver<Vec<Report>>) {
        let (reader, changes) = mpsc::channel(BACKLOG);
        let mut state = self.lock();
        state.reader = Some(reader);
        let mut snapshot = Vec::new();
        for (node, Stream { envoy, gateways, overload }) in &state.envoys {
            snapshot.push(Report::Connected { node: node.clone(), ready: false });
            snapshot.extend(gateways.iter().map(|(gateway, acceptance)| Report::Gateway {
                node: node.clone(),
                gateway: gateway.clone(),
                acceptance: Some(acceptance.clone()),
            }));
            snapshot.extend(envoy.ready.then(|| Report::Connected { node: node.clone(), ready: true }));
            if *overload != Overload::default() {
                snapshot.push(Report::Overload { node: node.clone(), overload: overload.clone() });
            }
        }
        (snapshot, changes)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connected(pod: &str, ready: bool) -> Report {
        Report::Connected { node: format!("berth:0/{pod}").parse().unwrap(), ready }
    }

    fn holds(pod: &str, gateway: &str, stamp: Option<u64>) -> Report {
        let acceptance = stamp.map(|stamp| Acceptance { stamp: Some(stamp), ..Default::default() });
        Report::Gateway {
            node: format!("berth:0/{pod}").parse().unwrap(),
            gateway: gateway.parse().unwrap(),
            acceptance,
        }
    }

    #[test]
    fn a_snapshot_has_only_what_still_holds_and_changes_follow_it() {
        let store = ReportStore::default();
        store.record(vec![connected("a", true), holds("a", "n/g", Some(1)), holds("a", "n/h", Some(1))]);
        store.record(vec![connected("b", true), holds("b", "n/g", Some(1))]);
        store.record(vec![holds("a", "n/g", Some(2)), holds("a", "n/h", None)]);
        store.record(vec![
            Report::Disconnected { node: "berth:0/b".parse().unwrap() },
            holds("b", "n/g", None),
        ]);
        let (snapshot, mut changes) = store.read();
        assert_eq!(snapshot, [connected("a", false), holds("a", "n/g", Some(2)), connected("a", true)]);
        store.record(vec![connected("c", false)]);
        assert_eq!(changes.try_recv().unwrap(), [connected("c", false)]);
    }

    #[test]
    fn a_reader_that_falls_behind_is_cut_off_and_never_shown_a_gap() {
        let store = ReportStore::default();
        let (_, changes) = store.read();
        (0..=BACKLOG).for_each(|_| store.record(vec![connected("a", true)]));
        assert!(changes.is_closed());
    }
}
