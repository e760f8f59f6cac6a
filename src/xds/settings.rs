//! The flags of the xDS server.

use std::time::Duration;

use clap::{Args, FromArgMatches};
use humantime::parse_duration;

#[derive(Debug, Clone, Args)]
#[group(id = "xds")]
#[command(next_help_heading = "xDS")]
pub struct Settings {
    /// How long an Envoy keeps a cluster after its last route, for requests that are under way
    #[arg(long, env = "BERTH_CLUSTER_GRACE", default_value = "60s", value_parser = parse_duration)]
    pub cluster_grace: Duration,

    /// How long a Gateway's routes wait for its own new clusters before they are sent regardless
    #[arg(long, env = "BERTH_WARMING_TIMEOUT", default_value = "15s", value_parser = parse_duration)]
    pub warming_timeout: Duration,

    /// How long a fleet stays built after its last stream to this replica has ended
    #[arg(long, env = "BERTH_FLEET_LINGER", default_value = "30s", value_parser = parse_duration)]
    pub fleet_linger: Duration,

    /// How many Envoys may be in their initial sync at once; one fleet gets a quarter of these
    #[arg(long, env = "BERTH_INITIAL_SYNCS", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    pub initial_syncs: u16,

    /// How many Envoys of one dedicated fleet a replica serves
    #[arg(long, env = "BERTH_MAX_DEDICATED_STREAMS", default_value_t = 512)]
    pub max_dedicated_streams: usize,
}

/// What `berth serve` has when it is given no flag.
impl Default for Settings {
    fn default() -> Self {
        let command = Self::augment_args(clap::Command::new("berth")).mut_args(|arg| arg.env(None));
        Self::from_arg_matches(&command.get_matches_from(["berth"])).expect("every flag has a valid default")
    }
}
