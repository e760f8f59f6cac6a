//! `berth drain` is Envoy's `preStop` hook. It talks to Envoy's admin socket, and exits once Envoy may be
//! stopped.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Method, Request};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio::{
    net::UnixStream,
    time::{Instant, sleep, sleep_until, timeout_at},
};

const POLL: Duration = Duration::from_millis(250);

/// Those of an edge's listeners, and of Gateways', which have a `/` in their stats' names. Probes and scrapes are not
/// waited for.
const OPEN_CONNECTIONS: &str =
    "/stats?usedonly&filter=%5Elistener%5C.(berth_edge_%7C.*/).*%5C.downstream_cx_active$";

/// Drain the Envoy in this pod, and exit when it may be stopped
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Copy this program to PATH and exit, for a container whose image lacks it
    #[arg(long, value_name = "PATH", conflicts_with = "admin_socket")]
    install: Option<PathBuf>,
    /// Envoy's admin socket
    #[arg(long, value_name = "PATH", required_unless_present = "install")]
    admin_socket: Option<PathBuf>,
    /// How long to leave Envoy as it is, before it fails its readiness probe
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    fail_after: Duration,
    /// How long to wait in any case, while load balancers stop sending connections
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    at_least: Duration,
    /// How long to wait for open connections to close
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    at_most: Duration,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let Some(socket) = args.admin_socket else {
        return install(&args.install.context("--install or --admin-socket is required")?);
    };
    let after = |wait| Instant::now().checked_add(wait).context("the duration is too long");
    let (earliest, latest) = (after(args.at_least.min(args.at_most))?, after(args.at_most)?);
    let drained = async {
        sleep(args.fail_after).await;
        // Envoy then fails its readiness probe and closes each connection after its next response, but
        // still accepts those that are on their way. Should this fail, waiting still saves the latter.
        let failed = call(&socket, Method::POST, "/healthcheck/fail").await;
        sleep_until(earliest).await;
        failed?;
        while has_connections(&call(&socket, Method::GET, OPEN_CONNECTIONS).await?) {
            sleep(POLL).await;
        }
        anyhow::Ok(())
    };
    timeout_at(latest, drained).await.unwrap_or(Ok(()))
}

fn install(path: &Path) -> anyhow::Result<()> {
    // A pod's init containers run again when its sandbox is recreated, perhaps under a running hook.
    let partial = path.with_extension("partial");
    let copied = std::env::current_exe().and_then(|program| fs::copy(program, &partial));
    copied
        .and_then(|_| fs::rename(&partial, path))
        .with_context(|| format!("cannot copy berth to {}", path.display()))
}

fn has_connections(stats: &str) -> bool {
    stats.lines().filter_map(|line| line.rsplit_once(": ")).any(|(_, count)| count != "0")
}

async fn call(socket: &Path, method: Method, path: &str) -> anyhow::Result<String> {
    let stream = UnixStream::connect(socket)
        .await
        .with_context(|| format!("cannot reach Envoy at {}", socket.display()))?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request =
        Request::builder().method(method).uri(path).header("host", "admin").body(Empty::<Bytes>::new())?;
    let response = sender.send_request(request).await?;
    ensure!(response.status().is_success(), "Envoy answered {path} with {}", response.status());
    Ok(String::from_utf8_lossy(&response.into_body().collect().await?.to_bytes()).into_owned())
}
