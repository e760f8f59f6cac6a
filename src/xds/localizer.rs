//! Arranges endpoints for the place of one Envoy, on their way out of its session.
//!
//! A session knows only the version that the whole fleet shares. On the wire that version is followed by a tag of
//! the place, and the tag is taken off again when the Envoy says what it holds. So an Envoy that reconnects is sent
//! nothing unless its place has changed, and one whose place changes is made to reconnect.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use envoy_types::pb::envoy::service::discovery::v3::{DeltaDiscoveryRequest, DeltaDiscoveryResponse};
use futures::{Stream, StreamExt};
use tokio::{sync::OnceCell, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    grpc::{Requests, Responses},
    outbox::Response,
};
use crate::{
    base::{digest::digest, fleet::NodeId, place::Place},
    k8s::topology::Topology,
    translate::envoy::ResourceKind,
};

/// For the first list of pods and nodes. After it the Envoy keeps what it has, and balances the rest evenly.
const PATIENCE: Duration = Duration::from_secs(2);
/// A fleet's Envoys reconnect over this time, not all at once.
const SPREAD_MS: u64 = 2000;

/// What starts a tag of the zone and the node, and one of the fleet's spread too.
const OWN: char = '@';
const WHOLE: char = '+';

pub(super) struct Localizer {
    node: NodeId,
    topology: Option<Arc<Topology>>,
    /// What the bootstrap of an Envoy that the operator runs says.
    declared_zone: OnceLock<Arc<str>>,
    place: OnceCell<Option<Place>>,
    /// Set off once the place has been needed.
    used: CancellationToken,
    follows_fleet: AtomicBool,
}

fn tag(place: &Place, with_fleet: bool) -> String {
    let (mark, fleet) = if with_fleet { (WHOLE, Some(&place.fleet)) } else { (OWN, None) };
    format!("{mark}{:016x}", digest([serde_json::json!([place.zone, place.node, fleet]).to_string()]))
}

impl Localizer {
    pub(super) fn new(node: NodeId, topology: Option<Arc<Topology>>) -> Arc<Self> {
        Arc::new(Self {
            node,
            topology,
            declared_zone: OnceLock::new(),
            place: OnceCell::new(),
            used: CancellationToken::new(),
            follows_fleet: AtomicBool::new(false),
        })
    }

    pub(super) fn requests(self: Arc<Self>, requests: Requests) -> Requests {
        let receive = move |mut request: Result<DeltaDiscoveryRequest, _>| {
            let this = self.clone();
            async move {
                if let Ok(request) = &mut request {
                    this.receive(request).await;
                }
                request
            }
        };
        requests.then(receive).boxed()
    }

    /// They end early if the Envoy's place changes.
    pub(super) fn responses(
        self: Arc<Self>,
        responses: impl Stream<Item = Response> + Send + 'static,
        replica: Arc<str>,
    ) -> Responses {
        let moved = self.clone().moved();
        let send = move |response| {
            let (this, replica) = (self.clone(), replica.clone());
            async move { Ok(this.send(response, &replica).await) }
        };
        responses.then(send).take_until(moved).boxed()
    }

    async fn place(&self, with_fleet: bool) -> Option<&Place> {
        self.follows_fleet.fetch_or(with_fleet, Relaxed);
        let find = || async {
            if let Some(zone) = self.declared_zone.get() {
                return Some(Place { zone: Some(zone.clone()), ..Place::default() });
            }
            let topology = self.topology.as_ref()?;
            let _ = tokio::time::timeout(PATIENCE, topology.listed()).await;
            topology.place(&self.node)
        };
        let place = self.place.get_or_init(find).await;
        self.used.cancel();
        place.as_ref()
    }

    /// A tag that is out of date stays, so that the session takes the version for another.
    async fn receive(&self, request: &mut DeltaDiscoveryRequest) {
        let zone = request.node.as_ref().and_then(|node| node.locality.as_ref()).map(|it| it.zone.as_str());
        if let Some(zone) = zone.filter(|zone| (1..=63).contains(&zone.len())) {
            self.declared_zone.get_or_init(|| zone.into());
        }
        if request.type_url != ResourceKind::Endpoints.type_url() {
            return;
        }
        for (mark, with_fleet) in [(OWN, false), (WHOLE, true)] {
            let versions = &mut request.initial_resource_versions;
            if !versions.values().any(|version| version.contains(mark)) {
                continue;
            }
            let current = self.place(with_fleet).await.map(|place| tag(place, with_fleet));
            for version in versions.values_mut() {
                let is_current = |at: &usize| current.as_ref().is_none_or(|tag| *tag == version[*at..]);
                if let Some(at) = version.find(mark).filter(is_current) {
                    version.truncate(at);
                }
            }
        }
    }

    async fn send(&self, response: Response, replica: &str) -> DeltaDiscoveryResponse {
        let zoned =
            response.resources.iter().enumerate().filter_map(|(at, it)| Some((at, it.zoned.clone()?)));
        let zoned: Vec<_> = zoned.collect();
        let mut message = response.into_message(replica);
        for (at, zoned) in zoned {
            let (unknown, resource) = (Place::default(), &mut message.resources[at]);
            let place = self.place(zoned.follows_fleet()).await.unwrap_or(&unknown);
            resource.version += &tag(place, zoned.follows_fleet());
            if let Some(packed) = &mut resource.resource {
                packed.value = zoned.arrange(&packed.value, place);
            }
        }
        message
    }

    /// Ends when the Envoy's place is known to differ from the one that it was served for.
    async fn moved(self: Arc<Self>) {
        self.used.cancelled().await;
        let topology = self.topology.as_ref().filter(|_| self.declared_zone.get().is_none());
        let Some(topology) = topology else { return std::future::pending().await };
        loop {
            let changed = topology.changed();
            let of = |place: &Place| tag(place, self.follows_fleet.load(Relaxed));
            let served = self.place.get().and_then(Option::as_ref).map(of);
            if topology.place(&self.node).is_some_and(|place| Some(of(&place)) != served) {
                return;
            }
            // The Envoy may come to follow its fleet with no change of the topology.
            let _ = tokio::time::timeout(Duration::from_secs(30), changed).await;
            sleep(Duration::from_millis(fastrand::u64(..SPREAD_MS))).await;
        }
    }
}
