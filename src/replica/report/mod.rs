//! What each Envoy accepted and rejected, on its way from the replica that serves it to the leader.

mod arrival;
mod holdings;
mod inbox;
mod ledger;
mod link;
mod tally;
mod wire;

pub use arrival::Arrival;
pub(crate) use inbox::Inbox;
pub use ledger::{Envoy, Ledger};
pub(crate) use link::Link;
pub use tally::{Affected, Readiness, Standing, Tally};
pub(crate) use wire::METHOD;
