//! The tenants behind the edge, and the edits by which they contend for hostnames.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use berth_testbed::{Value, gateway, http_route, json};
use futures::future::try_join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{CLASS, Edge};
use crate::{
    history::{Event, Recorder},
    rig::Rig,
};

pub(super) const STEADY: &str = "edge-steady";
pub(super) const RIVALS: [&str; 3] = ["edge-red", "edge-green", "edge-blue"];
/// The last is the steady tenant's own.
pub(super) const CONTESTED: [&str; 4] =
    ["a.example.com", "b.example.com", "c.w.example.com", "edge-steady.example.com"];
/// The first rival asks for this in place of the contested name below it.
const WILDCARD: &str = "*.w.example.com";

pub(super) fn key_of(tenant: &str) -> String {
    format!("{tenant}/{tenant}")
}

pub(super) fn hostname_of(tenant: &str) -> String {
    format!("{tenant}.example.com")
}

/// The tenant's own hostname over HTTP and HTTPS, and the contested ones that it asks for.
fn manifest(tenant: &str, asked: &BTreeSet<usize>) -> Value {
    let plain = |name: String, hostname: &str| json!({"name": name, "port": 80, "protocol": "HTTP", "hostname": hostname});
    let own = hostname_of(tenant);
    let secure = json!({
        "name": "https", "port": 443, "protocol": "HTTPS", "hostname": own, "tls": {"certificateRefs": [{"name": tenant}]},
    });
    let contested = asked.iter().map(|&at| {
        let is_wildcard = tenant == RIVALS[0] && CONTESTED[at].ends_with(&WILDCARD[1..]);
        plain(format!("contested-{at}"), if is_wildcard { WILDCARD } else { CONTESTED[at] })
    });
    let mut gateway = gateway(&key_of(tenant), CLASS, &[]);
    gateway["spec"]["listeners"] =
        [plain("http".into(), &own), secure].into_iter().chain(contested).collect();
    gateway
}

impl Rig<'_> {
    pub(super) async fn apply_edge_tenant(&self, tenant: &str) -> Result<()> {
        let key = key_of(tenant);
        self.bed.backend(&key).await;
        let certificate = self.workload.authority.issue(&[&hostname_of(tenant)]);
        for object in
            [certificate.secret(&key), http_route(&key, tenant, tenant), manifest(tenant, &BTreeSet::new())]
        {
            self.workload.apply(&object).await?;
        }
        Ok(())
    }

    pub(super) async fn contend(
        &self,
        edge: &Edge,
        seed: u64,
        recorder: &Recorder,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut seeds = fastrand::Rng::with_seed(seed);
        let rival = async |tenant: &str, mut rng: fastrand::Rng| {
            let mut asked = BTreeSet::new();
            while stop.run_until_cancelled(sleep(Duration::from_millis(rng.u64(..4000)))).await.is_some() {
                let (_turn, at) = (edge.turn.read().await, rng.usize(..CONTESTED.len()));
                let wish = |asks| Event::Asks { tenant: tenant.into(), hostname: CONTESTED[at].into(), asks };
                // So the history never has it asking at a time when its Gateway might not.
                if asked.remove(&at) {
                    recorder.record(wish(false));
                    self.workload.apply(&manifest(tenant, &asked)).await?;
                } else {
                    asked.insert(at);
                    self.workload.apply(&manifest(tenant, &asked)).await?;
                    recorder.record(wish(true));
                }
            }
            anyhow::Ok(())
        };
        try_join_all(RIVALS.map(|tenant| rival(tenant, seeds.fork()))).await.map(drop)
    }
}
