//! The hostnames that a listener of a shared address may answer, among those that its own hostname covers.

use std::collections::{BTreeMap, BTreeSet};

use super::Hostname;

/// By default it may answer them all.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Owned {
    /// Behind an edge, it answers only these and the names that they cover.
    pub only: Option<BTreeSet<Hostname>>,
    /// Other namespaces' names and wildcards.
    pub closed: BTreeSet<Hostname>,
    /// By a route's wildcard that is not owned, the names among `only` that get its routes and have none of their own.
    pub aliases: BTreeMap<Hostname, Vec<Hostname>>,
}

impl Owned {
    pub fn has(&self, hostname: &Hostname) -> bool {
        let decide = |key: &str| match self.closed.contains(key) {
            true => Some(false),
            false => self.only.as_ref()?.contains(key).then_some(true),
        };
        hostname.lineage().find_map(decide).unwrap_or(self.only.is_none())
    }
}
