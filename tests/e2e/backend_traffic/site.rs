//! One Gateway with a route, a Service and a policy for each case.
//!
//! Berth and Envoy start once every case has made its objects, so a ready Envoy has every policy in force.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use berth_testbed::{Bed, Envoy, Request, Response, Value, ensure, eventually, gateway, http_route, json};
use tokio::sync::{Barrier, OnceCell};

use super::pod::Pod;

pub(super) const NAMESPACE: &str = "shop";
pub(super) const POLICY: &str = "BackendTrafficPolicy";
const GATEWAY: &str = "shop/web";
const STREAMS: [(&str, &str, u16); 3] =
    [("hash", "TCP", 7001), ("keepalive", "TCP", 7002), ("datagram", "UDP", 7003)];

pub(super) struct Site<'a> {
    pub bed: &'a Bed,
    cases: Barrier,
    started: OnceCell<(Envoy, u16)>,
}

pub(super) struct Route<'a> {
    site: &'a Site<'a>,
    pub name: String,
}

pub(super) fn key(name: &str) -> String {
    format!("{NAMESPACE}/{name}")
}

/// A policy for the route of the same name.
pub(super) fn policy(name: &str, kind: &str, mut spec: Value) -> Value {
    spec["targetRefs"] = json!([{"group": "gateway.networking.k8s.io", "kind": kind, "name": name}]);
    let metadata = json!({"namespace": NAMESPACE, "name": name});
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": POLICY, "metadata": metadata, "spec": spec})
}

/// The port of the pod that answered, or 0 if none did.
pub(super) fn pod_of(response: &Response) -> u16 {
    response.header("x-pod").and_then(|port| port.parse().ok()).unwrap_or_default()
}

impl<'a> Site<'a> {
    pub(super) async fn new(bed: &'a Bed, cases: usize) -> Self {
        bed.class("berth", json!({})).await;
        let mut gateway = gateway(GATEWAY, "berth", &[80]);
        let streams =
            STREAMS.map(|(name, protocol, port)| json!({"name": name, "protocol": protocol, "port": port}));
        gateway["spec"]["listeners"].as_array_mut().expect("it has one").extend(streams);
        bed.apply(gateway).await;
        Self { bed, cases: Barrier::new(cases), started: OnceCell::new() }
    }

    /// Each case calls this once, when it has made its routes.
    pub(super) async fn start(&self) -> &Envoy {
        self.cases.wait().await;
        let start = async || {
            self.bed.start_replicas(1).await;
            self.bed.record(GATEWAY).await;
            self.served_by(self.bed.start_envoy("berth:0").await).await
        };
        &self.started.get_or_init(start).await.0
    }

    /// In place of [`Site::start`], where Berth and an Envoy are running.
    pub(super) async fn serve_by(&self, envoy: &Envoy) {
        self.started.get_or_init(|| self.served_by(envoy.clone())).await;
    }

    async fn served_by(&self, envoy: Envoy) -> (Envoy, u16) {
        self.bed.programmed(GATEWAY).await;
        (envoy, self.bed.target_port(GATEWAY, 80).await)
    }

    pub(super) fn envoy(&self) -> &Envoy {
        &self.started.get().expect("the case has waited for the start").0
    }

    pub(super) async fn pods<const N: usize>(&self) -> [Pod; N] {
        let pods = futures::future::join_all((0..N).map(|_| Pod::start(self.bed))).await;
        pods.try_into().ok().expect("there are N")
    }

