//! Checks, at the end of a run, that every Envoy serves what each tenant last asked for, and that Berth then
//! rests.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_testbed::{Record, within};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::{Rig, dump, sampler, scratch::Snapshot, traffic};
use crate::{
    history::Event,
    manifests::{MARK, Tenant},
    observer::read_gateway,
    play::Play,
    tenant::{HTTPS, Wish},
    workload::PATIENCE,
};

/// Longer than Berth's longest pause between two tries of a write.
const SETTLING: Duration = Duration::from_secs(40);
const QUIET: Duration = Duration::from_secs(1);
const REST: Duration = Duration::from_secs(2);

fn is_revoked(wish: &Wish) -> bool {
    !wish.no_gateway && (wish.no_secret || (wish.no_grant && wish.green && !wish.no_route))
}

impl Rig<'_> {
    pub(super) async fn await_start(&self) -> Result<()> {
        for tenant in self.workload.tenants() {
            within(PATIENCE, &format!("{} to be served", tenant.name), async || self.is_served(tenant).await)
                .await?;
        }
        self.await_quiet().await
    }

    pub(super) async fn settle(&self, play: &Play<'_>) -> Result<Snapshot> {
        for tenant in self.workload.tenants() {
            let served =
                within(SETTLING, "it to be served as it asks", async || self.is_served(tenant).await).await;
            play.recorder.served(tenant.name, is_revoked(&self.workload.wish(tenant.name).await.0), served);
        }
        // If either wait is in vain, what follows records why.
        let _ = within(SETTLING, "old resources to go", async || self.holds_nothing_old().await).await;
        let _ = self.await_quiet().await;
        let (writes, resources_sent) = self.activity(REST).await?;
        play.recorder.record(Event::Rest { writes, resources_sent });
        sampler::record_holdings(self, &play.recorder).await?;
        self.snapshot().await
    }

    pub(super) async fn await_quiet(&self) -> Result<()> {
        within(SETTLING, "Berth to rest", async || {
            let activity = self.activity(QUIET).await?;
            ensure!(activity == (0, 0), "its writes, and the resources that it sent, were {activity:?}");
            Ok(())
        })
        .await
    }

    /// How many writes are made and how many resources are sent in this time.
    async fn activity(&self, time: Duration) -> Result<(u64, u64)> {
        let count = async || {
            let metrics = try_join_all(self.crew().iter().map(|replica| replica.try_metrics())).await?;
            let sent: u64 = metrics.iter().map(|it| it.count("berth_xds_resources_sent_total")).sum();
            anyhow::Ok((self.proxy.writes(), sent))
        };
        let before = count().await?;
        sleep(time).await;
        let after = count().await?;
        Ok((after.0 - before.0, after.1 - before.1))
    }

    /// A listener drains, and a cluster outlasts its last route, for a moment.
    async fn holds_nothing_old(&self) -> Result<()> {
        for node in self.nodes.iter() {
            let resources = dump::resources(&node.envoy).await?;
            for (kind, name) in resources.keys().filter_map(|key| key.split_once(' ')) {
                let is_used =
                    || resources.iter().any(|(key, text)| key.starts_with("routes ") && text.contains(name));
                ensure!(
                    !kind.starts_with("draining") && (kind != "cluster" || is_used()),
                    "{kind} {name} is left"
                );
            }
        }
        Ok(())
    }

    async fn is_served(&self, tenant: &Tenant) -> Result<()> {
        let ((wish, certificate), key) = (self.workload.wish(tenant.name).await, tenant.key());
        let (object, service) = (self.bed.try_get("Gateway", &key).await, self.bed.try_service(&key).await);
        if wish.no_gateway {
            ensure!(object.is_err() && service.is_err(), "its Gateway or its Service is still there");
            return Ok(());
        }
        let (object, service) = (object?, service?);
        ensure!(read_gateway(&object).is_some_and(|it| it.programmed), "its status is {}", object["status"]);
        let record = Record::settled(&object)?;
        ensure!(
            record.claims.len() == wish.ports().len(),
            "it holds more ports than it has listeners: {record:?}"
        );
        for listener in wish.ports() {
            let (claim, ports) = (record.tcp(listener), &service["spec"]["ports"]);
            let is_pointed = ports
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["port"] == listener && it["targetPort"] == claim.port);
            let is_closed = listener == HTTPS && wish.no_secret;
            ensure!(is_pointed || is_closed, "its Service has {ports} for {record:?}");
            for node in self.fleet(&claim.fleet) {
                let answer =
                    traffic::request(node, listener, claim.port, &self.workload.authority.pem()).send().await;
                let judge = || match answer {
                    Err(_) if is_closed => Ok(()),
                    Ok(_) if is_closed => bail!("it answers without its Secret"),
                    answer => {
                        let answer = answer?;
                        let status = if wish.no_route {
                            404
                        } else if wish.green && wish.no_grant {
                            500
                        } else {
                            200
                        };
                        ensure!(answer.status == status, "it answers {} in place of {status}", answer.status);
                        ensure!(
                            answer.certificate.iter().all(|shown| *shown == certificate.der()),
                            "its certificate is old"
                        );
                        if status == 200 {
                            let (backend, mark) = (answer.echo()?.backend, answer.header(MARK));
                            ensure!(
                                backend == format!("{}/{}", tenant.name, wish.pod()),
                                "{backend} answers"
                            );
                            ensure!(mark == Some(&wish.mark.to_string()), "its route is old");
                        }
                        Ok(())
                    }
                };
                judge().with_context(|| format!("port {listener} at {}", node.envoy.name))?;
            }
        }
        Ok(())
    }
}
