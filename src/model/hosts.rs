//! The listeners of one port in; for each hostname, the routes that serve it in order of precedence, out.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Hostname, Listener, Route};

/// Past this many HTTPS listeners on a port, each answers 421 for every name but its own. Listing the
/// others' names, to answer 404 for the rest, would grow with the square of their number.
pub const LISTED_LISTENERS: usize = 64;

/// The hostnames of a port's listeners. A name belongs to the most specific one that covers it.
pub struct Owners<'a>(HashSet<&'a str>);

impl<'a> Owners<'a> {
    pub fn new(listeners: &'a [Listener]) -> Self {
        Self(listeners.iter().map(|listener| listener.hostname.key()).collect())
    }

    fn owns(&self, listener: &Listener, hostname: &Hostname) -> bool {
        hostname.lineage().find(|key| self.0.contains(key)) == Some(listener.hostname.key())
    }

    /// The hostnames that need a table of their own on the listener, sorted. Its own is always one.
    pub fn hostnames<'l>(&self, listener: &'l Listener) -> Vec<&'l Hostname> {
        let written = listener.routes.iter().flat_map(|route| &route.hostnames);
        let mut hostnames: Vec<_> = written
            .filter_map(|hostname| listener.hostname.intersect(hostname))
            .filter(|hostname| self.0.len() == 1 || self.owns(listener, hostname))
            .chain([&listener.hostname])
            .collect();
        hostnames.sort_unstable();
        hostnames.dedup();
        hostnames
    }
}

/// A listener's matches, by the hostnames that their routes have.
pub struct Matches<'a>(HashMap<&'a str, Vec<Position>>);

/// An entry of one of the listener's routes.
#[derive(Debug, Clone, Copy)]
pub struct Position {
    pub route: usize,
    pub entry: usize,
}

impl<'a> Matches<'a> {
    pub fn new(listener: &'a Listener) -> Self {
        let mut by_hostname: HashMap<&str, Vec<Position>> = HashMap::with_capacity(listener.routes.len());
        for (at, route) in listener.routes.iter().enumerate() {
            for hostname in &route.hostnames {
                let positions = (0..route.entries().len()).map(|entry| Position { route: at, entry });
                by_hostname.entry(hostname.key()).or_default().extend(positions);
            }
        }
        // The sort is stable, so a tie goes to the older route and then to the earlier rule.
        for positions in by_hostname.values_mut() {
            positions.sort_by_key(|at| Reverse(listener.routes[at.route].entries()[at.entry].rank));
        }
        Self(by_hostname)
    }

    /// The hostname's own matches, then those of ever broader wildcards, then those with no hostname.
    pub fn of(&self, hostname: &Hostname) -> impl Iterator<Item = Position> {
        hostname.lineage().filter_map(|key| self.0.get(key)).flatten().copied()
    }
}

/// For each hostname of a TLS listener, the oldest of the routes that name it most specifically.
pub fn stream_routes<'a>(
    owners: &Owners,
    listener: &'a Listener,
) -> Vec<(&'a Hostname, Option<&'a Arc<Route>>)> {
    let mut oldest = HashMap::new();
    for route in &listener.routes {
        for hostname in &route.hostnames {
            oldest.entry(hostname.key()).or_insert(route);
        }
    }
    let route = |hostname: &Hostname| hostname.lineage().find_map(|key| oldest.get(key).copied());
    owners.hostnames(listener).into_iter().map(|hostname| (hostname, route(hostname))).collect()
}
