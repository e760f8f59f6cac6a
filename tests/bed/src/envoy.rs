//! Real Envoys, each on a host of its own, and what their admin interface says.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Bed, Certificate, Host, NAMESPACE, Process, Replica, Request, Response, process::lock, tools,
    wait::eventually,
};

const READINESS_PORT: u16 = 19003;
const STATS_PORT: u16 = 19001;
const ADMIN_SOCKET: &str = "admin.sock";
const DEFAULT_FLAGS: [(&str, &str); 3] =
    [("--concurrency", "2"), ("--log-level", "warn"), ("--drain-time-s", "60")];

/// It dereferences to its [`Process`], whose `name` is also the pod's in its node ID.
#[derive(Clone)]
pub struct Envoy(Arc<Parts>);

struct Parts {
    process: Arc<Process>,
    host: Host,
    directory: PathBuf,
}

impl Deref for Envoy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0.process
    }
}

impl Envoy {
    pub fn host(&self) -> &Host {
        &self.0.host
    }

    /// For its bootstrap, its credentials and its admin socket.
    pub fn directory(&self) -> &Path {
        &self.0.directory
    }

    pub fn admin_socket(&self) -> PathBuf {
        self.directory().join(ADMIN_SOCKET)
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        (self.host().ip, port).into()
    }

    /// `GET /` to one of its ports.
    pub fn request(&self, port: u16) -> Request {
        Request::to(self.address(port))
    }

    /// A request for its metrics, with its own fleet's certificate.
    pub fn scrape(&self) -> Request {
        let read = |name| fs::read_to_string(self.directory().join(name)).expect("it has credentials");
        let own = Certificate { pem: read("tls.crt"), key_pem: read("tls.key") };
        self.request(STATS_PORT).unverified_tls().client_certificate(&own).path("/stats/prometheus")
    }

    /// Starts the process, and waits only for its admin interface, which is put on [`Envoy::admin_socket`] if
    /// the bootstrap has none. `flags` are further arguments, and override the bed's.
    pub async fn start(&self, bootstrap: &Value, flags: &[&str]) {
        let (mut bootstrap, file) = (bootstrap.clone(), self.directory().join("bootstrap.json"));
        if bootstrap["admin"].is_null() {
            bootstrap["admin"] = json!({"address": {"pipe": {"path": self.admin_socket()}}});
        }
        fs::write(&file, format!("{bootstrap:#}")).expect("the directory is writable");
        let mut command = Command::new(tools::program("envoy"));
        command.arg("--config-path").arg(file).arg("--disable-hot-restart").args(flags);
        for (flag, value) in DEFAULT_FLAGS.into_iter().filter(|(flag, _)| !flags.contains(flag)) {
            command.args([flag, value]);
        }
        self.host().enter(|| self.0.process.spawn(&mut command));
        eventually(&format!("{}'s admin interface", self.name), async || {
            self.assert_alive();
            self.try_admin("GET", "/ready").await
        })
        .await;
    }

    /// Waits until the readiness listener that Berth delivers answers.
    pub async fn ready(&self) {
        eventually(&format!("{} to be ready", self.name), async || {
            self.assert_alive();
            self.request(READINESS_PORT).path("/ready").send().await?.ok()
        })
        .await;
    }

    pub async fn try_admin(&self, method: &str, path: &str) -> Result<Response> {
        Request::to_socket(self.admin_socket()).method(method).path(path).send().await
    }

    /// A page of the admin interface, such as `/listeners`.
    pub async fn admin(&self, path: &str) -> Response {
        let response = self.try_admin("GET", path).await.and_then(Response::ok);
        response.unwrap_or_else(|error| panic!("{path} of {}: {error:#}", self.name))
    }

    /// With endpoints.
    pub async fn config_dump(&self) -> Value {
        self.admin("/config_dump?include_eds").await.json()
    }

    /// Every counter and gauge.
    pub async fn stats(&self) -> BTreeMap<String, u64> {
        let page = self.admin("/stats").await.text();
        let parse = |line: &str| {
            line.rsplit_once(": ").and_then(|(name, value)| Some((name.into(), value.parse().ok()?)))
        };
        page.lines().filter_map(parse).collect()
    }

