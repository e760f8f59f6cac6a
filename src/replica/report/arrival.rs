//! Reports as the leader receives them.

use std::sync::Arc;

use crate::xds::report::Report;

/// What the leader hears from a member, itself included.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Arrival {
    /// All that the member knows, which replaces what it said before.
    Snapshot {
        member: Arc<str>,
        reports: Vec<Report>,
    },
    Changes {
        member: Arc<str>,
        reports: Vec<Report>,
    },
    /// The member's stream ended, so what it said is no longer known to hold.
    Lost {
        member: Arc<str>,
    },
}
