//! An Envoy as a pod: it gets traffic only while it is ready, and can be started again under its name.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use berth_testbed::{Bed, Envoy, Replica, within};

use crate::{history::DRAIN_SECONDS, workload::PATIENCE};

const READINESS_PORT: u16 = 19003;

pub(super) struct Node {
    pub envoy: Envoy,
    pub fleet: String,
    ready: AtomicBool,
}

impl Node {
    pub(super) fn new(envoy: Envoy, fleet: &str) -> Self {
        Self { envoy, fleet: fleet.to_owned(), ready: AtomicBool::new(false) }
    }

    /// Its process, while that is ready.
    pub(super) fn pid(&self) -> Option<u32> {
        self.envoy.try_pid().filter(|_| self.ready.load(Ordering::SeqCst))
    }

    pub(super) fn kill(&self) {
        if self.envoy.try_pid().is_some() {
            self.envoy.kill();
        }
        self.ready.store(false, Ordering::SeqCst);
    }

    /// A new process, which knows the addresses of the first so many replicas.
    pub(super) async fn start(&self, bed: &Bed, addresses: usize) -> Result<()> {
        self.kill();
        let bootstrap = bed.bootstrap_among(&self.envoy, &self.fleet, &bed.replicas()[..addresses]).await;
        self.envoy
            .start(&bootstrap, &["--concurrency", "1", "--drain-time-s", &DRAIN_SECONDS.to_string()])
            .await;
        let readiness = self.envoy.request(READINESS_PORT).path("/ready");
        within(PATIENCE, &format!("{} to be ready", self.envoy.name), async || readiness.send().await?.ok())
            .await?;
        self.ready.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// The replica to which it believes that it has a stream, even if that is frozen.
    pub(super) async fn server<'a>(&self, replicas: &'a [Replica]) -> Option<&'a Replica> {
        let hosts = self.envoy.try_admin("GET", "/clusters").await.ok()?.text();
        replicas
            .iter()
            .find(|replica| hosts.contains(&format!("::{}::rq_active::1\n", replica.xds_address())))
    }
}
