//! Carries reports of what each Envoy accepted and rejected from the replica that serves it to the leader.

mod arrival;
mod holdings;
mod inbox;
mod link;
mod store;
mod tally;
mod wire;

pub(crate) use arrival::Arrival;
pub(crate) use inbox::Inbox;
pub(crate) use link::Link;
pub use store::Envoy;
pub(crate) use store::ReportStore;
pub(crate) use tally::{AckSummary, Affected, Readiness, Tally};
pub(crate) use wire::METHOD;
