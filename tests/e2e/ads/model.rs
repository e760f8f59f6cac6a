//! A simulated Envoy that keeps the real one's rules, and any timing of edits, answers and reconnects against it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth::{
    base::key::Transport::Tcp,
    translate::envoy::ResourceKind::{self, Cluster, Endpoints, Listener, Routes},
    xds::Settings,
};
use envoy_types::pb::{
    envoy::{
        config::route::v3::{RouteConfiguration, route::Action, route_action::ClusterSpecifier},
        service::discovery::v3::{DeltaDiscoveryRequest, DeltaDiscoveryResponse},
    },
    google::rpc::Status,
};
use futures::{StreamExt, channel::mpsc};
use prost::Message;

use super::{
    plane::{Plane, kind_of},
    site::Site,
};

/// One stream, under a paused clock.
pub(super) struct Wire {
    requests: mpsc::UnboundedSender<Result<DeltaDiscoveryRequest, tonic::Status>>,
    pub responses: berth::xds::grpc::Responses,
}

impl Wire {
    pub(super) fn open(plane: &Plane, node: &str) -> Self {
        let (requests, receiver) = mpsc::unbounded();
        Self { requests, responses: plane.serve(node.parse().unwrap(), receiver.boxed()) }
    }

    pub(super) fn send(&self, kind: ResourceKind, request: DeltaDiscoveryRequest) {
        drop(
            self.requests
                .unbounded_send(Ok(DeltaDiscoveryRequest { type_url: kind.type_url().into(), ..request })),
        );
    }

    /// `None` once the server has nothing left to do: only then does the clock move.
    pub(super) async fn next(&mut self) -> Option<DeltaDiscoveryResponse> {
        Some(tokio::time::timeout(Duration::from_millis(1), self.responses.next()).await.ok()??.unwrap())
    }
}

pub(super) struct Model {
    node: String,
    wire: Wire,
    /// Versions, with `None` for a subscription that has had no answer.
    pub held: BTreeMap<(ResourceKind, String), Option<String>>,
    /// A response that has one of these is rejected whole, with this text.
    pub rejects: BTreeMap<(ResourceKind, String), String>,
    warming: BTreeSet<String>,
    active: BTreeSet<String>,
    /// The cluster of each route configuration.
    routed: BTreeMap<String, String>,
    /// CDS requests, which wait while a cluster warms.
    paused: Vec<DeltaDiscoveryRequest>,
    greeted: BTreeSet<ResourceKind>,
    started: bool,
}

impl Model {
    pub(super) fn start(plane: &Plane, node: &str) -> Self {
        let mut model = Self {
            node: node.into(),
            wire: Wire::open(plane, node),
            held: BTreeMap::new(),
            rejects: BTreeMap::new(),
            warming: BTreeSet::new(),
            active: BTreeSet::new(),
            routed: BTreeMap::new(),
            paused: Vec::new(),
            greeted: BTreeSet::new(),
            started: false,
        };
        model.send(Cluster, Default::default());
        model
    }

    /// Gives the old stream, which stays open for as long as it is kept.
    pub(super) fn reconnect(&mut self, plane: &Plane) -> Wire {
        let old = std::mem::replace(&mut self.wire, Wire::open(plane, &self.node));
        self.paused.clear();
        self.greeted.clear();
        for kind in [Cluster, Endpoints, Listener, Routes] {
            if kind == Cluster || kind == Listener && self.started || self.names(kind).next().is_some() {
                self.send(kind, Default::default());
            }
        }
        old
    }

    pub(super) fn names(&self, kind: ResourceKind) -> impl Iterator<Item = &String> {
        self.held.keys().filter(move |(of, _)| *of == kind).map(|(_, name)| name)
    }

    fn send(&mut self, kind: ResourceKind, mut request: DeltaDiscoveryRequest) {
        if kind == Cluster && self.started && !self.warming.is_empty() {
            return self.paused.push(request);
        }
        if self.greeted.insert(kind) {
            let version = |name: &String| Some((name.clone(), self.held[&(kind, name.clone())].clone()?));
            request.initial_resource_versions = self.names(kind).filter_map(version).collect();
            if matches!(kind, Endpoints | Routes) {
                request.resource_names_subscribe = self.names(kind).cloned().collect();
            }
        }
        self.wire.send(kind, request);
    }

    /// Applies one response, if there is one.
    pub(super) async fn step(&mut self) -> bool {
        let Some(response) = self.wire.next().await else { return false };
        let kind = kind_of(&response.type_url);
        let error = response.resources.iter().find_map(|each| self.rejects.get(&(kind, each.name.clone())));
        let error_detail = error.map(|text| Status { message: text.clone(), ..Default::default() });
        if error_detail.is_none() {
            response.removed_resources.iter().for_each(|name| self.remove(kind, name));
            for resource in response.resources {
                self.apply(kind, resource.name, resource.version, &resource.resource.unwrap().value);
            }
        }
        self.send(
            kind,
            DeltaDiscoveryRequest { response_nonce: response.nonce, error_detail, ..Default::default() },
        );
        if self.warming.is_empty() {
            std::mem::take(&mut self.paused).into_iter().for_each(|request| self.send(Cluster, request));
            if !std::mem::replace(&mut self.started, true) {
                self.send(Listener, Default::default());
            }
        }
        for (routes, cluster) in &self.routed {
            assert!(self.active.contains(cluster), "{routes} leads to {cluster}, which is not in place");
        }
        true
    }

