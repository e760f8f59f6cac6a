//! What each Envoy accepted and rejected, on its way from the replica that serves it to the leader.

mod message;
mod tally;

pub use message::{Acceptance, Arrival, Rejection, Report};
pub use tally::{Affected, Readiness, Standing, Tally};
