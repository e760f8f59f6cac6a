//! Decides which replica serves which Envoy, and so which Envoys this one serves, turns away and hands back.
//! It is pure: time is an argument.
//!
//! Ownership is a preference. Any current replica can serve any fleet, with the same bytes.

mod admission;
mod refusals;
mod ring;

use std::time::Duration;

pub(crate) use admission::{Admission, Denial, StreamId, SyncState, Verdict};
pub use ring::Ring;

#[derive(Debug, Clone, Copy, clap::Args)]
#[group(id = "shard")]
#[command(next_help_heading = "Shards")]
pub struct Settings {
    /// How long a replica remembers turning an Envoy away. It must outlast the Envoy's lap of all replicas
    #[arg(long, env = "BERTH_REFUSAL_MEMORY", default_value = "10s", value_parser = crate::replica::pki::parse_period)]
    pub refusal_memory: Duration,
    /// How long an Envoy is given to find an owner that is up, before another replica takes it in. Keep it
    /// within Envoy's connect timeout
    #[arg(long, env = "BERTH_OWNER_GRACE", default_value = "500ms", value_parser = humantime::parse_duration)]
    pub owner_grace: Duration,
    /// How many streams a replica hands back to their owners in a second
    #[arg(long, env = "BERTH_HAND_BACK_RATE", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    pub hand_back_rate: u32,
    /// How many connections, and how many streams, one fleet may have at one replica
    #[arg(long, env = "BERTH_MAX_ENVOYS_PER_FLEET", default_value_t = 5000)]
    pub max_envoys_per_fleet: usize,
}
