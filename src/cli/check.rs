//! `berth check` reports what is wrong with manifests, without a cluster.

use serde::Serialize;

use super::{
    Outcome,
    output::{self, Format},
};
use crate::tools::files::{Assume, Installation, Problem, Sources, Unreadable};

/// Find every problem in manifests, with its file and line, without a cluster
///
/// It reports what the API server would refuse and what Berth would put in a status. Objects written for Envoy
/// Gateway are read as they are, and each field and kind that Berth lacks is an error. It exits with 1 if there is
/// an error. A note says what was assumed.
#[derive(clap::Args)]
#[command(mut_arg("paths", several_paths))]
#[command(after_help = "Examples:
  berth check -f manifests/ -R
  helm template ./shop | berth check -f - -n team-a")]
pub(super) struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Which of the objects that the files name, but do not hold, are taken to exist
    #[arg(long, value_name = "WHICH", default_value = "likely")]
    assume: Assume,
    /// Print errors only, and no notes
    #[arg(long, short)]
    quiet: bool,
    /// Print the problems as data
    #[arg(long, short)]
    output: Option<Format>,
    #[command(flatten)]
    installation: Installation,
}

/// For a command that has no other use for bare arguments, so that `-f *.yaml` works.
pub(super) fn several_paths(paths: clap::Arg) -> clap::Arg {
    paths.num_args(1..).required(true)
}

#[derive(Default, Serialize)]
struct Findings {
    errors: usize,
    /// How many objects were checked, and how many are of kinds that Berth does not read.
    checked: usize,
    ignored: usize,
    problems: Vec<Problem>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Outcome> {
    let mut found = match args.sources.load(args.installation.settings(None), args.assume) {
        Ok(loaded) => {
            let (checked, ignored) = (loaded.manifests.len(), loaded.ignored);
            let mut problems = loaded.closed_by_envoy_gateway(args.installation.settings(None));
            problems.extend(loaded.problems);
            problems.sort();
            Findings { checked, ignored, problems, errors: 0 }
        }
        // Checking the rest would blame it for what the unreadable file holds.
        Err(Unreadable { problems, is_missing: false }) => Findings { problems, ..Findings::default() },
        Err(error) => return Err(error.into()),
    };
    found.problems.retain(|problem| problem.is_error() || !args.quiet);
    found.errors = found.problems.iter().filter(|problem| problem.is_error()).count();
    match args.output {
        Some(format) => output::print(format.render(&found)?)?,
        None => {
            output::print(found.problems.iter().map(|problem| format!("{problem}\n")).collect::<String>())?;
            let Findings { errors, checked, ignored, .. } = found;
            output::tell(format_args!(
                "errors: {errors}; objects checked: {checked}; of other kinds: {ignored}"
            ));
        }
    }
    Ok(if found.errors == 0 { Outcome::Fine } else { Outcome::Problems })
}