    /// One counter or gauge, which must exist.
    pub async fn stat(&self, name: &str) -> u64 {
        self.stats().await.remove(name).unwrap_or_else(|| panic!("{} has no statistic {name}", self.name))
    }

    /// The ports of its listeners that are not draining.
    pub async fn listening(&self) -> Vec<u16> {
        let listeners = self.admin("/listeners?format=json").await.json();
        let listeners = listeners["listener_statuses"].as_array().into_iter().flatten();
        let port = |listener: &Value| {
            listener["local_address"]["socket_address"]["port_value"].as_u64()?.try_into().ok()
        };
        listeners.filter_map(port).collect()
    }
}

impl Bed {
    /// An Envoy that is not started.
    pub fn add_envoy(&self) -> Envoy {
        let mut envoys = lock(&self.envoys);
        let name = format!("envoy-{}", envoys.len());
        let directory = self.directory().join(&name);
        fs::create_dir(&directory).expect("the directory is writable");
        let envoy =
            Envoy(Arc::new(Parts { process: self.add_process(&name), host: self.add_host(), directory }));
        envoys.push(envoy.clone());
        envoy
    }

    /// Runs `berth bootstrap` for an Envoy of `fleet`, with the address of every replica that has been added.
    pub async fn bootstrap(&self, envoy: &Envoy, fleet: &str) -> Value {
        self.bootstrap_among(envoy, fleet, &self.replicas()).await
    }

    /// The same with the addresses of these replicas alone.
    pub async fn bootstrap_among(&self, envoy: &Envoy, fleet: &str, replicas: &[Replica]) -> Value {
        self.bootstrap_with(envoy, fleet, replicas, &[]).await
    }

    /// The same with further arguments.
    pub async fn bootstrap_with(
        &self,
        envoy: &Envoy,
        fleet: &str,
        replicas: &[Replica],
        arguments: &[&str],
    ) -> Value {
        let mut command = tokio::process::Command::from(self.berth());
        command.args(["bootstrap", "--namespace", NAMESPACE, "--fleet", fleet, "--pod", &envoy.name]);
        command.arg("--dir").arg(envoy.directory()).args(arguments);
        for replica in replicas {
            command.arg("--xds").arg(replica.xds_address().to_string());
        }
        // It fails until a replica has made the CA.
        eventually(&format!("a bootstrap for {fleet}"), async || {
            let output = command.output().await?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(serde_json::from_slice(&output.stdout)?)
        })
        .await
    }

    /// Starts an Envoy of `fleet`, such as `berth:0` or `team-a/web`, and waits until it is ready.
    pub async fn start_envoy(&self, fleet: &str) -> Envoy {
        let envoy = self.add_envoy();
        envoy.start(&self.bootstrap(&envoy, fleet).await, &[]).await;
        envoy.ready().await;
        envoy
    }

    /// The replica to which an Envoy has its stream open, by the Envoy's own account.
    pub async fn try_server_of(&self, envoy: &Envoy) -> Result<Replica> {
        let hosts = envoy.try_admin("GET", "/clusters").await?.text();
        let in_use =
            |replica: &Replica| hosts.contains(&format!("::{}::rq_active::1\n", replica.xds_address()));
        let replica = self.replicas().into_iter().find(in_use).context("it has no stream")?;
        // A stream that is about to be turned away is open too, but has had no answer.
        let state = envoy.try_admin("GET", "/stats?filter=^control_plane.connected_state$").await?.text();
        ensure!(state.trim().ends_with(": 1"), "its stream to {replica:?} is not established: {state}");
        ensure!(replica.is_active(), "its stream is to {replica:?}, which is not running");
        Ok(replica)
    }

    /// Waits until an Envoy has a stream to a replica that is running.
    pub async fn server_of(&self, envoy: &Envoy) -> Replica {
        eventually(&format!("a replica to serve {}", envoy.name), async || self.try_server_of(envoy).await)
            .await
    }
}
