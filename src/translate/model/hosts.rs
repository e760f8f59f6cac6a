//! Lists, for each hostname of one port's listeners, the routes that serve it in order of precedence.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use super::{
    Hostname, Listener, Route,
    http::{Entry, Path, PathRank, Rank},
    respellings::literal_start,
};

/// Past this many HTTPS listeners on a port, each answers 421 for every name but its own. Listing the
/// others' names, to answer 404 for the rest, would grow with the square of their number.
pub(crate) const LISTED_LISTENERS: usize = 64;

/// The hostnames of a port's listeners. A name belongs to the most specific one that covers it.
pub struct Owners<'a>(HashSet<&'a str>);

impl<'a> Owners<'a> {
    pub fn new(listeners: &'a [Listener]) -> Self {
        Self(listeners.iter().map(|listener| listener.hostname.key()).collect())
    }

    pub(crate) fn owns(&self, listener: &Listener, hostname: &Hostname) -> bool {
        hostname.lineage().find(|key| self.0.contains(key)) == Some(listener.hostname.key())
    }

    /// The hostnames that need a table of their own on the listener, sorted. Its own is always one.
    pub fn hostnames<'l>(&self, listener: &'l Listener) -> Vec<&'l Hostname> {
        let written = listener.routes.iter().flat_map(|route| &route.hostnames);
        let mut hostnames: Vec<_> = written
            .chain(listener.owned.iter().flat_map(|owned| &owned.closed))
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
///
/// A [placeholder](super::http::Rule::placeholder) may match more than its author wrote. So it comes after the matches
/// of other namespaces that it overlaps, but for prefixes shorter than the start of its own path, which its rule would
/// have outranked. The matches of its own namespace that it falls behind in this way, and overlaps, are closed.
pub struct Matches<'a>(HashMap<&'a str, Vec<Position>>);

/// An entry of one of the listener's routes.
#[derive(Debug, Clone, Copy)]
pub struct Position {
    pub route: usize,
    pub entry: usize,
    /// It is served as [`Entry::closed`].
    pub closed: bool,
}

impl<'a> Matches<'a> {
    pub fn new(listener: &'a Listener) -> Self {
        let mut by_hostname: HashMap<&str, Vec<Position>> = HashMap::with_capacity(listener.routes.len());
        for (at, route) in listener.routes.iter().enumerate() {
            for hostname in &route.hostnames {
                let positions =
                    (0..route.entries().len()).map(|entry| Position { route: at, entry, closed: false });
                by_hostname.entry(hostname.key()).or_default().extend(positions);
            }
        }
        // The sort is stable, so a tie goes to the older route and then to the earlier rule.
        for positions in by_hostname.values_mut() {
            if listener.keeps_order {
                positions.sort_by_key(|at| {
                    (at.route, listener.routes[at.route].entries()[at.entry].rule.position)
                });
                continue;
            }
            positions.sort_by_key(|at| Reverse(listener.routes[at.route].entries()[at.entry].rank));
            yield_to_neighbours(listener, positions);
        }
        Self(by_hostname)
    }

    /// The hostname's own matches, then those of ever broader wildcards, then those with no hostname.
    pub fn of(&self, hostname: &Hostname) -> impl Iterator<Item = Position> {
        hostname.lineage().filter_map(|key| self.0.get(key)).flatten().copied()
    }
}

/// A placeholder and a match are taken to overlap once this many comparisons have not ruled it out.
const MOST_COMPARED: usize = 64;

/// `positions` are sorted by rank. Moves each placeholder behind the last match that it must yield to.
fn yield_to_neighbours(listener: &Listener, positions: &mut Vec<Position>) {
    let entry = |at: &Position| &listener.routes[at.route].entries()[at.entry];
    if positions.iter().all(|at| entry(at).rule.placeholder.is_none()) {
        return;
    }
    let namespaces: Vec<_> = positions.iter().map(|at| listener.routes[at.route].namespace()).collect();
    let mut run_starts = vec![0; positions.len()];
    for at in 1..positions.len() {
        run_starts[at] = if namespaces[at] == namespaces[at - 1] { run_starts[at - 1] } else { at };
    }
    let behind = |own: usize| {
        let start = entry(&positions[own]).rule.placeholder.as_deref()?.trim_end_matches('/');
        let floor = Rank::Http { path: PathRank::Prefix(start.len()), method: false, headers: 0, query: 0 };
        let (mut end, mut compared) = (positions.partition_point(|at| entry(at).rank >= floor), 0);
        while end > own + 1 {
            if namespaces[end - 1] == namespaces[own] {
                end = run_starts[end - 1];
                continue;
            }
            (end, compared) = (end - 1, compared + 1);
            let other = entry(&positions[end]);
            let overlaps = match &other.matcher.path {
                _ if other.rule.placeholder.is_some() => false,
                Path::Exact(path) | Path::Prefix(path) => path.starts_with(start),
                Path::Regex(_) => true,
            };
            if overlaps || compared > MOST_COMPARED {
                return Some(end);
            }
        }
        None
    };
    let mut moved: HashMap<&str, Moved> = HashMap::new();
    let mut keyed = Vec::with_capacity(positions.len());
    for (at, position) in positions.iter().enumerate() {
        if let Some(other) = behind(at) {
            moved.entry(namespaces[at]).or_default().add(entry(position), other);
            keyed.push(((other, true), *position));
        } else {
            let closed = moved.get(namespaces[at]).is_some_and(|moved| moved.pass(entry(position), at));
            keyed.push(((at, false), Position { closed, ..*position }));
        }
    }
    keyed.sort_by_key(|(key, _)| *key);
    *positions = keyed.into_iter().map(|(_, position)| position).collect();
}

/// The placeholders of one namespace that yield, each with the position that it falls behind.
#[derive(Default)]
struct Moved<'a> {
    latest: VecDeque<(&'a Entry, usize)>,
    /// The last position that any of the others falls behind.
    others: usize,
}

impl<'a> Moved<'a> {
    fn add(&mut self, placeholder: &'a Entry, behind: usize) {
        self.latest.push_back((placeholder, behind));
        if self.latest.len() > MOST_COMPARED {
            self.others = self.others.max(self.latest.pop_front().map_or(0, |(_, behind)| behind));
        }
    }

    /// Whether the entry at this position would get requests of a placeholder that outranks it.
    fn pass(&self, entry: &Entry, at: usize) -> bool {
        let mut passing = self.latest.iter().filter(|(_, behind)| at < *behind).peekable();
        if entry.rule.placeholder.is_some() || at >= self.others && passing.peek().is_none() {
            return false;
        }
        let (path, is_regex) = match &entry.matcher.path {
            Path::Exact(path) | Path::Prefix(path) => (path.clone(), false),
            Path::Regex(regex) => (literal_start(&regex.pattern), true),
        };
        let overlaps = |placeholder: &Entry| {
            let start = placeholder.rule.placeholder.as_deref().unwrap_or_default();
            match &placeholder.matcher.path {
                _ if is_regex && start.starts_with(&path) => true,
                Path::Exact(own) => own.trim_end_matches('/') == path.trim_end_matches('/'),
                Path::Prefix(own) => {
                    path.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                }
                Path::Regex(_) => path.starts_with(start),
            }
        };
        at < self.others || passing.any(|(placeholder, _)| overlaps(placeholder))
    }
}

/// For each hostname of a TLS listener, the oldest of the routes that name it most specifically.
pub(crate) fn stream_routes<'a>(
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
    let owned = |hostname| route(hostname).filter(|_| listener.owns(hostname));
    owners.hostnames(listener).into_iter().map(|hostname| (hostname, owned(hostname))).collect()
}
