//! The clients. Each looks up its tenant's Service, and dials a ready Envoy of that fleet at the target port, as
//! kube-proxy would. Nothing is retried. The outcomes are counted in the tally.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use berth_testbed::{Connection, Request};
use tokio::task::JoinSet;

use super::{Rig, node::Node};
use crate::{
    manifests::{HOST, Tenant},
    observer::Observer,
    tally::Tally,
    tenant::{HTTP, HTTPS},
};

const STEADY_PAUSE: Duration = Duration::from_millis(80);
const CHURNER_PAUSE: Duration = Duration::from_millis(200);
/// Then all connections are made anew, so that a closed port is noticed as well as a closed connection.
const REQUESTS_PER_ROUND: usize = 30;

pub(super) fn request(node: &Node, listener: u16, target: u16, authority: &str) -> Request {
    let request = node.envoy.request(target);
    if listener == HTTPS { request.tls(HOST, authority) } else { request.host(HOST) }
}

pub(super) fn start(rig: &Rig<'_>, observer: &Observer, tally: &Tally, tasks: &mut JoinSet<()>) {
    for tenant in rig.workload.tenants().cloned() {
        let (nodes, authority) = (rig.nodes.clone(), rig.workload.authority.pem());
        tasks.spawn(client(tenant, nodes, authority, observer.clone(), tally.clone()));
    }
}

async fn client(tenant: Tenant, nodes: Arc<[Node]>, authority: String, observer: Observer, tally: Tally) {
    let (name, steady) = (tenant.name, tenant.role.is_steady());
    let mut connections = HashMap::new();
    for count in (0..REQUESTS_PER_ROUND).cycle() {
        tokio::time::sleep(if steady { STEADY_PAUSE } else { CHURNER_PAUSE }).await;
        if count == 0 {
            connections.clear();
        }
        let targets = observer.service(name).map(|service| service.targets).unwrap_or_default();
        if steady
            && let Some(port) =
                [HTTP, HTTPS].iter().find(|port| targets.iter().all(|(open, _)| open != *port))
        {
            tally.failed(name, "", &anyhow!("its address does not forward port {port}"));
        }
        let Some((listener, place)) = fastrand::choice(targets) else { continue };
        let ready: Vec<_> = nodes
            .iter()
            .filter(|it| it.fleet == place.fleet)
            .filter_map(|it| Some((it, it.pid()?)))
            .collect();
        let Some((node, pid)) = fastrand::choice(ready) else { continue };
        let (request, began) = (request(node, listener, place.port, &authority), Instant::now());
        match exchange(&request, connections.entry((pid, place.port)).or_default()).await {
            Ok(backend) => tally.answered(name, &backend, began.elapsed()),
            Err(error) if steady && [HTTP, HTTPS].contains(&listener) => {
                tally.failed(name, &node.envoy.name, &error.context(format!("port {listener}")));
            }
            Err(_) => {}
        }
    }
}

/// The name of the backend that answered.
pub(super) async fn exchange(request: &Request, kept: &mut Option<Connection>) -> Result<String> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => request.connect().await?,
    };
    let response = connection.send(request).await?;
    *kept = (response.header("connection") != Some("close")).then_some(connection);
    Ok(response.ok()?.echo()?.backend)
}
