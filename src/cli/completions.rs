//! `berth completions` prints the completion script for a shell.

use clap_complete::Shell;

use super::output;

/// Print a shell's completion script
///
/// For instance, put `source <(berth completions bash)` in ~/.bashrc.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The shell to complete in
    shell: Shell,
}

pub(super) fn run(args: &Args, mut command: clap::Command) -> anyhow::Result<()> {
    // The generator panics if it cannot write, as when a pipe is closed.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "berth", &mut script);
    output::print(String::from_utf8(script)?)
}
