//! A fake of the rest of a replica. It publishes sites, keeps reports, and records both ends of each stream.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use berth::{
    base::{
        fleet::NodeId,
        key::{ObjectKey, Transport::Tcp},
    },
    translate::envoy::{
        ResourceKind,
        bootstrap::{self, Bootstrap, NODE_HEADER},
    },
    xds::{
        Ads, Demand, FleetSink, Settings, Update,
        grpc::{Entrance, Requests, Responses},
        report::{Acceptance, Report},
    },
};
use berth_testbed::{Bed, Context, Envoy, ensure, eventually};
use envoy_types::pb::envoy::service::discovery::v3::DeltaDiscoveryRequest;
use futures::{StreamExt, TryStreamExt, future::ready};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::{Status, metadata::MetadataMap};

use super::site::Site;

const PORT: u16 = 18000;

#[derive(Clone)]
pub(super) struct Plane {
    settings: Settings,
    state: Arc<Mutex<State>>,
}

/// Everything but the sites is forgotten in a failover.
#[derive(Default)]
pub(super) struct State {
    pub sites: BTreeMap<ObjectKey, Site>,
    pub reports: Vec<Report>,
    pub requests: Vec<DeltaDiscoveryRequest>,
    /// The kind and name of each resource sent.
    pub sent: Vec<(ResourceKind, String)>,
    pub questions: Vec<(ObjectKey, oneshot::Sender<bool>)>,
    pub sinks: Vec<FleetSink>,
    /// Endpoints of this name are lost on the way, which keeps their cluster warming.
    pub lost: Option<String>,
    ads: Option<Ads>,
    ended: CancellationToken,
}

pub(super) fn kind_of(type_url: &str) -> ResourceKind {
    ResourceKind::ALL.into_iter().find(|kind| kind.type_url() == type_url).unwrap()
}

impl State {
    pub(super) fn requests_for(&self, kind: ResourceKind) -> impl Iterator<Item = &DeltaDiscoveryRequest> {
        self.requests.iter().filter(move |request| request.type_url == kind.type_url())
    }

    pub(super) fn nacks(&self) -> usize {
        self.requests.iter().filter(|request| request.error_detail.is_some()).count()
    }

    pub(super) fn acceptance(&self, pod: &str, site: &Site) -> Option<Acceptance> {
        self.reports.iter().rev().find_map(|report| match report {
            Report::Gateway { node, gateway, acceptance }
                if *node.pod == *pod && *gateway == site.gateway =>
            {
                Some(acceptance.clone())
            }
            _ => None,
        })?
    }

    pub(super) fn is_ready(&self, pod: &str) -> bool {
        let says_so =
            |report: &Report| matches!(report, Report::Connected { node, ready: true } if *node.pod == *pod);
        self.reports.iter().any(says_so)
    }

    fn meet(&mut self, demand: Demand) {
        match demand {
            Demand::Build(sink) => {
                let gateways =
                    self.sites.iter().map(|(key, site)| (key.clone(), Some(site.config()))).collect();
                sink.publish(Update { gateways, ..Update::default() });
                self.sinks.push(sink);
            }
            Demand::Drop(fleet) => self.sinks.retain(|sink| *sink.fleet() != fleet),
            Demand::Confirm { gateway, reply } => self.questions.push((gateway, reply)),
        }
    }
}

