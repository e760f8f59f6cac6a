//! Envoy's own share of a propagation time: one real Envoy, fed by a server that has nothing left to compute.

mod bootstrap;
mod hostnames;
mod measure;
mod probe;
mod report;
mod resources;
mod server;
mod stage;
mod way;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use berth_testbed::Bed;

use self::{report::Report, stage::Stage, way::Way};
use crate::{count::count, progress};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The sizes of the Gateway. Each route has its own hostname, cluster and endpoint.
    #[arg(long, value_delimiter = ',', default_value = "2,100,1000,5000", value_parser = count(1..))]
    routes: Vec<usize>,
    /// How many changes of each kind make a median.
    #[arg(long, default_value_t = 20, value_parser = count(1..))]
    changes: usize,
    /// Write floor.json and floor.svg here.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    if let Some(out) = &args.out {
        fs::create_dir_all(out).with_context(|| format!("creating {}", out.display()))?;
    }
    Bed::options().without_api_server().run_main("Measuring Envoy alone.", async |bed| {
        sweep(bed, &args).await.unwrap_or_else(|error| panic!("{error:#}"));
    });
    Ok(())
}

async fn sweep(bed: &Bed, args: &Args) -> Result<()> {
    let stage = Stage::new(bed).await;
    let mut report = Report { changes: args.changes, runs: Vec::new(), hostnames: Vec::new() };
    for way in Way::ALL {
        for &routes in &args.routes {
            let what = format!("{}, {routes} routes", way.label());
            progress::say(&what);
            report.runs.push(measure::run(&stage, way, routes, args.changes).await.context(what)?);
        }
        report.hostnames.push(hostnames::check(&stage, way).await.context(way.label())?);
    }
    print!("{report}");
    args.out.as_deref().map_or(Ok(()), |out| report.write(out))
}
