//! Keeps the writes that make Services grow from exceeding a namespace's limits together.
//!
//! Each is planned on the watches, which lag behind this leader's writes and those of the last. So a namespace's
//! growing writes take turns, and each first counts the namespace's Services in a live read.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use kube::{api::ListParams, core::ObjectList};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::writes::WriteError;
use crate::{
    api::{Kind, Object, quota::ServiceUsage},
    lease::Term,
    names,
    ports::Outcome,
    provision::quota::{Account, Growth},
    watch::Collections,
};

/// How long the last leader's writes are given to land, before this one counts.
const HANDOVER: Duration = Duration::from_secs(2);

type Sending = BoxFuture<'static, Result<Outcome, WriteError>>;

pub struct QuotaGate {
    collections: Collections,
    term: Term,
    opens: Instant,
    /// Of the namespaces that have a write under way.
    turns: HashMap<Arc<str>, Weak<Mutex<()>>>,
}

impl QuotaGate {
    pub fn new(collections: Collections, term: Term) -> Self {
        Self { collections, term, opens: Instant::now() + HANDOVER, turns: HashMap::new() }
    }

    /// `send`, but only once it is certain to fit.
    pub fn guard(&mut self, growth: Growth, send: Sending) -> Sending {
        self.turns.retain(|_, turn| turn.strong_count() > 0);
        let slot = self.turns.entry(growth.account.gateway.namespace.clone()).or_default();
        let turn = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&turn);
        let (collections, term, opens) = (self.collections.clone(), self.term.clone(), self.opens);
        async move {
            sleep_until(opens).await;
            let _turn = turn.lock().await;
            let others = other_gateways(&collections, &growth.account).await?;
            if growth.fits_beside(others) && term.holds() { send.await } else { Ok(Outcome::Wait) }
        }
        .boxed()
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