impl Plane {
    pub(super) fn new(settings: Settings, sites: &[&Site]) -> Self {
        let plane = Self { settings, state: Arc::default() };
        sites.iter().for_each(|site| plane.publish(site));
        plane.fail_over();
        plane
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Ends every stream, and goes on as a replica that has never met an Envoy.
    pub(super) fn fail_over(&self) {
        let ((demand, mut demands), (report, mut reports)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let ads = Some(Ads::new(self.settings.clone(), "replica".into(), demand, report));
        let mut state = self.state();
        state.ended.cancel();
        *state = State { sites: std::mem::take(&mut state.sites), ads, ..State::default() };
        let (plane, ended) = (self.clone(), state.ended.clone());
        tokio::spawn(async move {
            loop {
                let (demand, report) = tokio::select! {
                    Some(demand) = demands.recv() => (Some(demand), None),
                    Some(report) = reports.recv() => (None, Some(report)),
                    else => return,
                };
                let mut state = plane.state();
                if !ended.is_cancelled() {
                    demand.into_iter().for_each(|demand| state.meet(demand));
                    state.reports.extend(report);
                }
            }
        });
    }

    fn update(&self, gateway: &ObjectKey, site: Option<&Site>, update: impl Fn() -> Update) {
        let mut state = self.state();
        state.sites.remove(gateway);
        state.sites.extend(site.map(|site| (gateway.clone(), site.clone())));
        state.sinks.iter().for_each(|sink| sink.publish(update()));
    }

    pub(super) fn publish(&self, site: &Site) {
        let gateways = || vec![(site.gateway.clone(), Some(site.config()))];
        self.update(&site.gateway, Some(site), || Update { gateways: gateways(), ..Update::default() });
    }

    pub(super) fn publish_endpoints(&self, site: &Site) {
        let endpoints = || vec![(site.gateway.clone(), site.resource(ResourceKind::Endpoints).unwrap())];
        self.update(&site.gateway, Some(site), || Update { endpoints: endpoints(), ..Update::default() });
    }

    pub(super) fn withdraw(&self, site: &Site) {
        let gateways = || vec![(site.gateway.clone(), None)];
        self.update(&site.gateway, None, || Update { gateways: gateways(), ..Update::default() });
    }

    pub(super) fn serve(&self, node: NodeId, requests: Requests) -> Responses {
        let (ads, ended) = {
            let state = self.state();
            (state.ads.clone().unwrap(), state.ended.clone())
        };
        let (plane, mine) = (self.clone(), ended.clone());
        let requests = requests.inspect_ok(move |request| {
            plane.state().requests.extend((!mine.is_cancelled()).then(|| request.clone()));
        });
        let (plane, mine) = (self.clone(), ended.clone());
        let responses = ads.serve(node, requests.boxed()).try_filter(move |response| {
            let (mut state, kind) = (plane.state(), kind_of(&response.type_url));
            let names: Vec<_> = response.resources.iter().map(|resource| resource.name.clone()).collect();
            let lost = kind == ResourceKind::Endpoints
                && state.lost.as_ref().is_some_and(|name| names.contains(name));
            if !mine.is_cancelled() {
                state.sent.extend(names.into_iter().map(|name| (kind, name)));
            }
            ready(!lost && !mine.is_cancelled())
        });
        responses.take_until(ended.cancelled_owned()).boxed()
    }

    /// Serves the bed's Envoys, without TLS.
    pub(super) async fn listen(self, bed: &Bed) -> Self {
        let socket = tokio::net::TcpListener::bind((bed.ip(), PORT)).await.unwrap();
        let incoming = tonic::transport::server::TcpIncoming::from(socket).with_nodelay(Some(true));
        let service = self.clone().into_service();
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        self
    }

    pub(super) async fn until(&self, what: &str, holds: impl Fn(&State) -> bool) {
        eventually(what, async || {
            let state = self.state();
            ensure!(holds(&state), "sent {:?}, and reported {:#?}", state.sent, state.reports);
            Ok(())
        })
        .await;
    }

    /// Waits for the report that the site is accepted whole.
    pub(super) async fn accepted(&self, envoy: &Envoy, site: &Site) {
        let whole =
            Acceptance { stamp: Some(site.stamp), ports: vec![(Tcp, site.port)], rejections: Vec::new() };
        let what = format!("{} to be accepted", site.gateway);
        self.until(&what, |state| state.acceptance(&envoy.name, site).as_ref() == Some(&whole)).await;
    }

    /// Waits for the report that this resource alone is rejected, and gives the cause.
    pub(super) async fn rejected(&self, envoy: &Envoy, site: &Site, kind: ResourceKind) -> String {
        eventually(&format!("{}'s {kind:?} to be rejected", site.gateway), async || {
            let acceptance = self.state().acceptance(&envoy.name, site).context("no report")?;
            let [rejection] = &acceptance.rejections[..] else { berth_testbed::bail!("{acceptance:?}") };
            ensure!((rejection.kind, &*rejection.name) == (kind, &site.name(kind)), "{acceptance:?}");
            Ok(rejection.cause.clone())
        })
        .await
    }
}

/// Starts an Envoy from Berth's own bootstrap, less its TLS.
pub(super) async fn start(bed: &Bed, envoy: &Envoy, adjust: impl FnOnce(&mut Bootstrap)) {
    let (pod, replicas) = (Some(envoy.name.as_str().into()), vec![(bed.ip().to_string(), PORT)]);
    let mut settings = Bootstrap::new("berth:0".parse().unwrap(), pod, replicas, envoy.directory());
    // A busy machine must not end a stream behind the test's back.
    settings.timers.ping_timeout *= 30;
    // It has no certificate.
    settings.open_metrics = true;
    adjust(&mut settings);
    let mut rendered = bootstrap::render(&settings);
    rendered["static_resources"]["clusters"][0].as_object_mut().unwrap().remove("transport_socket");
    let listeners = rendered["static_resources"]["listeners"].as_array_mut().unwrap();
    listeners.retain(|listener| listener["filter_chains"][0]["transport_socket"].is_null());
    // The plane notes only requests for a Gateway's kinds of resource.
    rendered["layered_runtime"]["layers"]
        .as_array_mut()
        .unwrap()
        .retain(|layer| layer["rtds_layer"].is_null());
    envoy.start(&rendered, &[]).await;
}

pub(super) async fn ready_envoy(bed: &Bed) -> Envoy {
    let envoy = bed.add_envoy();
    start(bed, &envoy, |_| {}).await;
    envoy.ready().await;
    envoy
}

impl Entrance for Plane {
    async fn enter(&self, headers: MetadataMap, requests: Requests) -> Result<Responses, Status> {
        Ok(self.serve(headers.get(NODE_HEADER).unwrap().to_str().unwrap().parse().unwrap(), requests))
    }
}
