//! The faults that need an edge: a roll of its Envoys, and a restore of the tenants that contend for its names.

use anyhow::{Result, ensure};
use tokio::process::Command;

use super::{
    DRAIN, Edge,
    rivals::{RIVALS, key_of},
};
use crate::{
    manifests::identify,
    play::Strike,
    rig::{Rig, nemesis::backed_up},
};

impl Rig<'_> {
    /// As a Deployment does it: a new Envoy is ready before an old one drains, as its pod's hook would have it.
    pub(in crate::rig) async fn roll_edge(&self, edge: &Edge, strike: &Strike<'_>) -> Result<()> {
        let old = edge.balanced.lock().clone();
        strike.begin(old.iter().map(|node| &*node.envoy.name).collect::<Vec<_>>().join(", "));
        strike.probe();
        for node in old {
            self.add_edge_envoy(edge).await?;
            edge.balanced.lock().retain(|other| other.envoy.name != node.envoy.name);
            let mut drain = Command::from(self.bed.berth());
            drain.arg("drain").arg("--admin-socket").arg(node.envoy.admin_socket());
            drain.args(
                ["--at-least", "--at-most"]
                    .iter()
                    .zip(DRAIN)
                    .map(|(flag, time)| format!("{flag}={}s", time.as_secs())),
            );
            let drained = drain.output().await?;
            ensure!(drained.status.success(), "berth drain: {}", String::from_utf8_lossy(&drained.stderr));
            node.kill();
        }
        Ok(())
    }

    /// Every claim and the rivals' objects are lost, and with them their ages. The claims come back first.
    pub(in crate::rig) async fn restore_edge(&self, edge: &Edge, strike: &Strike<'_>) -> Result<()> {
        let (_turn, _others) = (edge.turn.write().await, self.workload.turn.write().await);
        let mut backup = Vec::new();
        for key in RIVALS.map(key_of) {
            let service = identify(&self.bed.try_service(&key).await?).1;
            for (kind, key) in [("Gateway", &key), ("HTTPRoute", &key), ("Service", &service)] {
                backup.push(backed_up(&self.bed.try_get(kind, key).await?));
            }
        }
        strike.tampers_with(RIVALS);
        self.lose_and_restore(strike, backup, true).await?;
        self.edge_serves(edge).await
    }
}
