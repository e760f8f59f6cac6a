//! Gateways' listener ports in; container ports that never move, and the writes that secure them, out.
//!
//! Every replica keeps a [`Ledger`] of who names which port, fed by its watches alone. The leader asks
//! [`plan`] for a Gateway's next [`Step`], and [`perform`] carries it out. A paused leader defeats any
//! lease, so safety rests on the order of those steps and on resource versions, never on leadership.
//!
//! All but `cache` is pure.

pub mod cache;
mod choose;
mod holding;
mod ledger;
mod plan;
mod quarantine;
mod record;
mod step;
mod tally;
#[cfg(test)]
mod tests;

pub use choose::{MAX_PORTS, PlacementError, Policy};
pub use holding::{ObservedGateway, ObservedService, Recorded};
pub use ledger::{Ledger, Memo, Placement, Touched};
pub use plan::{Claimant, Plan, Request, Wants, plan};
pub use quarantine::Released;
pub use record::{Claim, ClaimState, Record, RecordError, Slot};
pub use step::{Check, Exposure, LiveService, Outcome, Step, Store, Targets, perform};
