//! Benchmarks that need a cluster or the test bed. `./dev bench` builds and runs them.

mod compare;
mod count;
mod edge;
mod fairness;
mod floor;
mod plot;
mod progress;
mod samples;
mod scale;
mod table;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Measures Gateway API implementations.
#[derive(Parser)]
enum Command {
    /// Measure implementations side by side, knowing only Gateway API, on the current kubeconfig's cluster.
    Compare(compare::Options),
    /// Measure Berth alone in the test bed, with thousands of Gateways and simulated Envoys.
    Scale(scale::Args),
    /// Measure an edge among 50 Gateways and among 5,000, with real Envoys.
    Edge(edge::Args),
    /// Measure one tenant's propagation time while another makes 100 edits a second.
    Fairness(fairness::Args),
    /// Measure what a change costs Envoy alone, for three ways to deliver routes.
    Floor(floor::Args),
}

fn raise_descriptor_limit() -> rustix::io::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Compare(options) => compare::run(&options),
        Command::Scale(args) => scale::run(&args),
        Command::Edge(args) => edge::run(&args),
        Command::Floor(args) => floor::run(args),
        Command::Fairness(args) => {
            fairness::run(&args);
            Ok(())
        }
    }
}
