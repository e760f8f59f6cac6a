//! Simulated Envoys, each with a connection of its own over mutual TLS, and a count of what they are sent.
//!
//! Like a real one, each tries the replicas in turn with the bootstrap's backoff, and pings the one that it has.

use std::{
    collections::HashMap,
    fs,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_testbed::{Bed, Certificate, NAMESPACE, Request, within};
use envoy_types::pb::envoy::{
    config::core::v3::Node,
    service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{
    PATIENCE,
    protocol::{Configuration, Library},
};
use crate::progress;

const SERVER_NAME: &str = "xds.berth.dev";
const BACKOFF: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
const PING: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Credentials {
    certificate: Certificate,
    authority: String,
}

impl Credentials {
    /// For each fleet, from `berth bootstrap`.
    pub(super) async fn issue(bed: &Bed, fleets: &[String]) -> Result<Vec<Self>> {
        let issue = async |(position, fleet): (usize, &String)| {
            progress::count("fleets' certificates", position, fleets.len());
            let directory = bed.directory().join(format!("credentials/{position}"));
            let mut command = tokio::process::Command::from(bed.berth());
            command.args([
                "bootstrap",
                "--namespace",
                NAMESPACE,
                "--fleet",
                fleet,
                "--pod=any",
                "--xds=any:1",
            ]);
            let output = command.arg("--dir").arg(&directory).output().await?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let read = |name: &str| fs::read_to_string(directory.join(name));
            let certificate = Certificate { pem: read("tls.crt")?, key_pem: read("tls.key")? };
            Ok(Self { certificate, authority: read("ca.crt")? })
        };
        stream::iter(fleets.iter().enumerate()).map(issue).buffered(4).try_collect().await
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Counts {
    /// Of encoded responses, by replica.
    pub bytes: HashMap<SocketAddr, u64>,
    /// Sent or removed.
    pub resources: u64,
    pub last_response: Option<Instant>,
    connected: usize,
    ready: usize,
}

impl Counts {
    pub(super) fn all_bytes(&self) -> u64 {
        self.bytes.values().sum()
    }
}

#[derive(Default)]
struct Shared {
    library: Library,
    counts: Mutex<Counts>,
}

/// Dropping it ends the Envoys.
pub(super) struct Crowd {
    shared: Arc<Shared>,
    replicas: watch::Sender<Vec<SocketAddr>>,
    envoys: JoinSet<()>,
}

impl Crowd {
    /// Takes each Envoy's node ID and credentials. They hold nothing, and know of no replica yet.
    pub(super) fn new(envoys: impl IntoIterator<Item = (String, Credentials)>) -> Self {
        let mut crowd =
            Self { shared: Arc::default(), replicas: watch::Sender::default(), envoys: JoinSet::new() };
        for (node, credentials) in envoys {
            let envoy = Envoy {
                node,
                credentials,
                configuration: Configuration::default(),
                shared: crowd.shared.clone(),
            };
            crowd.envoys.spawn(envoy.run(crowd.replicas.subscribe()));
        }
        crowd
    }

    /// All drop their connections at once, and come back to these replicas. Waits until they are served and ready.
    pub(super) async fn turn_to(&self, replicas: Vec<SocketAddr>) -> Result<()> {
        self.replicas.send_replace(Vec::new());
        within(PATIENCE, "the Envoys to hang up", async || self.has(|counts| counts.connected, 0)).await?;
        if !self.replicas.send_if_modified(|held| std::mem::replace(held, replicas) != *held) {
            return Ok(());
        }
        let all = self.envoys.len();
        within(PATIENCE, "the Envoys to be served", async || self.has(|it| it.connected.min(it.ready), all))
            .await
    }

    fn has(&self, count: impl Fn(&Counts) -> usize, wanted: usize) -> Result<()> {
        let count = count(&self.shared.counts.lock());
        progress::count("Envoys", count, self.envoys.len());
        ensure!(count == wanted, "{count} of {} are connected", self.envoys.len());
        Ok(())
    }

    pub(super) fn counts(&self) -> Counts {
        self.shared.counts.lock().clone()
    }

    /// Starts counting what is sent afresh.
    pub(super) fn reset(&self) {
        let mut counts = self.shared.counts.lock();
        *counts = Counts { connected: counts.connected, ready: counts.ready, ..Counts::default() };
    }
}

struct Envoy {
    node: String,
    credentials: Credentials,
    configuration: Configuration,
    shared: Arc<Shared>,
}

/// Counts as connected until it is dropped.
struct Connected(Arc<Shared>);

impl Drop for Connected {
    fn drop(&mut self) {
        self.0.counts.lock().connected -= 1;
    }
}

impl Envoy {
    async fn run(mut self, mut replicas: watch::Receiver<Vec<SocketAddr>>) {
        loop {
            let addresses = replicas.borrow_and_update().clone();
            tokio::select! {
                changed = replicas.changed() => if changed.is_err() { return },
                () = self.roam(&addresses), if !addresses.is_empty() => {}
            }
        }
    }

    async fn roam(&mut self, replicas: &[SocketAddr]) {
        let mut backoff = BACKOFF.0;
        for replica in replicas.iter().cycle().skip(fastrand::usize(..replicas.len().max(1))) {
            if self.converse(*replica).await.is_ok() {
                backoff = BACKOFF.0;
            }
            tokio::time::sleep(backoff.mul_f64(fastrand::f64())).await;
            backoff = BACKOFF.1.min(backoff * 2);
        }
    }

    /// Fails if the replica did not take the stream, and otherwise returns when that ends.
    async fn converse(&mut self, replica: SocketAddr) -> Result<()> {
        let Credentials { certificate, authority } = &self.credentials;
        let target = Request::to(replica).tls(SERVER_NAME, authority).client_certificate(certificate);
        let mut connection = target.grpc(PING).await?;
        let service = tower::service_fn(move |request| connection.send_request(request));
        let mut client =
            AggregatedDiscoveryServiceClient::with_origin(service, format!("https://{SERVER_NAME}").parse()?)
                .max_decoding_message_size(usize::MAX);
        let (requests, outgoing) = mpsc::unbounded_channel();
        let mut call = tonic::Request::new(UnboundedReceiverStream::new(outgoing));
        call.metadata_mut().insert("x-berth-node", self.node.parse()?);
        let mut responses = client.delta_aggregated_resources(call).await?.into_inner();

        self.shared.counts.lock().connected += 1;
        let _connected = Connected(self.shared.clone());
        let mut next = self.configuration.greeting();
        next[0].node = Some(Node { id: self.node.clone(), ..Default::default() });
        while next.drain(..).all(|request| requests.send(request).is_ok())
            && let Ok(Some(response)) = responses.message().await
        {
            let (bytes, resources) =
                (response.encoded_len(), response.resources.len() + response.removed_resources.len());
            let was_ready = self.configuration.is_ready();
            next = self
                .configuration
                .apply(response, &self.shared.library)
                .expect("Berth sends what Envoy can read");
            let mut counts = self.shared.counts.lock();
            *counts.bytes.entry(replica).or_default() += bytes as u64;
            counts.resources += resources as u64;
            counts.ready += usize::from(self.configuration.is_ready() && !was_ready);
            counts.last_response = Some(Instant::now());
        }
        Ok(())
    }
}
