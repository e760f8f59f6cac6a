//! Sets one shared Envoy's limits on connections from its fleet's allowances and its own statistics, and
//! reports overload.
//!
//! The limits are one resource, sent by RTDS beside the session's. An Envoy whose statistics cannot be read has each
//! namespace's budget in equal parts, and one that has no replica keeps the limits that it has.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use envoy_types::pb::{
    envoy::service::{
        discovery::v3::{DeltaDiscoveryRequest, DeltaDiscoveryResponse, Resource},
        runtime::v3::Runtime,
    },
    google::protobuf::{self, Any},
};
use futures::{StreamExt, stream::BoxStream};
use prost::{Message, Name};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use super::{
    fleet::Mailbox,
    grpc::Requests,
    report::{Overload, Report},
};
use crate::{
    base::{key::ObjectKey, retry_log::RetryLog},
    translate::envoy::allowance::{Allowance, Layer, Load, RUNTIME_LAYER, Usage},
};

const READ_EVERY: Duration = Duration::from_secs(1);
/// An Envoy that is too busy to answer keeps its limits for this long.
const READING_LASTS: Duration = Duration::from_secs(30);
/// Envoy drops a layer that refuses requests unless it is sent again, so that no Gateway stays closed for want of a replica.
const REFUSAL_LASTS: protobuf::Duration = protobuf::Duration { seconds: 15, nanos: 0 };
/// Overload is reported for this long after its last sign, so that status does not flap.
const REPORTED_FOR: Duration = Duration::from_secs(15);

/// Each item is read when it is asked for.
pub(crate) type Readings = BoxStream<'static, anyhow::Result<Usage>>;

/// By namespace.
pub(super) type Allowances = BTreeMap<Arc<str>, Arc<Allowance>>;

/// Also gives the version of the limits that the Envoy holds, if it ever asks for them.
pub(super) fn notice_subscription(requests: Requests) -> (Requests, oneshot::Receiver<Option<String>>) {
    let (sender, subscribed) = oneshot::channel();
    let (mut sender, type_url) = (Some(sender), Runtime::type_url());
    let notice = move |request: &Result<DeltaDiscoveryRequest, _>| {
        if let Ok(request) = request
            && let Some(sender) = sender.take_if(|_| request.type_url == type_url)
        {
            let _ = sender.send(request.initial_resource_versions.get(RUNTIME_LAYER).cloned());
        }
    };
    (requests.inspect(notice).boxed(), subscribed)
}

pub(super) struct Limits {
    pub allowances: watch::Receiver<Allowances>,
    pub mailbox: Arc<Mailbox>,
    pub readings: Readings,
    pub responses: mpsc::Sender<DeltaDiscoveryResponse>,
}

impl Limits {
    /// Runs until the stream ends. Nothing is done for an Envoy whose bootstrap has no such layer.
    pub(super) async fn run(self, subscribed: oneshot::Receiver<Option<String>>) {
        let closed = self.mailbox.closed.clone();
        closed.run_until_cancelled(async { self.follow(subscribed.await.ok()?).await }).await;
    }

    async fn follow(mut self, mut held: Option<String>) -> Option<()> {
        let mut trouble = RetryLog::new(format!("read the statistics of Envoy {}", self.mailbox.node));
        let (mut load, mut loaded_at) = (Load::default(), None::<Instant>);
        let (mut signs, mut told) = (Signs::default(), None);
        // An Envoy that starts waits for its limits, and has no listeners yet. One that has some is read first.
        let mut read_at = Instant::now() + if held.is_some() { Duration::ZERO } else { READ_EVERY };
        loop {
            if read_at <= Instant::now() {
                match self.readings.next().await {
                    Some(Ok(now)) => {
                        trouble.succeeded();
                        let is_first = loaded_at.replace(Instant::now()).is_none();
                        load = Load { before: if is_first { now.clone() } else { load.now }, now };
                        signs.note(&load, &self.allowances.borrow());
                    }
                    Some(Err(error)) => trouble.failed(format!("{error:#}")),
                    None => {}
                }
                if loaded_at.take_if(|at| at.elapsed() > READING_LASTS).is_some() {
                    load = Load::default();
                }
                let overload = signs.current();
                if told.replace(overload.clone()).as_ref() != Some(&overload) {
                    self.mailbox.report(vec![Report::Overload { node: self.mailbox.node.clone(), overload }]);
                }
                read_at = Instant::now() + READ_EVERY;
            }
            let allowances = self.allowances.borrow_and_update().clone();
            let layer = Layer::new(allowances.values().map(|it| &**it), &load);
            let version = layer.version.to_string();
            if held.replace(version.clone()) != Some(version) || layer.refuses_requests {
                self.responses.send(response(&layer)).await.ok()?;
            }
            tokio::select! {
                changed = self.allowances.changed() => changed.ok()?,
                () = sleep_until(read_at) => {}
            }
        }
    }
}

fn response(layer: &Layer) -> DeltaDiscoveryResponse {
    let resource = Resource {
        name: RUNTIME_LAYER.into(),
        version: layer.version.to_string(),
        resource: Some(Any { type_url: Runtime::type_url(), value: layer.runtime.encode_to_vec() }),
        ttl: layer.refuses_requests.then_some(REFUSAL_LASTS),
        ..Default::default()
    };
    DeltaDiscoveryResponse {
        type_url: Runtime::type_url(),
        nonce: layer.version.to_string(),
        resources: vec![resource],
        ..Default::default()
    }
}

/// When each kind of overload was last seen.
#[derive(Default)]
struct Signs {
    shedding: Option<Instant>,
    refusing: HashMap<ObjectKey, Instant>,
}

impl Signs {
    fn note(&mut self, load: &Load, allowances: &Allowances) {
        let now = Instant::now();
        self.shedding = load.now.is_shedding.then_some(now).or(self.shedding);
        let refusing = allowances.values().flat_map(|allowance| allowance.refusing(load));
        self.refusing.extend(refusing.map(|gateway| (gateway.clone(), now)));
    }

    fn current(&mut self) -> Overload {
        self.refusing.retain(|_, at| at.elapsed() < REPORTED_FOR);
        Overload {
            is_shedding: self.shedding.is_some_and(|at| at.elapsed() < REPORTED_FOR),
            refusing: self.refusing.keys().cloned().collect(),
        }
    }
}
