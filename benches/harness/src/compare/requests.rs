//! The proxy's CPU for a plain request, under keep-alive load.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use berth_testbed::Usage;
use futures::future::try_join_all;

use super::{
    figures::{Figure, Outcome},
    manifests::hostname,
    meter::Meter,
    options::Options,
    probe::Connection,
};
use crate::{progress::say, samples::Samples};

const CONNECTIONS: usize = 16;
const ROUNDS: usize = 9;
/// The echo server answers this with two bytes, and logs nothing.
const PATH: &str = "/health";

pub(super) async fn measure(
    options: &Options,
    gateway: SocketAddr,
    route: &str,
    proxy: &Meter,
    outcome: &mut Outcome,
) -> Result<()> {
    say(format_args!("{}: {ROUNDS} rounds of {} requests", outcome.name, options.requests));
    let (host, each) = (hostname(route), options.requests.div_ceil(CONNECTIONS));
    let round = async || {
        let load = try_join_all((0..CONNECTIONS).map(|_| send(gateway, &host, each)));
        tokio::time::timeout(options.patience, load).await.context("a round of requests did not end")?
    };
    let cpu = || anyhow::Ok([proxy.cpu()?, Usage::of(std::process::id())?.cpu]);
    // To warm the proxy up.
    round().await?;
    let mut costs: [Samples; 2] = Default::default();
    for _ in 0..ROUNDS {
        let before = cpu()?;
        round().await?;
        for ((cost, after), before) in costs.iter_mut().zip(cpu()?).zip(before) {
            cost.push((after - before).div_f64((each * CONNECTIONS) as f64));
        }
    }
    let [proxy, client] = costs;
    outcome.set(Figure::RequestCpu, proxy.median() * 1e3);
    outcome.set(Figure::RequestCpuLeast, proxy.percentile(0.0) * 1e3);
    outcome.set(Figure::RequestClientCpu, client.median() * 1e3);
    outcome.samples.insert(Figure::RequestCpu, proxy.milliseconds().iter().map(|ms| ms * 1e3).collect());
    Ok(())
}

async fn send(gateway: SocketAddr, host: &str, requests: usize) -> Result<()> {
    let mut connection = Connection::open(gateway).await?;
    for _ in 0..requests {
        let (status, _) = connection.get(host, PATH).await?;
        ensure!(status == 200, "a plain request was answered with {status}");
    }
    Ok(())
}
