//! The command line. Each subcommand has a file.

mod access;
mod bootstrap;
mod crds;
mod drain;
mod serve;
mod uninstall;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Kubernetes Gateway API control plane that puts many tenants' Gateways on shared Envoy fleets
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    Bootstrap(bootstrap::Args),
    Crds(crds::Args),
    Drain(drain::Args),
    Uninstall(uninstall::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args).await,
            Self::Bootstrap(args) => bootstrap::run(args).await,
            Self::Crds(args) => crds::run(args).await,
            Self::Drain(args) => drain::run(args).await,
            Self::Uninstall(args) => uninstall::run(args).await,
        }
    }
}

/// The command runs on this thread and its tasks on others, so translation never holds up a Lease.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Runtime::new().map_err(anyhow::Error::from);
    match runtime.and_then(|runtime| runtime.block_on(command.run())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_of_serve_has_help_and_a_variable() {
        Cli::command().debug_assert();
        for flag in Cli::command().find_subcommand("serve").unwrap().get_arguments() {
            let variable = flag.get_env().and_then(|name| name.to_str()).unwrap_or_default();
            assert!(flag.get_help().is_some() && variable.starts_with("BERTH_"), "{flag}");
        }
    }
}
