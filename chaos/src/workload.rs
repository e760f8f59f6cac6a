//! Writes the tenants' edits to Kubernetes, and repeats each write until it is accepted.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use berth_testbed::{Authority, Certificate, Objects, Value, within};
use futures::future::try_join_all;
use tokio::sync::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use crate::{
    history::{Event, Recorder},
    manifests::{HOST, Tenant, identify},
    tenant::{self, Role, Wish},
};

/// For anything that a fault can hold up. It outlasts every fault.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) struct Workload {
    pub objects: Objects,
    pub authority: Authority,
    /// No edit is made while this is held for writing.
    pub turn: RwLock<()>,
    tenants: Vec<(Tenant, Mutex<Applied>)>,
}

/// What Kubernetes has of one tenant.
struct Applied {
    wish: Wish,
    certificate: Certificate,
    objects: Vec<Value>,
}

impl Workload {
    pub(crate) fn new(objects: Objects, tenants: Vec<Tenant>) -> Self {
        let authority = Authority::new("chaos");
        let nothing =
            || Applied { wish: Wish::default(), certificate: authority.issue(&[HOST]), objects: Vec::new() };
        let tenants = tenants.into_iter().map(|tenant| (tenant, Mutex::new(nothing()))).collect();
        Self { objects, authority, turn: RwLock::new(()), tenants }
    }

    pub(crate) fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.iter().map(|(tenant, _)| tenant)
    }

    pub(crate) fn roles(&self) -> BTreeMap<String, Role> {
        self.tenants().map(|tenant| (tenant.name.to_owned(), tenant.role)).collect()
    }

    fn entry(&self, name: &str) -> &(Tenant, Mutex<Applied>) {
        self.tenants.iter().find(|(tenant, _)| tenant.name == name).expect("a tenant of the cast")
    }

    pub(crate) fn tenant(&self, name: &str) -> &Tenant {
        &self.entry(name).0
    }

    pub(crate) async fn wish(&self, name: &str) -> (Wish, Certificate) {
        let applied = self.entry(name).1.lock().await;
        (applied.wish.clone(), applied.certificate.clone())
    }

    /// Writes the objects that the change alters, and returns the new wish.
    pub(crate) async fn edit(&self, name: &str, change: impl FnOnce(&mut Wish)) -> Result<Wish> {
        let (tenant, applied) = self.entry(name);
        let mut applied = applied.lock().await;
        let serial = applied.wish.certificate;
        change(&mut applied.wish);
        if applied.wish.certificate != serial {
            applied.certificate = self.authority.issue(&[HOST]);
        }
        let wanted = tenant.objects(&applied.wish, &applied.certificate);
        for object in wanted.iter().filter(|object| !applied.objects.contains(object)) {
            self.apply(object).await?;
        }
        for (kind, key) in applied.objects.iter().map(identify) {
            if !wanted.iter().map(identify).any(|kept| kept == (kind, key.clone())) {
                self.delete(kind, &key).await?;
            }
        }
        applied.objects = wanted;
        Ok(applied.wish.clone())
    }

    pub(crate) async fn apply(&self, object: &Value) -> Result<()> {
        within(PATIENCE, &format!("{:?} to be applied", identify(object)), async || {
            let stored = self.objects.try_apply(object).await?;
            ensure!(
                stored["metadata"]["deletionTimestamp"].is_null(),
                "its predecessor is still being deleted"
            );
            Ok(())
        })
        .await
    }

    pub(crate) async fn delete(&self, kind: &str, key: &str) -> Result<()> {
        within(PATIENCE, &format!("{kind} {key} to be deleted"), async || {
            self.objects.try_delete(kind, key).await
        })
        .await
    }

    /// Puts every tenant where a run starts.
    pub(crate) async fn reset(&self) -> Result<()> {
        try_join_all(self.tenants().map(|tenant| self.edit(tenant.name, |wish| *wish = Wish::default())))
            .await
            .map(drop)
    }

    /// A tenant that was held up catches up, so a seed's edits are always made in the same order.
    pub(crate) async fn run(&self, seed: u64, recorder: &Recorder, stop: &CancellationToken) -> Result<()> {
        let work = async |tenant: &Tenant| {
            for (at, change) in tenant::edits(tenant.name, tenant.role, seed) {
                let due = tokio::time::sleep(at.saturating_sub(recorder.elapsed()));
                if stop.run_until_cancelled(due).await.is_none() {
                    break;
                }
                let _turn = self.turn.read().await;
                self.edit(tenant.name, |wish| wish.apply(change)).await?;
                recorder
                    .record(Event::Edit { tenant: tenant.name.to_owned(), change: format!("{change:?}") });
            }
            anyhow::Ok(())
        };
        try_join_all(self.tenants().map(work)).await.map(drop)
    }
}
