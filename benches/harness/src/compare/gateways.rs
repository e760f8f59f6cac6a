//! Measures many Gateways, all on port 80 and each with a route: what their proxies use, and how soon one
//! more serves.

use std::time::Instant;

use anyhow::Result;
use tokio::time::sleep;

use super::{
    figures::{Figure, Outcome},
    manifests,
    meter::Meter,
    options::Options,
    probe::Probe,
    site::Site,
};
use crate::{
    progress::{count, say},
    samples::Samples,
};

pub(super) async fn measure(site: &mut Site, options: &Options, outcome: &mut Outcome) -> Result<()> {
    let names: Vec<_> =
        (0..options.gateways + options.more_gateways).map(|index| format!("gateway-{index}")).collect();
    let (many, more) = names.split_at(options.gateways);
    say(format_args!("{}: creating {} Gateways", outcome.name, many.len()));
    // Routes and backends come first, so that a new Gateway is one write.
    site.create_all(names.iter().map(|name| site.backend_and_route(name, name)).collect()).await?;
    let start = Instant::now();
    site.create_all(many.iter().map(|name| vec![manifests::gateway(name, &outcome.class)]).collect()).await?;
    for (index, name) in many.iter().enumerate() {
        count("serving", index, many.len());
        Probe { gateway: site.socket(name).await?, route: name, echo: 0 }.served(options.patience).await?;
    }
    outcome.set(Figure::GatewaysTime, start.elapsed().as_secs_f64());

    sleep(options.settle * 10).await;
    let proxies = Meter::of_proxies(site, many).await?;
    outcome.set(Figure::GatewaysPods, proxies.pods() as f64);
    outcome.set(Figure::GatewaysPrivate, proxies.private_mib()?);

    say(format_args!("{}: {} more, one at a time", outcome.name, more.len()));
    let (mut addressed, mut times) = (Samples::default(), Samples::default());
    for name in more {
        sleep(options.settle * 2).await;
        site.create(manifests::gateway(name, &outcome.class)).await?;
        let start = Instant::now();
        let probe = Probe { gateway: site.socket(name).await?, route: name, echo: 0 };
        addressed.push(start.elapsed());
        times.push(probe.time(start, options.patience).await?.took);
    }
    outcome.set_times(Figure::GatewayTime, Figure::GatewayWorst, &times);
    outcome.set(Figure::GatewayAddress, addressed.median());
    // So that the next turn waits for these proxies too.
    Meter::of_proxies(site, more).await.map(drop)
}
