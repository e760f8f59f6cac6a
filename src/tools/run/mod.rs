//! Runs an Envoy on this machine that serves manifests and follows their edits.
//!
//! ```text
//!   files ─► assignments ─► server ─► Unix socket ─► process
//!            (ports)        (xds)                    (Envoy)
//! ```

mod assignments;
mod process;
mod server;
mod site;

pub(crate) use assignments::PortAssignments;
pub use process::Envoy;
pub(crate) use process::tether;
pub use server::Server;
pub use site::Site;

use crate::base::fleet::{FleetId, NodeId};

const LOCAL: &str = "local";

/// The one Envoy.
pub fn node() -> NodeId {
    NodeId { fleet: FleetId::Shared { class: LOCAL.into(), index: 0 }, pod: "envoy".into() }
}
