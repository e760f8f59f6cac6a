//! WebSockets: residents and the canary hold one through each of their Envoys for a whole run. The backend answers
//! every message with its own name. A socket that breaks is counted in the tally.

use std::{
    convert::Infallible,
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use berth_testbed::Bed;
use futures::{SinkExt, StreamExt};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::Message;

use super::{Rig, node::Node};
use crate::{
    history::WEB_SOCKET,
    manifests::{HOST, SOCKET_PATH, SOCKET_PORT},
    observer::Observer,
    tally::Tally,
    tenant::{HTTP, Role},
};

const PAUSE: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(20);

/// A backend called `TENANT/NUMBER`, for HTTP and for WebSockets.
pub(super) async fn start_pod(bed: &Bed, tenant: &str, number: usize) -> Result<Ipv4Addr> {
    let backend = bed.start_backend(&format!("{tenant}/{number}")).await;
    let listener = TcpListener::bind((backend.ip, SOCKET_PORT)).await?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream, backend.name.clone()));
        }
    });
    Ok(backend.ip)
}

async fn answer(stream: TcpStream, name: Arc<str>) -> Result<()> {
    let mut socket = tokio_tungstenite::accept_async(stream).await?;
    while socket.next().await.transpose()?.is_some() {
        socket.send(Message::text(&*name)).await?;
    }
    Ok(())
}

pub(super) fn start(rig: &Rig<'_>, observer: &Observer, tally: &Tally, tasks: &mut JoinSet<()>) {
    // An editor is left out, since it retires the clusters that its sockets would be on.
    for tenant in rig.workload.tenants().filter(|tenant| matches!(tenant.role, Role::Resident | Role::Canary))
    {
        let Some(place) = observer.service(tenant.name).and_then(|it| it.target(HTTP).cloned()) else {
            continue;
        };
        for index in (0..rig.nodes.len()).filter(|index| rig.nodes[*index].fleet == place.fleet) {
            let (name, nodes, tally) = (tenant.name, rig.nodes.clone(), tally.clone());
            tasks.spawn(async move {
                loop {
                    if nodes[index].pid().is_some() {
                        let Err(error) = hold(name, &nodes[index], place.port, &tally).await;
                        tally.failed(name, &nodes[index].envoy.name, &error.context(WEB_SOCKET));
                    }
                    sleep(PAUSE).await;
                }
            });
        }
    }
}

async fn hold(tenant: &str, node: &Node, port: u16, tally: &Tally) -> Result<Infallible> {
    let stream = TcpStream::connect(node.envoy.address(port)).await?;
    let opening = tokio_tungstenite::client_async(format!("ws://{HOST}{SOCKET_PATH}"), stream);
    let (mut socket, _) = timeout(DEADLINE, opening).await??;
    loop {
        let began = Instant::now();
        socket.send(Message::text("whose?")).await?;
        let answer = timeout(DEADLINE, socket.next()).await?.context("it was closed")??;
        tally.answered(tenant, answer.to_text()?, began.elapsed());
        // Reading on notices a break when it happens, which may be in another fault than the next message.
        if let Ok(unasked) = timeout(PAUSE, socket.next()).await {
            anyhow::bail!("it was closed: {unasked:?}");
        }
    }
}
