//! Says whether a replica's watches are current.

/// How far a replica's view of the cluster can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Its watches have not yet listed everything.
    Unsynced,
    Fresh,
    /// A watch is failing or overdue.
    Stale,
}