    pub(super) async fn settle(&mut self) {
        for _ in 0..10_000 {
            if !self.step().await {
                return;
            }
        }
        panic!("the server never stops sending");
    }

    /// Answers whatever comes in this time.
    pub(super) async fn run_for(&mut self, time: Duration) {
        for _ in 0..20 {
            self.settle().await;
            tokio::time::sleep(time / 20).await;
        }
        self.settle().await;
    }

    fn apply(&mut self, kind: ResourceKind, name: String, version: String, body: &[u8]) {
        let key = (kind, name.clone());
        if matches!(kind, Endpoints | Routes) && !self.held.contains_key(&key) {
            return;
        }
        let changed = self.held.insert(key, Some(version.clone())) != Some(Some(version));
        match kind {
            Cluster if changed => {
                self.warming.insert(name.clone());
                self.subscribe(Endpoints, name);
            }
            Listener if name.contains('/') => self.subscribe(Routes, name),
            Endpoints => self.active.extend(self.warming.take(&name)),
            Routes => {
                self.routed.remove(&name);
                let hosts = RouteConfiguration::decode(body).unwrap().virtual_hosts;
                if let Some(Action::Route(route)) =
                    hosts.first().and_then(|host| host.routes[0].action.clone())
                    && let Some(ClusterSpecifier::Cluster(cluster)) = route.cluster_specifier
                {
                    self.routed.insert(name, cluster);
                }
            }
            _ => {}
        }
    }

    fn subscribe(&mut self, kind: ResourceKind, name: String) {
        if let std::collections::btree_map::Entry::Vacant(slot) = self.held.entry((kind, name.clone())) {
            slot.insert(None);
            self.send(
                kind,
                DeltaDiscoveryRequest { resource_names_subscribe: vec![name], ..Default::default() },
            );
        }
    }

    fn remove(&mut self, kind: ResourceKind, name: &str) {
        let child = match kind {
            Cluster => Endpoints,
            Listener => Routes,
            Endpoints => return self.active.extend(self.warming.take(name)),
            _ => return,
        };
        self.held.remove(&(kind, name.into()));
        self.warming.remove(name);
        self.active.remove(name);
        self.routed.remove(name);
        if self.held.remove(&(child, name.into())).is_some() {
            let resource_names_unsubscribe = vec![name.into()];
            self.send(child, DeltaDiscoveryRequest { resource_names_unsubscribe, ..Default::default() });
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_timing_leaves_a_route_without_its_cluster_and_every_one_ends_in_the_published_state() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sites: Vec<_> = (0..3).map(|n| Site::idle(&format!("n{n}/web"), 10000 + n)).collect();
        let settings = Settings { cluster_grace: Duration::from_secs(1), ..Settings::default() };
        let plane = Plane::new(settings, &[&sites[0]]);
        let mut envoy = Model::start(&plane, "berth:0/envoy");
        let confirm = || plane.state().questions.drain(..).for_each(|(_, reply)| _ = reply.send(true));
        for _ in 0..80 {
            let site = &mut sites[random.usize(..3)];
            match random.u8(..20) {
                0..=3 => {
                    match random.u8(..3) {
                        0 => site.cluster = random.u8(..4).to_string(),
                        1 => site.connect_seconds = random.i64(1..3),
                        _ => (site.pause_millis, site.stamp) = (random.i32(0..2), site.stamp + 1),
                    }
                    plane.publish(site);
                }
                4 if plane.state().sites.contains_key(&site.gateway) => {
                    site.backend.1 = random.u16(1..4);
                    plane.publish_endpoints(site);
                }
                5 => plane.withdraw(site),
                6 => {
                    plane.fail_over();
                    envoy.reconnect(&plane);
                }
                7 => tokio::time::sleep(Duration::from_millis(random.u64(..1200))).await,
                8 => confirm(),
                _ => _ = envoy.step().await,
            }
        }
        for _ in 0..6 {
            confirm();
            envoy.run_for(Duration::from_secs(1)).await;
        }

        let state = plane.state();
        let resources = state.sites.values().flat_map(|site| site.config().resources);
        let wanted =
            resources.map(|each| ((each.kind, each.name.to_string()), Some(each.version.to_string())));
        assert!(envoy.held.remove(&(Listener, "berth_ready".into())).is_some() && state.is_ready("envoy"));
        assert_eq!(envoy.held, wanted.collect());
        assert_eq!(envoy.warming, BTreeSet::new());
        for site in &sites {
            let reported =
                state.acceptance("envoy", site).map(|acceptance| (acceptance.stamp, acceptance.ports));
            assert_eq!(
                reported,
                state.sites.get(&site.gateway).map(|site| (Some(site.stamp), vec![(Tcp, site.port)]))
            );
        }
    }
}
