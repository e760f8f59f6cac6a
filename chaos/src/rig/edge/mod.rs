//! An edge beside the rig's fleets, for the scenarios that ask for one. One tenant behind it changes nothing, and
//! three rivals contend for hostnames, that one's included.

mod faults;
mod rivals;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use berth_testbed::{Bed, NAMESPACE, Request, ServiceProxy, json, within};
use parking_lot::Mutex;
use tokio::{sync::RwLock, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use self::rivals::{CONTESTED, RIVALS, STEADY, hostname_of, key_of};
use super::{Rig, node::Node, traffic};
use crate::{
    history::{Event, NAME_QUARANTINE, Recorder},
    tally::Tally,
    workload::PATIENCE,
};

const CLASS: &str = "berth-edge";
const EDGE: &str = "berth-edge:edge";
const FLEET: &str = "berth-edge:0";
const ENVOYS: usize = 2;
const HTTP_PORT: u16 = 10080;
const TLS_PORT: u16 = 10443;
/// Short, so that a roll fits in a run.
const DRAIN: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];
const PAUSE: Duration = Duration::from_millis(50);

/// The edge's Envoys to which the load balancer sends new connections.
type Balanced = Arc<Mutex<Vec<Arc<Node>>>>;

pub(super) struct Edge {
    proxy: ServiceProxy,
    fleet: Node,
    balanced: Balanced,
    /// The rivals hold it for reading while they edit.
    turn: RwLock<()>,
}

fn any_of(balanced: &Balanced) -> Arc<Node> {
    fastrand::choice(balanced.lock().iter()).expect("a new Envoy comes before an old one goes").clone()
}

impl Rig<'_> {
    pub(super) async fn start_edge(&self) -> Result<Edge> {
        let [least, most] = DRAIN.map(|time| format!("{}s", time.as_secs()));
        self.bed.class(CLASS, json!({})).await;
        let settings = json!({"spec": {
            "edge": {"shutdown": {"minDrainDuration": least, "drainTimeout": most}},
            "hostnames": {"quarantine": format!("{NAME_QUARANTINE}s")},
        }});
        self.bed.try_patch("EnvoyProxy", &format!("{NAMESPACE}/{CLASS}"), settings).await?;
        let proxy = self.service_proxy.get_or_init(|| self.bed.start_service_proxy()).clone();
        for tenant in RIVALS.into_iter().chain([STEADY]) {
            self.apply_edge_tenant(tenant).await?;
        }
        let edge = Edge {
            proxy,
            fleet: Node::new(self.bed.add_envoy(), FLEET),
            balanced: Balanced::default(),
            turn: RwLock::new(()),
        };
        edge.fleet.start(self.bed, self.scenario.addresses).await?;
        edge.proxy.add(FLEET, &edge.fleet.envoy);
        for _ in 0..ENVOYS {
            self.add_edge_envoy(&edge).await?;
        }
        self.edge_serves(&edge).await?;
        Ok(edge)
    }

    async fn add_edge_envoy(&self, edge: &Edge) -> Result<()> {
        let node = Node::new(self.bed.add_envoy(), EDGE);
        node.start(self.bed, self.scenario.addresses).await?;
        edge.proxy.add(EDGE, &node.envoy);
        edge.balanced.lock().push(Arc::new(node));
        Ok(())
    }

    /// Waits until each of the edge's Envoys leads to each tenant at its own hostname.
    async fn edge_serves(&self, edge: &Edge) -> Result<()> {
        let (nodes, authority) = (edge.balanced.lock().clone(), self.workload.authority.pem());
        within(PATIENCE, "the edge to serve every tenant", async || {
            for (node, tenant) in
                nodes.iter().flat_map(|node| RIVALS.into_iter().chain([STEADY]).map(move |it| (node, it)))
            {
                let backend =
                    request(node, &hostname_of(tenant), Some(&authority)).send().await?.echo()?.backend;
                ensure!(backend == key_of(tenant), "{backend} answers for {tenant}");
            }
            Ok(())
        })
        .await
    }

    /// Runs the clients and the rivals until `stop`.
    pub(super) async fn use_edge(
        &self,
        edge: &Edge,
        seed: u64,
        tally: &Tally,
        recorder: &Recorder,
        stop: &CancellationToken,
    ) {
        let mut clients = JoinSet::new();
        for tenant in RIVALS.into_iter().chain([STEADY]) {
            for authority in [None, Some(self.workload.authority.pem())] {
                clients.spawn(client(tenant, authority, edge.balanced.clone(), tally.clone()));
            }
        }
        clients.spawn(probe(edge.balanced.clone(), recorder.clone()));
        if let Err(error) = self.contend(edge, seed, recorder, stop).await {
            recorder.stuck(&error);
        }
        recorder.served(CLASS, false, self.edge_serves(edge).await);
    }

    /// Leaves nothing of it, so that the rest of the run is judged as any other.
    pub(super) async fn remove_edge(&self, edge: &Edge) -> Result<()> {
        for tenant in RIVALS.into_iter().chain([STEADY]) {
            for kind in ["Gateway", "HTTPRoute"] {
                self.workload.delete(kind, &key_of(tenant)).await?;
            }
        }
        self.workload.delete("GatewayClass", CLASS).await?;
        gone(self.bed).await?;
        edge.proxy.remove(&edge.fleet.envoy);
        edge.balanced.lock().iter().map(|node| &**node).chain([&edge.fleet]).for_each(Node::kill);
        Ok(())
    }
}

async fn gone(bed: &Bed) -> Result<()> {
    within(PATIENCE, "the edge's class and claims to go", async || {
        ensure!(!bed.exists("GatewayClass", CLASS).await, "the class is there");
        // Without their class, they are in quarantine for the default time.
        let claims = bed.try_list("HostnameClaim").await?;
        for name in claims.iter().filter_map(|claim| claim["metadata"]["name"].as_str()) {
            bed.try_delete("HostnameClaim", name).await?;
        }
        ensure!(claims.is_empty(), "some claims are there");
        Ok(())
    })
    .await
}

/// Over TLS if there is an authority.
fn request(node: &Node, hostname: &str, authority: Option<&str>) -> Request {
    match authority {
        Some(authority) => node.envoy.request(TLS_PORT).tls(hostname, authority),
        None => node.envoy.request(HTTP_PORT).host(hostname),
    }
}

/// Asks for a tenant's own hostname, on one connection for as long as the other end keeps that.
async fn client(tenant: &'static str, authority: Option<String>, balanced: Balanced, tally: Tally) {
    let (mut kept, mut node) = (None, any_of(&balanced));
    loop {
        sleep(PAUSE * 2).await;
        if kept.is_none() {
            node = any_of(&balanced);
        }
        let (request, began) =
            (request(&node, &hostname_of(tenant), authority.as_deref()), std::time::Instant::now());
        match traffic::exchange(&request, &mut kept).await {
            Ok(backend) => tally.answered(tenant, &backend, began.elapsed()),
            Err(error) => tally.failed(tenant, &node.envoy.name, &error.context(request.to_string())),
        }
    }
}

/// Notes who answers for each contested name. That nobody does is no fault.
async fn probe(balanced: Balanced, recorder: Recorder) {
    for hostname in CONTESTED.into_iter().cycle() {
        sleep(PAUSE).await;
        if let Ok(backend) = traffic::exchange(&request(&any_of(&balanced), hostname, None), &mut None).await
        {
            let owner = backend.split('/').next().unwrap_or_default().to_owned();
            recorder.record(Event::Named { hostname: hostname.into(), owner });
        }
    }
}
