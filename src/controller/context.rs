//! The controller's settings, and what all its parts share.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use super::provision;
use crate::{
    k8s::watch::Collections,
    replica::{lease::Roster, pki::Authority},
    translate,
};

#[derive(Debug, Clone, clap::Args)]
#[group(id = "engine")]
pub struct Settings {
    /// How long a released port is kept from other Gateways
    #[arg(long, env = "BERTH_QUARANTINE", default_value = "1h", value_parser = humantime::parse_duration)]
    pub quarantine: Duration,
    /// How long a Service whose Gateway is missing is kept, in case the Gateway is being restored
    #[arg(long, env = "BERTH_ORPHAN_GRACE", default_value = "1h", value_parser = humantime::parse_duration)]
    pub orphan_grace: Duration,
    /// How long a Gateway's old address still answers after a change of class has given it a new one
    #[arg(long, env = "BERTH_ADDRESS_GRACE", default_value = "1h", value_parser = humantime::parse_duration)]
    pub address_grace: Duration,
    /// How long Programmed stays as it is while Envoys reconnect or take a change
    #[arg(long, env = "BERTH_PROGRAMMED_GRACE", default_value = "10s", value_parser = humantime::parse_duration)]
    pub programmed_grace: Duration,
    /// The API server's flag of this name. By default a namespace gets a tenth of these NodePorts
    #[arg(long, env = "BERTH_SERVICE_NODE_PORT_RANGE", default_value = "30000-32767")]
    pub service_node_port_range: provision::quota::NodePortRange,
}

/// What does not change while the process runs.
pub struct Context {
    pub settings: Settings,
    pub translate: translate::Settings,
    pub fleets: provision::fleets::Settings,
    pub collections: Collections,
    pub identity: Arc<str>,
    pub authority: watch::Receiver<Option<Arc<Authority>>>,
    pub roster: watch::Receiver<Option<Roster>>,
}
