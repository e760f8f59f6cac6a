//! The command line in, one subcommand run to its end out.

mod crds;
mod drain;
mod uninstall;

use clap::Parser;

#[derive(Debug, Parser)]
#[command(version, about)]
enum Command {
    Crds(crds::Args),
    Drain(drain::Args),
    Uninstall(uninstall::Args),
}

pub async fn run() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Crds(args) => crds::run(args).await,
        Command::Drain(args) => drain::run(args).await,
        Command::Uninstall(args) => uninstall::run(args).await,
    }
}
