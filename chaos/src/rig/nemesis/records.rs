//! Faults that take away what Berth builds from: a class's parameters, and whole tenants until they are restored.

use std::{fs, time::Duration};

use anyhow::Result;
use berth_testbed::{NAMESPACE, Value, json};
use tokio::time::sleep;

use crate::{
    manifests::identify,
    play::{Play, Strike},
    rig::{Rig, SHARED_CLASS, start, stop},
    tenant::{DEDICATED, VICTIMS},
};

/// What a backup tool keeps of an object.
pub(in crate::rig) fn backed_up(object: &Value) -> Value {
    let metadata = ["namespace", "name", "labels", "annotations", "finalizers"]
        .map(|field| (field, &object["metadata"][field]));
    let metadata: Value = metadata
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(field, value)| (field, value.clone()))
        .collect();
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]})
}

impl Rig<'_> {
    /// The shared class's EnvoyProxy is deleted, and the replicas that remember it are killed.
    pub(super) async fn lose_parameters(&self, strike: &Strike<'_>) -> Result<()> {
        let victims = self.mortals();
        strike.tampers_with(
            self.workload.tenants().map(|tenant| tenant.name).filter(|name| *name != DEDICATED),
        );
        strike.begin(format!("class {SHARED_CLASS}"));
        self.workload.delete("EnvoyProxy", &format!("{NAMESPACE}/{SHARED_CLASS}")).await?;
        victims.iter().for_each(|victim| victim.kill());
        start(&victims).await?;
        self.leader().await?;
        strike.hold().await;
        self.apply_classes().await;
        let _turn = self.workload.turn.write().await;
        self.await_start().await
    }

    /// Two tenants' objects, and every cache, are lost. The objects come back one by one while Berth runs. Nobody
    /// edits meanwhile, as in a cluster that is being restored: a port that no object names is free to take.
    pub(super) async fn restore(&self, play: &Play<'_>, strike: &Strike<'_>) -> Result<()> {
        let _turn = self.workload.turn.write().await;
        self.await_quiet().await?;
        let mut backup = Vec::new();
        for key in VICTIMS.map(|name| self.workload.tenant(name).key()) {
            let service = identify(&self.bed.try_service(&key).await?).1;
            for (kind, key) in [("Gateway", &key), ("HTTPRoute", &key), ("Service", &service)] {
                backup.push(backed_up(&self.bed.try_get(kind, key).await?));
            }
        }
        strike.tampers_with(VICTIMS);
        self.lose_and_restore(strike, backup, false).await?;
        play.repaired().await?;
        self.await_start().await
    }

    /// With `claims`, every HostnameClaim is lost too, and is back before Berth is.
    pub(in crate::rig) async fn lose_and_restore(
        &self,
        strike: &Strike<'_>,
        mut backup: Vec<Value>,
        claims: bool,
    ) -> Result<()> {
        let mut rng = strike.rng();
        rng.shuffle(&mut backup);
        strike.begin(backup.iter().map(|object| identify(object).0).collect::<Vec<_>>().join(", "));
        stop(&self.crew()).await?;
        for (kind, key) in backup.iter().map(identify) {
            self.bed.try_patch(kind, &key, json!({"metadata": {"finalizers": null}})).await?;
            self.workload.delete(kind, &key).await?;
        }
        for claim in if claims { self.bed.try_list("HostnameClaim").await? } else { Vec::new() } {
            self.workload
                .delete("HostnameClaim", claim["metadata"]["name"].as_str().unwrap_or_default())
                .await?;
            self.workload.apply(&backed_up(&claim)).await?;
        }
        self.crew().iter().try_for_each(|replica| fs::remove_dir_all(replica.cache_directory()))?;
        start(&self.crew()).await?;
        for object in &backup {
            sleep(Duration::from_millis(rng.u64(..7200 / backup.len() as u64))).await;
            let (kind, key) = identify(object);
            // A restore leaves alone what exists, such as a Service that Berth has made again.
            if !self.bed.exists(kind, &key).await {
                self.workload.apply(object).await?;
            }
        }
        Ok(())
    }
}