    /// A route for the host `NAME.test` to some pods, with a policy.
    pub(super) async fn route(&self, name: &str, pods: &[&Pod], spec: Value) -> Route<'_> {
        let addresses: Vec<_> = pods.iter().map(|pod| pod.address).collect();
        self.route_with(name, &addresses, json!({}), json!({}), spec).await
    }

    /// `port` and `rule` are further fields of the Service's port and of the route's rule.
    pub(super) async fn route_with(
        &self,
        name: &str,
        to: &[SocketAddr],
        port: Value,
        mut rule: Value,
        spec: Value,
    ) -> Route<'_> {
        self.service(name, port, to).await;
        let mut route = http_route(&key(name), "web", name);
        rule["backendRefs"] = route["spec"]["rules"][0]["backendRefs"].take();
        route["spec"]["rules"][0] = rule;
        route["spec"]["hostnames"] = json!([format!("{name}.test")]);
        self.bed.apply(route).await;
        self.bed.apply(policy(name, "HTTPRoute", spec)).await;
        Route { site: self, name: name.into() }
    }

    /// A route on the TCP or UDP listener of that name, with a policy.
    pub(super) async fn stream(&self, name: &str, to: &[SocketAddr], spec: Value) {
        let (_, protocol, _) = STREAMS.into_iter().find(|each| each.0 == name).expect("a listener's name");
        self.service(name, json!({"protocol": protocol}), to).await;
        let mut route = http_route(&key(name), "web", name);
        route["kind"] = format!("{protocol}Route").into();
        route["spec"]["parentRefs"][0]["sectionName"] = name.into();
        self.bed.apply(route).await;
        self.bed.apply(policy(name, &format!("{protocol}Route"), spec)).await;
    }

    pub(super) async fn stream_address(&self, name: &str) -> SocketAddr {
        self.envoy().address(
            match STREAMS.into_iter().find(|each| each.0 == name).expect("a listener's name") {
                (_, "UDP", port) => self.bed.udp_target_port(GATEWAY, port).await,
                (_, _, port) => self.bed.target_port(GATEWAY, port).await,
            },
        )
    }

    async fn service(&self, name: &str, mut port: Value, endpoints: &[SocketAddr]) {
        port["port"] = 80.into();
        let metadata = json!({"namespace": NAMESPACE, "name": name});
        let spec = json!({"clusterIP": "None", "ports": [port]});
        self.bed
            .apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
            .await;
        for (slice, address) in endpoints.iter().enumerate() {
            self.endpoint(name, slice, *address).await;
        }
    }

    /// Each endpoint has a slice to itself, since the pods differ only by port.
    pub(super) async fn endpoint(&self, service: &str, slice: usize, address: SocketAddr) {
        let labels = json!({"kubernetes.io/service-name": service});
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"namespace": NAMESPACE, "name": format!("{service}-{slice}"), "labels": labels},
            "ports": [{"name": "", "port": address.port()}],
            "endpoints": [{"addresses": [address.ip()], "conditions": {"ready": true}}],
        });
        self.bed.apply(slice).await;
    }

    pub(super) async fn assert_nothing_was_rejected(&self) {
        assert_eq!(self.bed.leader().await.metric("berth_xds_rejections_total").await, 0);
    }
}

impl Route<'_> {
    pub(super) fn address(&self) -> SocketAddr {
        let (envoy, port) = self.site.started.get().expect("the case has waited for the start");
        envoy.address(*port)
    }

    pub(super) fn get(&self, path: &str) -> Request {
        Request::to(self.address()).host(&format!("{}.test", self.name)).path(path)
    }

    pub(super) async fn send(&self, request: Request) -> Response {
        request.send().await.unwrap_or_else(|error| panic!("{request}: {error:#}"))
    }

    pub(super) async fn status(&self, path: &str) -> u16 {
        self.send(self.get(path)).await.status
    }

    /// Over one connection, and so through one of Envoy's workers, each of which balances by itself.
    pub(super) async fn series(&self, count: usize, request: impl Fn(usize) -> Request) -> Vec<Response> {
        let mut connection = self.get("/").connect().await.expect("Envoy listens");
        let mut responses = Vec::new();
        for number in 0..count {
            let response = connection.send(&request(number)).await;
            responses.push(response.unwrap_or_else(|error| panic!("{}: {error:#}", self.name)));
        }
        responses
    }

    /// How many of some requests each pod answered.
    pub(super) async fn shares(
        &self,
        count: usize,
        request: impl Fn(usize) -> Request,
    ) -> BTreeMap<u16, usize> {
        let mut shares = BTreeMap::new();
        for response in self.series(count, request).await {
            *shares.entry(pod_of(&response)).or_default() += 1;
        }
        shares
    }

    /// Waits until these addresses, and nothing else, answer a series of requests in turn.
    pub(super) async fn settles_on(&self, pods: &[&Pod]) {
        let wanted: BTreeSet<_> = pods.iter().map(|pod| pod.address.port()).collect();
        eventually(&format!("{} to use only {wanted:?}", self.name), async || {
            let shares = self.shares(8, |_| self.get("/")).await;
            ensure!(shares.keys().eq(&wanted), "{shares:?}");
            Ok(())
        })
        .await;
    }
}
