//! `berth rate-limit-proxy` runs in the pod of the rate limit service, as its only way in.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use tokio::net::TcpListener;
use tonic::transport::Endpoint;

use crate::{
    base::retry_log::RetryLog,
    rate_limit::{self, Proxy},
    telemetry::logs,
};

/// Let fleets use Envoy's rate limit service, and keep their tenants' counters apart
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Where to listen for Envoys
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:18001")]
    address: SocketAddr,
    /// Where the rate limit service answers gRPC. Nothing else may be able to reach it
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8081")]
    service: SocketAddr,
    /// Where the Secret berth-rate-limit is mounted
    #[arg(long, value_name = "DIR")]
    credentials: PathBuf,
    /// The counters of Distinct rules that a namespace may have at once, and likewise of other rules. Further ones
    /// are counted together
    #[arg(long, value_name = "COUNT", default_value_t = 25_000)]
    counters_per_namespace: usize,
    #[command(flatten, next_help_heading = "Logs")]
    logs: logs::Settings,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    logs::init(&args.logs);
    // The open port makes the pod Ready, so it waits for the service.
    let endpoint = Endpoint::from_shared(format!("http://{}", args.service))?;
    let mut trouble = RetryLog::new(format!("reach the rate limit service at {}", args.service));
    let service = loop {
        match endpoint.connect().await {
            Ok(service) => break service,
            Err(error) => trouble.failed(error),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    trouble.succeeded();
    let shutdown = super::signals::on_stop().context("cannot listen for signals")?;
    let socket = TcpListener::bind(args.address).await;
    let socket = socket.with_context(|| format!("cannot listen on --address {}", args.address))?;
    rate_limit::serve(socket, &args.credentials, Proxy::new(service, args.counters_per_namespace), shutdown)
        .await
}
