//! The ADS server. It answers the streams that have been admitted, and asks for the fleets that they need to
//! be built.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use futures::StreamExt;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{
    FleetSink, Settings,
    fleet::{Fleet, Mailbox},
    grpc::{Requests, Responses},
    limits::{self, Limits, Readings},
    localizer::Localizer,
    lock,
    metrics::Metrics,
    report::Report,
    stream::Stream,
};
use crate::{
    base::{
        fleet::{FleetId, NodeId},
        key::ObjectKey,
    },
    k8s::topology::Topology,
};

/// How many responses wait for an Envoy that is not reading, before its stream stops working.
const BACKLOG: usize = 4;

/// What the server asks of the loop that builds configuration.
#[derive(Debug)]
pub enum Demand {
    /// A fleet has its first stream.
    Build(FleetSink),
    /// A fleet has had no stream for a while. It comes in order with `Build`.
    Drop(FleetId),
    /// An Envoy holds a listener that this replica never knew. `true` lets it be removed: a live GET shows that
    /// what has been published of the Gateway is not behind. After `false` or no reply it is asked again.
    Confirm { gateway: ObjectKey, reply: oneshot::Sender<bool> },
}

/// The delta ADS server, less its transport.
#[derive(Clone)]
pub struct Ads(Arc<Server>);

pub(super) struct Server {
    pub settings: Arc<Settings>,
    pub identity: Arc<str>,
    pub metrics: Metrics,
    pub syncs: Semaphore,
    demands: mpsc::UnboundedSender<Demand>,
    reports: mpsc::UnboundedSender<Report>,
    fleets: Mutex<HashMap<FleetId, Arc<Fleet>>>,
    topology: OnceLock<Arc<Topology>>,
}

impl Ads {
    pub fn new(
        settings: Settings,
        identity: Arc<str>,
        demands: mpsc::UnboundedSender<Demand>,
        reports: mpsc::UnboundedSender<Report>,
    ) -> Self {
        Self(Arc::new(Server {
            syncs: Semaphore::new(settings.initial_syncs.into()),
            settings: Arc::new(settings),
            identity,
            metrics: Metrics::new(),
            demands,
            reports,
            fleets: Mutex::default(),
            topology: OnceLock::new(),
        }))
    }

    /// Without it, only an Envoy that names its own zone has one.
    pub fn with_topology(self, topology: Topology) -> Self {
        self.0.topology.get_or_init(|| Arc::new(topology));
        self
    }

    /// The caller has authenticated and admitted `node`. Dropping the result ends the session.
    pub fn serve(&self, node: NodeId, requests: Requests) -> Responses {
        self.serve_reading(node, requests, futures::stream::empty().boxed())
    }

    /// The same, with limits that follow the load if the Envoy is a shared one.
    pub(crate) fn serve_reading(&self, node: NodeId, requests: Requests, readings: Readings) -> Responses {
        let (fleet, mailbox) = match self.0.join(&node) {
            Ok(joined) => joined,
            Err(status) => return futures::stream::iter([Err(status)]).boxed(),
        };
        let FleetId::Shared { .. } = node.fleet else { return self.session(fleet, mailbox, requests) };
        let (requests, subscribed) = limits::notice_subscription(requests);
        let (responses, receiver) = mpsc::channel(1);
        let limits = Limits {
            allowances: fleet.allowances.subscribe(),
            mailbox: mailbox.clone(),
            readings,
            responses,
        };
        tokio::spawn(limits.run(subscribed));
        futures::stream::select(ReceiverStream::new(receiver).map(Ok), self.session(fleet, mailbox, requests))
            .boxed()
    }

    fn session(&self, fleet: Arc<Fleet>, mailbox: Arc<Mailbox>, requests: Requests) -> Responses {
        let (responses, receiver) = mpsc::channel(BACKLOG);
        let localizer = Localizer::new(mailbox.node.clone(), self.0.topology.get().cloned());
        let requests = localizer.clone().requests(requests);
        let task = tokio::spawn(Stream::new(self.0.clone(), fleet, mailbox).run(requests, responses));
        let messages = localizer.responses(ReceiverStream::new(receiver), self.0.identity.clone());
        let end = futures::stream::once(task).filter_map(async |end| match end {
            Ok(end) => end.err().map(Err),
            Err(_) => Some(Err(Status::internal("the session failed"))),
        });
        messages.chain(end).boxed()
    }
}

impl Server {
    /// The receiver is gone only when the replica is stopping.
    pub(super) fn demand(&self, demand: Demand) {
        drop(self.demands.send(demand));
    }

    fn join(&self, node: &NodeId) -> Result<(Arc<Fleet>, Arc<Mailbox>), Status> {
        let mut fleets = lock(&self.fleets);
        let fleet = fleets.entry(node.fleet.clone()).or_insert_with(|| {
            let share = usize::from(self.settings.initial_syncs).div_ceil(4);
            let fleet = Arc::new(Fleet::new(node.fleet.clone(), share, self.reports.clone()));
            self.demand(Demand::Build(FleetSink(fleet.clone())));
            fleet
        });
        let limit = match node.fleet {
            FleetId::Shared { .. } | FleetId::Edge(_) => usize::MAX,
            FleetId::Dedicated(_) => self.settings.max_dedicated_streams.max(1),
        };
        let mailbox = fleet.join(node, limit).ok_or_else(|| {
            Status::resource_exhausted(format!(
                "fleet {} has {limit} streams (--max-dedicated-streams)",
                node.fleet
            ))
        })?;
        Ok((fleet.clone(), mailbox))
    }

    /// Drops the fleet if it has no stream now, and has had none by the end of the linger.
    pub(super) fn release(self: Arc<Self>, fleet: Arc<Fleet>) {
        let (Some(spell), Ok(runtime)) = (fleet.idle_spell(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        runtime.spawn(async move {
            tokio::time::sleep(self.settings.fleet_linger).await;
            let mut fleets = lock(&self.fleets);
            let current = fleets.get(&fleet.id).is_some_and(|current| Arc::ptr_eq(current, &fleet));
            if current && fleet.idle_spell() == Some(spell) {
                fleets.remove(&fleet.id);
                self.demand(Demand::Drop(fleet.id.clone()));
            }
        });
    }
}
