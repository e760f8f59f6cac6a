//! Serves a site by ADS to the one Envoy on a Unix socket, and reports what that Envoy accepted.

use std::{collections::HashMap, io, path::Path};

use tokio::{net::UnixListener, sync::mpsc, task::JoinSet};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Status, metadata::MetadataMap};

use super::{Site, node};
use crate::{
    base::{key::ObjectKey, supervisor},
    xds::{
        self, Ads, Demand, FleetSink, Update,
        grpc::{Entrance, Requests, Responses},
        report::{Acceptance, Report},
    },
};

pub struct Server {
    site: Site,
    sink: Option<FleetSink>,
    demands: mpsc::UnboundedReceiver<Demand>,
    reports: mpsc::UnboundedReceiver<Report>,
    is_ready: bool,
    acceptances: HashMap<ObjectKey, Acceptance>,
    _task: JoinSet<()>,
}

impl Server {
    /// Whoever can open `socket` can read every key, so it belongs in a private folder.
    pub fn start(socket: &Path, site: Site) -> io::Result<Self> {
        let ((demand, demands), (report, reports)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let ads = Ads::new(xds::Settings::default(), super::LOCAL.into(), demand, report);
        let service = Open(ads).into_service().max_decoding_message_size(usize::MAX);
        let connections = UnixListenerStream::new(UnixListener::bind(socket)?);
        let mut task = JoinSet::new();
        let serving = tonic::transport::Server::builder().serve_with_incoming(service, connections);
        task.spawn(supervisor::endless("serves xDS", serving));
        Ok(Self {
            site,
            sink: None,
            demands,
            reports,
            is_ready: false,
            acceptances: HashMap::new(),
            _task: task,
        })
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Envoy is sent only what differs.
    pub fn replace(&mut self, site: Site) {
        let old = std::mem::replace(&mut self.site, site);
        self.publish(old.configs.into_keys().filter(|gateway| !self.site.configs.contains_key(gateway)));
    }

    fn publish(&self, gone: impl Iterator<Item = ObjectKey>) {
        let present =
            self.site.configs.iter().map(|(gateway, config)| (gateway.clone(), Some(config.clone())));
        if let Some(sink) = &self.sink {
            let gateways = gone.map(|gateway| (gateway, None)).chain(present).collect();
            sink.publish(Update { gateways, ..Update::default() });
        }
    }

    /// Waits for one thing to happen. It may be cancelled.
    pub async fn step(&mut self) {
        tokio::select! {
            Some(demand) = self.demands.recv() => match demand {
                Demand::Build(sink) => {
                    self.sink = Some(sink);
                    self.publish(std::iter::empty());
                }
                Demand::Drop(_) => self.sink = None,
                Demand::Confirm { reply, .. } => drop(reply.send(true)),
            },
            Some(report) = self.reports.recv() => match report {
                Report::Connected { ready, .. } => self.is_ready = ready,
                Report::Gateway { gateway, acceptance: Some(it), .. } => drop(self.acceptances.insert(gateway, it)),
                Report::Gateway { gateway, acceptance: None, .. } => drop(self.acceptances.remove(&gateway)),
                Report::Overload { .. } => {}
                Report::Disconnected { .. } => (self.is_ready, self.acceptances) = Default::default(),
            },
            else => std::future::pending().await,
        }
    }

    /// Once Envoy has answered for every Gateway's listeners: a line for each thing that it rejected.
    pub fn verdict(&self) -> Option<Vec<String>> {
        let mut rejections = Vec::new();
        for (gateway, config) in self.site.configs.iter().filter(|(_, config)| !config.resources.is_empty()) {
            let said = self.acceptances.get(gateway)?;
            let is_bound = config.ports.values().all(|port| said.ports.contains(port));
            if said.rejections.is_empty() && !(is_bound && said.stamp == Some(config.stamp)) {
                return None;
            }
            rejections
                .extend(said.rejections.iter().map(|it| format!("Envoy rejected {}: {}", it.name, it.cause)));
        }
        self.is_ready.then_some(rejections)
    }
}

/// Takes every stream for the one Envoy's.
struct Open(Ads);

impl Entrance for Open {
    async fn enter(&self, _: MetadataMap, requests: Requests) -> Result<Responses, Status> {
        Ok(self.0.serve(node(), requests))
    }
}
