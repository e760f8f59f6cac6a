//! The same churn against more and more replicas, once with no Envoy connected and once with all.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    Args,
    site::{Cost, Site, mebibytes, most},
    tenants,
};
use crate::progress;

/// Each figure is that of the replica for which it is greatest.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Load {
    pub replicas: usize,
    pub streams: f64,
    pub bytes: f64,
    /// What the churn costs a replica that serves nobody.
    pub unserved_cpu_s: f64,
    /// How much more it costs with its streams.
    pub added_cpu_s: f64,
    pub unserved_mib: f64,
    pub added_mib: f64,
}

pub(super) async fn sweep(site: &mut Site<'_>, args: &Args) -> Result<Vec<Load>> {
    let mut loads = Vec::new();
    for (position, replicas) in args.replicas.iter().copied().enumerate() {
        progress::say(format_args!("churn against {replicas} replicas"));
        site.stop().await?;
        // One at a time, since the lists of many would starve the first ones' Leases.
        for replica in &site.bed.replicas()[..replicas] {
            // Otherwise, with no Envoy, the leader would write Programmed=False on every Gateway during the churn.
            replica.flag("--programmed-grace=1h");
            site.add_replicas(1).await;
        }
        site.bed.ring().await;
        let unserved = churn(site, args, 2 * position + 1).await?;
        let before = site.usage()?;
        site.connect().await?;
        site.calm().await?;
        site.crowd.reset();
        let served = churn(site, args, 2 * position + 2).await?;
        let streams = site.streams().await;
        let memory = site.usage()?.into_iter().zip(&before);
        loads.push(Load {
            replicas,
            streams: most(streams.into_iter().map(|streams| streams as f64)),
            bytes: most(site.crowd.counts().bytes.into_values().map(|bytes| bytes as f64)),
            added_cpu_s: most(served.cpu.iter().zip(&unserved.cpu).map(|(with, without)| with - without)),
            unserved_cpu_s: most(unserved.cpu),
            unserved_mib: most(before.iter().map(|usage| mebibytes(usage.private))),
            added_mib: most(
                memory.map(|(after, before)| mebibytes(after.private) - mebibytes(before.private)),
            ),
        });
    }
    Ok(loads)
}

async fn churn(site: &Site<'_>, args: &Args, round: usize) -> Result<Cost> {
    site.calm().await?;
    site.cost(async {
        tenants::churn(site.bed, site.shape.gateways, args.edits, round).await?;
        site.calm().await
    })
    .await
}
