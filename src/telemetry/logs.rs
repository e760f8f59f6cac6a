//! Writes structured logs to standard error.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

/// kube logs every failed call, which Berth reports itself, and bodies that it cannot decode, which may be
/// a Secret's. These directives come last, so no setting turns that on.
const SILENCED: &str = "kube_client=off,kube_runtime=off,kube_leader_election=off";

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Json,
    Text,
}

#[derive(Debug, Clone, clap::Args)]
#[group(id = "logs")]
pub(crate) struct Settings {
    /// A level (error, warn, info, debug or trace), or levels by module, such as `info,berth::xds=debug`
    #[arg(long, env = "BERTH_LOG_LEVEL", default_value = "info", value_parser = checked)]
    log_level: String,
    /// How each line is written
    #[arg(long, env = "BERTH_LOG_FORMAT", default_value = "json")]
    log_format: Format,
}

fn checked(text: &str) -> Result<String, String> {
    // A bare word that is no level would be taken for a module, and would silence everything else.
    for directive in text.split(',').filter(|directive| !directive.contains('=')) {
        directive
            .parse::<tracing::level_filters::LevelFilter>()
            .map_err(|_| format!("{directive:?} is not a level"))?;
    }
    EnvFilter::try_new(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
}

pub(crate) fn init(settings: &Settings) {
    let filter = EnvFilter::new(format!("opentelemetry=warn,{},{SILENCED}", settings.log_level));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    match settings.log_format {
        Format::Json => logs.json().flatten_event(true).init(),
        Format::Text => logs.with_ansi(stderr().is_terminal()).init(),
    }
}
