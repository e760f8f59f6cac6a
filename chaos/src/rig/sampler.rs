//! Samples the processes throughout a run: what each Envoy holds and who serves it, whether the Envoys listen
//! when a status says so, and what each replica uses.

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_testbed::{Replica, Value};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Rig, dump, node::Node};
use crate::{
    history::{Event, Gateway, Holding, Recorder, Usage},
    observer::{Observer, read_gateway},
    play::Play,
    tenant::{CANARY, CAST, HTTPS, Role},
};

const STREAMS_EVERY: Duration = Duration::from_millis(400);
/// One Envoy at a time. Its counters tell of what came and went in between.
const HOLDING_EVERY: Duration = Duration::from_secs(1);
const USAGE_EVERY: Duration = Duration::from_secs(5);

pub(super) async fn start(rig: &Rig<'_>, play: &Play<'_>, tasks: &mut JoinSet<()>) -> Result<()> {
    record_holdings(rig, &play.recorder).await?;
    let (nodes, recorder) = (rig.nodes.clone(), play.recorder.clone());
    tasks.spawn(streams(nodes.clone(), rig.bed.replicas(), recorder.clone()));
    tasks.spawn(claims(nodes.clone(), rig.bed.client(), play.observer.clone(), recorder.clone()));
    tasks.spawn(usage(rig.bed.replicas(), recorder.clone()));
    tasks.spawn(async move {
        for node in nodes.iter().cycle() {
            sleep(HOLDING_EVERY).await;
            // It fails while that Envoy is down.
            holding(node).await.into_iter().for_each(|holding| recorder.record(Event::Holding(holding)));
        }
    });
    Ok(())
}

pub(super) async fn record_holdings(rig: &Rig<'_>, recorder: &Recorder) -> Result<()> {
    for node in rig.nodes.iter() {
        recorder.record(Event::Holding(holding(node).await?));
    }
    Ok(())
}

async fn holding(node: &Node) -> Result<Holding> {
    let pid = node.pid().context("it is not ready")?;
    let resources = dump::resources(&node.envoy).await?;
    let stats = node.envoy.try_admin("GET", "/stats?filter=resident.*update_success$").await?.ok()?.text();
    ensure!(node.pid() == Some(pid), "it was killed meanwhile");
    let updates = CAST.iter().filter(|(_, role)| *role == Role::Resident).map(|(name, _)| {
        let counts = stats.lines().filter(|line| line.contains(name));
        ((*name).to_owned(), counts.filter_map(|line| line.rsplit_once(": ")?.1.parse::<u64>().ok()).sum())
    });
    Ok(Holding {
        envoy: node.envoy.name.clone(),
        pid,
        fleet: node.fleet.clone(),
        resources: resources.into_iter().map(|(name, text)| (name, dump::digest(&text))).collect(),
        updates: updates.collect(),
    })
}

async fn streams(nodes: Arc<[Node]>, replicas: Vec<Replica>, recorder: Recorder) {
    let mut servers = BTreeMap::new();
    loop {
        for node in nodes.iter() {
            let (envoy, replica) =
                (node.envoy.name.clone(), node.server(&replicas).await.map(|it| it.name.clone()));
            if servers.insert(envoy.clone(), replica.clone()).as_ref() != Some(&replica) {
                recorder.record(Event::Stream { envoy, replica });
            }
        }
        sleep(STREAMS_EVERY).await;
    }
}

/// Puts each generation that becomes `Programmed` to the test.
async fn claims(nodes: Arc<[Node]>, client: kube::Client, mut observer: Observer, recorder: Recorder) {
    let mut tested = BTreeMap::new();
    observer.0.mark_changed();
    while observer.0.changed().await.is_ok() {
        let gateways: Vec<Gateway> = observer.0.borrow_and_update().gateways.values().cloned().collect();
        for mut gateway in gateways.into_iter().filter(|gateway| gateway.programmed) {
            // After a wipe, the condition may be written again before the record is.
            if gateway.granted.is_empty() {
                gateway.granted = observer.service(&gateway.name).map(|it| it.targets).unwrap_or_default();
            }
            // The fleets behind an edge are judged by what their tenants' clients get.
            if gateway.granted.iter().any(|(_, place)| nodes.iter().all(|node| node.fleet != place.fleet)) {
                continue;
            }
            if tested.insert(gateway.uid.clone(), gateway.generation) != Some(gateway.generation)
                && let Ok(unserved) = unserved(&gateway, &nodes, &client).await
            {
                recorder.record(Event::Programmed {
                    gateway: gateway.name,
                    generation: gateway.generation,
                    unserved,
                });
            }
        }
    }
}

/// Fails if the answer would prove nothing, as when the Gateway has changed since.
async fn unserved(gateway: &Gateway, nodes: &[Node], client: &kube::Client) -> Result<Vec<u16>> {
    let (pids, mut listening): (Vec<_>, _) = (nodes.iter().map(Node::pid).collect(), Vec::new());
    for node in nodes.iter().filter(|node| gateway.granted.iter().any(|(_, place)| place.fleet == node.fleet))
    {
        listening.push(node.envoy.try_admin("GET", "/listeners").await?.ok()?.text());
    }
    let is_served = |listener: &u16| {
        let place = gateway.granted.iter().find(|(port, _)| port == listener);
        let is_its = |line: &str| {
            line.contains(&format!("/{}/", gateway.name))
                && place.is_some_and(|(_, it)| line.ends_with(&format!(":{}", it.port)))
        };
        listening.iter().flat_map(|page| page.lines()).any(is_its)
    };
    // Without its Secret an HTTPS listener is invalid, and the Gateway is programmed all the same.
    let unserved: Vec<u16> =
        gateway.declared.iter().copied().filter(|port| *port != HTTPS && !is_served(port)).collect();
    if !unserved.is_empty() {
        let namespace =
            CAST.iter().map(|(name, _)| *name).find(|name| *name == gateway.name).unwrap_or(CANARY);
        let live =
            format!("/apis/gateway.networking.k8s.io/v1/namespaces/{namespace}/gateways/{}", gateway.name);
        let live: Value = client.request(http::Request::get(live).body(Vec::new())?).await?;
        let is_same = |live: Gateway| {
            (live.uid == gateway.uid && live.generation == gateway.generation) && !live.deleting
        };
        ensure!(read_gateway(&live).is_some_and(is_same), "it has changed");
        ensure!(
            nodes.iter().zip(pids).all(|(node, pid)| pid.is_some() && node.pid() == pid),
            "an Envoy was killed"
        );
    }
    Ok(unserved)
}

async fn usage(replicas: Vec<Replica>, recorder: Recorder) {
    loop {
        for replica in replicas.iter().filter(|replica| replica.is_active()) {
            if let Ok(Some(usage)) = timeout(USAGE_EVERY, used_by(replica)).await {
                recorder.record(Event::Usage(usage));
            }
        }
        sleep(USAGE_EVERY).await;
    }
}

async fn used_by(replica: &Replica) -> Option<Usage> {
    let pid = replica.try_pid()?;
    let count = |what| Some(fs::read_dir(format!("/proc/{pid}/{what}")).ok()?.count() as u64);
    Some(Usage {
        replica: replica.name.clone(),
        pid,
        memory_kib: berth_testbed::Usage::of(pid).ok()?.private / 1024,
        threads: count("task")?,
        descriptors: count("fd")?,
        tasks: replica.try_metrics().await.ok()?.get("berth_tasks").map(|tasks| tasks as u64),
    })
}
