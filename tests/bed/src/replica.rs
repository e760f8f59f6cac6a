//! Replicas of `berth serve`, each on a host of its own.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    net::SocketAddr,
    ops::Deref,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;

use crate::{
    Bed, Host, Metrics, NAMESPACE, Process, Request,
    api_server::{self, MOST_REPLICAS},
    process::lock,
    wait::eventually,
};

const XDS_PORT: u16 = 18000;
const HTTP_PORT: u16 = 9090;

/// Like a pod, it keeps its name, address and cache when its process is started again. It dereferences to that
/// [`Process`], for `name`, `kill`, `stop`, `pause`, `resume` and `log`.
#[derive(Clone)]
pub struct Replica(Arc<Parts>);

struct Parts {
    process: Arc<Process>,
    host: Host,
    cache: PathBuf,
    program: Mutex<PathBuf>,
    environment: Mutex<BTreeMap<OsString, OsString>>,
    flags: Mutex<Vec<String>>,
}

pub(crate) fn name(index: usize) -> String {
    format!("berth-{index}")
}

impl Deref for Replica {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0.process
    }
}

impl PartialEq for Replica {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Replica {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Replica {
    pub fn host(&self) -> &Host {
        &self.0.host
    }

    pub fn xds_address(&self) -> SocketAddr {
        (self.host().ip, XDS_PORT).into()
    }

    pub fn cache_directory(&self) -> &std::path::Path {
        &self.0.cache
    }

    /// Sets `--NAME=VALUE` for the next start, in place of any earlier value.
    pub fn flag(&self, flag: &str) -> &Self {
        let mut flags = lock(&self.0.flags);
        flags.retain(|earlier| earlier.split('=').next() != flag.split('=').next());
        flags.push(flag.to_owned());
        self
    }

    /// Sets a variable for the next start.
    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) -> &Self {
        lock(&self.0.environment).insert(name.into(), value.as_ref().into());
        self
    }

    pub fn env_remove(&self, name: &str) {
        lock(&self.0.environment).remove(OsStr::new(name));
    }

    /// Sets the build of `berth` for the next start.
    pub fn program(&self, program: &std::path::Path) -> &Self {
        program.clone_into(&mut lock(&self.0.program));
        self
    }

    /// Starts the process, and does not wait.
    pub fn spawn(&self) {
        let mut command = Command::new(&*lock(&self.0.program));
        command.env_clear().envs(&*lock(&self.0.environment));
        command.arg("serve").args(lock(&self.0.flags).iter());
        self.host().enter(|| self.0.process.spawn(&mut command));
    }

    /// Starts the process, and waits until it is ready.
    pub async fn start(&self) {
        self.spawn();
        self.ready().await;
    }

    /// SIGTERM, then [`Replica::start`].
    pub async fn restart(&self) {
        let status = self.stop().await;
        assert!(status.success(), "{} ended with {status} on SIGTERM", self.name);
        self.start().await;
    }

    pub async fn ready(&self) {
        eventually(&format!("{} to be ready", self.name), async || {
            self.assert_alive();
            self.request("/readyz").send().await?.ok()
        })
        .await;
    }

    /// A request to its HTTP port.
    pub fn request(&self, path: &str) -> Request {
        Request::to((self.host().ip, HTTP_PORT)).path(path)
    }

    pub async fn try_metrics(&self) -> Result<Metrics> {
        Ok(Metrics { text: self.request("/metrics").send().await?.ok()?.text() })
    }

    /// The sum of a metric's series now, as in [`Metrics::count`].
    pub async fn metric(&self, name: &str) -> u64 {
        self.try_metrics()
            .await
            .unwrap_or_else(|error| panic!("{}'s metrics: {error:#}", self.name))
            .count(name)
    }
}

impl Bed {
    /// A replica that is not started. Envoys that are started from now on know its address.
    pub fn add_replica(&self) -> Replica {
        let mut replicas = lock(&self.replicas);
        assert!(replicas.len() < MOST_REPLICAS, "a bed has at most {MOST_REPLICAS} replicas");
        let (name, host) = (name(replicas.len()), self.add_host());
        let cache = self.directory().join(format!("{name}-cache"));
        let mut template = self.berth();
        template.env("KUBECONFIG", api_server::kubeconfig(self.directory(), &name));
        let mut flags = vec![
            format!("--namespace={NAMESPACE}"),
            format!("--pod-name={name}"),
            format!("--pod-ip={}", host.ip),
            format!("--cache-dir={}", cache.display()),
            "--log-format=text".to_owned(),
        ];
        flags.extend(std::env::var("BED_LOG_LEVEL").map(|level| format!("--log-level={level}")));
        let process = self.add_process(&name);
        let environment = template.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
        let (program, environment) =
            (Mutex::new(template.get_program().into()), Mutex::new(environment.collect()));
        let replica =
            Replica(Arc::new(Parts { process, host, cache, program, environment, flags: Mutex::new(flags) }));
        for flag in &self.flags {
            replica.flag(flag);
        }
        replicas.push(replica.clone());
        replica
    }

    /// Adds and starts replicas, and waits until they are ready and all the running ones form one ring.
    pub async fn start_replicas(&self, count: usize) -> Vec<Replica> {
        let replicas: Vec<Replica> = (0..count).map(|_| self.add_replica()).collect();
        join_all(replicas.iter().map(Replica::start)).await;
        self.ring().await;
        replicas
    }

    /// Waits until each running replica counts exactly as many members as are running. Paused ones are left out.
    pub async fn ring(&self) {
        eventually("the running replicas to form a ring", async || {
            let running: Vec<Replica> =
                self.replicas().into_iter().filter(|replica| replica.is_active()).collect();
            for replica in &running {
                let members = replica.try_metrics().await?.count("berth_ring_members");
                ensure!(members == running.len() as u64, "{replica:?} counts {members} of {running:?}");
            }
            Ok(())
        })
        .await;
    }

    /// All that were added, running or not.
    pub fn replicas(&self) -> Vec<Replica> {
        lock(&self.replicas).clone()
    }

    /// The running replica that holds the leader's Lease and says that it leads.
    pub async fn try_leader(&self) -> Result<Replica> {
        let lease = self.try_get("Lease", &format!("{NAMESPACE}/berth-leader")).await?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let holds = |replica: &Replica| {
            holder
                .strip_prefix(&replica.name)
                .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let replica = self.replicas().into_iter().find(|replica| holds(replica) && replica.is_active());
        let replica =
            replica.with_context(|| format!("the Lease is held by {holder:?}, which is not running"))?;
        ensure!(
            replica.try_metrics().await?.count("berth_leader") == 1,
            "{holder} holds the Lease but does not lead"
        );
        Ok(replica)
    }

    /// Waits for a leader that is neither dead nor paused.
    pub async fn leader(&self) -> Replica {
        eventually("a leader", async || self.try_leader().await).await
    }
}
