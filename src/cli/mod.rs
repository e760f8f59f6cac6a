//! The command line in, one subcommand run to its end out.

mod bootstrap;
mod crds;
mod drain;
mod uninstall;

use clap::Parser;

#[derive(Debug, Parser)]
#[command(version, about)]
enum Command {
    Bootstrap(bootstrap::Args),
    Crds(crds::Args),
    Drain(drain::Args),
    Uninstall(uninstall::Args),
}

pub async fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Bootstrap(args) => bootstrap::run(args).await,
        Command::Crds(args) => crds::run(args).await,
        Command::Drain(args) => drain::run(args).await,
        Command::Uninstall(args) => uninstall::run(args).await,
    }
}
