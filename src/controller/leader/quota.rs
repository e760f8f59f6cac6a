//! Keeps the writes that make Services grow from exceeding a namespace's limits together.
//!
//! Each is planned on the watches, which lag behind this leader's writes and those of the last. So a namespace's
//! growing writes take turns, and each first counts the namespace's Services in a live read.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use kube::{api::ListParams, core::ObjectList};
use serde_json::Value;
use tokio::time::Instant;

use super::writes::WriteError;
use crate::{
    api::{Kind, Object, quota::ServiceUsage},
    base::{key::ObjectKey, names},
    controller::provision::quota::{Account, Growth},
    k8s::watch::Collections,
    ports::Outcome,
    replica::lease::Term,
};

/// How long the last leader's writes are given to land, before this one counts.
const HANDOVER: Duration = Duration::from_secs(2);

type Sending = BoxFuture<'static, Result<Outcome, WriteError>>;

/// A Gateway that waits for its turn holds none of the leader's few concurrent writes, which others need.
pub(super) struct QuotaGate {
    collections: Collections,
    term: Term,
    opens: Instant,
    /// In each namespace, the Gateway whose Service is growing.
    turns: HashMap<Arc<str>, ObjectKey>,
    waiting: BTreeSet<ObjectKey>,
}

impl QuotaGate {
    pub(super) fn new(collections: Collections, term: Term) -> Self {
        let opens = Instant::now() + HANDOVER;
        Self { collections, term, opens, turns: HashMap::new(), waiting: BTreeSet::new() }
    }

    /// When the first Service of this term may grow, if that is yet to come.
    pub(super) fn closed_until(&self) -> Option<Instant> {
        Some(self.opens).filter(|opens| *opens > Instant::now())
    }

    /// `send`, if a live read shows that it fits. `None` if the Gateway has to wait for [`Self::next`] to name it.
    pub(crate) fn admit(&mut self, growth: Growth, send: Sending) -> Option<Sending> {
        let gateway = growth.account.gateway.clone();
        if self.turns.contains_key(&gateway.namespace) {
            self.waiting.insert(gateway);
            return None;
        }
        self.turns.insert(gateway.namespace.clone(), gateway);
        let (collections, term) = (self.collections.clone(), self.term.clone());
        let guarded = async move {
            let others = other_gateways(&collections, &growth.account).await?;
            if growth.fits_beside(others) && term.holds() { send.await } else { Ok(Outcome::Wait) }
        };
        Some(guarded.boxed())
    }

    /// Ends the Gateway's turn, if it had one.
    pub(super) fn finish(&mut self, gateway: &ObjectKey) {
        if self.turns.get(&gateway.namespace) == Some(gateway) {
            self.turns.remove(&gateway.namespace);
        }
    }

    /// The Gateway to look at next, if it is nobody's turn in the namespace of one that was just looked at.
    pub(super) fn next(&mut self, after: &ObjectKey) -> Option<ObjectKey> {
        let first = self.waiting.range(ObjectKey::new(after.namespace.clone(), "")..).next()?.clone();
        let is_due = first.namespace == after.namespace && !self.turns.contains_key(&after.namespace);
        is_due.then(|| self.waiting.take(&first)).flatten()
    }
}

/// Shared fleets' Services are in Berth's namespace, and dedicated fleets' in the tenant's.
async fn other_gateways(collections: &Collections, account: &Account) -> Result<ServiceUsage, WriteError> {
    let (kind, own, tenant) = (Kind::GatewayService, &account.settings.namespace, &account.gateway.namespace);
    let of_tenant = ListParams::default().labels(&format!("{}={tenant}", names::GATEWAY_NAMESPACE_LABEL));
    let request = collections.request(kind, own).list(&of_tenant).map_err(kube::Error::BuildRequest)?;
    let shared: ObjectList<Value> = collections.client.request(request).await?;
    let mut services: Vec<Object> = shared.iter().filter_map(|it| Object::decode(kind, it).ok()).collect();
    if tenant != own {
        services.extend(collections.list_in(kind, tenant).await?.0);
    }
    Ok(account.other_gateways(services.iter().filter_map(Object::view)))
}
