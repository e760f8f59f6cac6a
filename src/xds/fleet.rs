//! Holds a fleet's configuration, and posts what changed to the mailbox of each of its streams.
//!
//! Locks are taken in the order: the server's fleets, a fleet, a mailbox. None is held while a stream works.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
};

use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{
    limits::Allowances,
    lock,
    published::{Prefix, Published, prefix_for},
    report::Report,
    session::Changes,
};
use crate::{
    base::{
        fleet::{FleetId, NodeId},
        key::ObjectKey,
    },
    telemetry::change_trace::ChangeTrace,
    translate::envoy::{GatewayConfig, Resource, allowance::Allowance},
};

#[derive(Debug, Default)]
pub struct Update {
    /// `None` for a Gateway that has left the fleet.
    pub gateways: Vec<(ObjectKey, Option<GatewayConfig>)>,
    /// Applied after `gateways`.
    pub endpoints: Vec<(ObjectKey, Resource)>,
    /// By namespace. `None` for one that has none any more.
    pub allowances: HashMap<Arc<str>, Option<Arc<Allowance>>>,
    /// For the readiness listener. `None` leaves it as it was.
    pub host_network: Option<bool>,
    /// How the changes above came about.
    pub change_traces: Vec<(ObjectKey, ChangeTrace)>,
}

/// Where a fleet's configuration goes. The first update must be the whole fleet: until then nothing is served.
#[derive(Clone)]
pub struct FleetSink(pub(super) Arc<Fleet>);

impl FleetSink {
    pub fn fleet(&self) -> &FleetId {
        &self.0.id
    }

    /// Costs the size of the update, plus its number of entries for each stream. It waits for no stream.
    pub fn publish(&self, update: Update) {
        self.0.allowances.send_if_modified(|held| {
            for (namespace, allowance) in &update.allowances {
                held.remove(namespace);
                held.extend(allowance.clone().map(|allowance| (namespace.clone(), allowance)));
            }
            !update.allowances.is_empty()
        });
        let mut state = lock(&self.0.state);
        let mut changes = Changes::default();
        for (gateway, config) in update.gateways {
            let prefix = prefix_for(&gateway);
            let Some(config) = config else {
                changes.gateways.extend(state.gateways.remove(&prefix).map(|_| (prefix, None)));
                continue;
            };
            if let Some(published) = Published::new(config, state.gateways.get(&prefix).map(|old| &**old)) {
                let published = Arc::new(published);
                state.gateways.insert(prefix.clone(), published.clone());
                changes.gateways.insert(prefix, Some(published));
            }
        }
        for (gateway, endpoints) in update.endpoints {
            let name = endpoints.name.clone();
            if state
                .gateways
                .get(&prefix_for(&gateway))
                .is_some_and(|known| known.replace_endpoints(endpoints))
            {
                changes.endpoints.insert(name);
            }
        }
        for (gateway, change_trace) in update.change_traces {
            let prefix = prefix_for(&gateway);
            let has_endpoints = || {
                changes
                    .endpoints
                    .range(prefix.clone()..)
                    .next()
                    .is_some_and(|name| name.starts_with(&*prefix))
            };
            if changes.gateways.get(&prefix).map_or_else(has_endpoints, Option::is_some) {
                changes.dispatches.insert(prefix, change_trace.dispatch(&gateway, &self.0.id));
            }
        }
        changes.host_network = update.host_network.unwrap_or(state.host_network);
        let same = changes.gateways.is_empty() && changes.endpoints.is_empty();
        if !same || changes.host_network != state.host_network {
            state.streams.values().for_each(|mailbox| mailbox.post(&changes));
        }
        state.host_network = changes.host_network;
        self.0.built.cancel();
    }
}

impl fmt::Debug for FleetSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FleetSink({})", self.fleet())
    }
}

