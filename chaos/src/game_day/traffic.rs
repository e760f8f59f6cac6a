//! The clients of a game day. They go through the API server's proxy, so they need no route into the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_testbed::{Value, within};
use http_body_util::BodyExt;
use tokio::task::JoinSet;

use super::Site;
use crate::{
    manifests::{MARK, Tenant},
    observer::Observer,
    tally::Tally,
    tenant::HTTP,
    workload::PATIENCE,
};

const PAUSE: Duration = Duration::from_millis(250);
const DEADLINE: Duration = Duration::from_secs(20);

pub(super) struct Answer {
    status: u16,
    pub mark: Option<u32>,
    /// The tenant whose backend answered.
    owner: Option<String>,
}

/// `GET /` to a port of one of the `services` or `pods`.
pub(super) async fn get(client: &kube::Client, plural: &str, key: &str, port: u16) -> Result<Answer> {
    let (namespace, name) = key.split_once('/').context("no namespace")?;
    let path = format!("/api/v1/namespaces/{namespace}/{plural}/{name}:{port}/proxy/");
    let exchange = async {
        let (head, body) = client.send(http::Request::get(path).body(Vec::new().into())?).await?.into_parts();
        let echo: Option<Value> = serde_json::from_slice(&body.collect().await?.to_bytes()).ok();
        Ok(Answer {
            status: head.status.as_u16(),
            mark: head.headers.get(MARK).and_then(|mark| mark.to_str().ok()?.parse().ok()),
            owner: echo.and_then(|echo| Some(echo["pod"].as_str()?.to_owned())),
        })
    };
    tokio::time::timeout(DEADLINE, exchange).await?
}

async fn ask(client: &kube::Client, observer: &Observer, tenant: &str) -> Result<Answer> {
    get(client, "services", &observer.service(tenant).context("it has no Service")?.key, HTTP).await
}

pub(super) fn start(site: &Site<'_>, observer: &Observer, tally: &Tally, tasks: &mut JoinSet<()>) {
    for &Tenant { name, role, .. } in site.workload.tenants() {
        let (client, observer, tally) = (site.client.clone(), observer.clone(), tally.clone());
        tasks.spawn(async move {
            loop {
                let began = Instant::now();
                let answer = ask(&client, &observer, name).await;
                match answer.and_then(|it| it.owner.with_context(|| format!("the status was {}", it.status)))
                {
                    Ok(owner) => tally.answered(name, &owner, began.elapsed()),
                    Err(error) if role.is_steady() => tally.failed(name, "its Service", &error),
                    Err(_) => {}
                }
                tokio::time::sleep(PAUSE).await;
            }
        });
    }
}

impl Site<'_> {
    /// Every one of the fleet's Envoys, as its last wish asks.
    pub(super) async fn await_served(&self, tenant: &Tenant, observer: &Observer) -> Result<()> {
        let wish = self.workload.wish(tenant.name).await.0;
        within(2 * PATIENCE, &format!("{} to be served", tenant.name), async || {
            if wish.no_gateway {
                ensure!(observer.service(tenant.name).is_none(), "its Service is still there");
                return Ok(());
            }
            ensure!(
                observer.0.borrow().gateways.get(tenant.name).is_some_and(|it| it.programmed),
                "it is not programmed"
            );
            let wanted = if wish.no_route { (404, None) } else { (200, Some(wish.mark)) };
            let own = ask(&self.client, observer, tenant.name).await?;
            for Answer { status, mark, .. } in
                self.ask_each_envoy(observer, tenant.name).await?.into_iter().chain([own])
            {
                ensure!(
                    (status, mark) == wanted,
                    "its status and mark are {status} and {mark:?}, not {wanted:?}"
                );
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn ask_each_envoy(&self, observer: &Observer, tenant: &str) -> Result<Vec<Answer>> {
        let service = observer.service(tenant).context("it has no Service")?;
        let (port, pods) = (service.target(HTTP).context("it has no port")?.port, self.envoys().await?);
        ensure!(!pods.is_empty(), "no Envoy is ready");
        futures::future::try_join_all(pods.iter().map(|pod| get(&self.client, "pods", pod, port))).await
    }
}