pub(super) struct Fleet {
    pub id: FleetId,
    /// Set off by the first update.
    pub built: CancellationToken,
    /// The fleet's share of the initial syncs.
    pub syncs: Semaphore,
    pub allowances: watch::Sender<Allowances>,
    reports: mpsc::UnboundedSender<Report>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    gateways: HashMap<Prefix, Arc<Published>>,
    host_network: bool,
    /// By pod.
    streams: HashMap<Arc<str>, Arc<Mailbox>>,
    /// How many streams there have ever been.
    joins: u64,
}

impl Fleet {
    pub(super) fn new(id: FleetId, syncs: usize, reports: mpsc::UnboundedSender<Report>) -> Self {
        Self {
            id,
            built: CancellationToken::new(),
            syncs: Semaphore::new(syncs),
            allowances: watch::Sender::default(),
            reports,
            state: Mutex::default(),
        }
    }

    /// `None` if the fleet has `limit` streams already. An Envoy's new stream replaces its old one, which may
    /// linger here after a partition, and whose end must not be reported after the new one's start.
    pub(super) fn join(&self, node: &NodeId, limit: usize) -> Option<Arc<Mailbox>> {
        let mut state = lock(&self.state);
        if let Some(old) = state.streams.remove(&node.pod) {
            old.close();
        }
        if state.streams.len() >= limit {
            return None;
        }
        let gateways = state.gateways.iter().map(|(prefix, config)| (prefix.clone(), Some(config.clone())));
        let all =
            Changes { gateways: gateways.collect(), host_network: state.host_network, ..Changes::default() };
        let mailbox = Arc::new(Mailbox {
            node: node.clone(),
            changes: Mutex::new(all),
            posted: Notify::new(),
            closed: CancellationToken::new(),
            reports: Mutex::new(Some(self.reports.clone())),
        });
        mailbox.report(vec![Report::Connected { node: node.clone(), ready: false }]);
        state.streams.insert(node.pod.clone(), mailbox.clone());
        state.joins += 1;
        Some(mailbox)
    }

    pub(crate) fn leave(&self, mailbox: &Arc<Mailbox>) {
        let mut state = lock(&self.state);
        if state.streams.get(&mailbox.node.pod).is_some_and(|current| Arc::ptr_eq(current, mailbox)) {
            state.streams.remove(&mailbox.node.pod);
        }
        mailbox.close();
    }

    /// While the fleet has no stream, a number that differs once it has had another.
    pub(super) fn idle_spell(&self) -> Option<u64> {
        let state = lock(&self.state);
        state.streams.is_empty().then_some(state.joins)
    }
}

/// One stream's link to its fleet. A newer change replaces an older one, so a slow stream holds no backlog.
pub(super) struct Mailbox {
    pub node: NodeId,
    pub posted: Notify,
    pub closed: CancellationToken,
    changes: Mutex<Changes>,
    reports: Mutex<Option<mpsc::UnboundedSender<Report>>>,
}

impl Mailbox {
    fn post(&self, new: &Changes) {
        let mut changes = lock(&self.changes);
        changes.gateways.extend(new.gateways.iter().map(|(prefix, config)| (prefix.clone(), config.clone())));
        changes.endpoints.extend(new.endpoints.iter().cloned());
        changes.host_network = new.host_network;
        for (prefix, dispatch) in &new.dispatches {
            changes.dispatches.entry(prefix.clone()).or_insert_with(|| dispatch.clone());
        }
        self.posted.notify_one();
    }

    pub(super) fn take(&self) -> Changes {
        let mut changes = lock(&self.changes);
        let empty = Changes { host_network: changes.host_network, ..Changes::default() };
        std::mem::replace(&mut changes, empty)
    }

    /// Does nothing once the mailbox is closed. The receiver is gone only when the replica is stopping.
    pub(super) fn report(&self, reports: Vec<Report>) {
        if let Some(sender) = &*lock(&self.reports) {
            reports.into_iter().for_each(|report| drop(sender.send(report)));
        }
    }

    fn close(&self) {
        if let Some(sender) = lock(&self.reports).take() {
            drop(sender.send(Report::Disconnected { node: self.node.clone() }));
        }
        self.closed.cancel();
    }
}
