//! Closes the broader rules that would get the requests of placeholders for which a listener has no room.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Bound,
    sync::Arc,
};

use crate::translate::{
    model::{
        Route, Rules,
        http::{Entry, Path},
    },
    resolve::{listener::Listener, widening::literal_prefix},
};

/// By namespace, and then by each hostname that covers one of theirs, how the paths of some placeholders start.
#[derive(Default)]
struct Paths(HashMap<String, HashMap<String, BTreeSet<Box<str>>>>);

impl Paths {
    fn add(&mut self, placeholder: &Route) {
        let by_hostname = self.0.entry(placeholder.namespace().to_owned()).or_default();
        for key in placeholder.hostnames.iter().flat_map(|hostname| hostname.lineage()) {
            let starts = placeholder.entries().iter().filter_map(|entry| entry.rule.placeholder.clone());
            by_hostname.entry(key.to_owned()).or_default().extend(starts);
        }
    }

    fn within(&self, route: &Route) -> Vec<&BTreeSet<Box<str>>> {
        let by_hostname = self.0.get(route.namespace());
        route.hostnames.iter().filter_map(|hostname| by_hostname?.get(hostname.key())).collect()
    }
}

/// The guarded routes of one listener that have no placeholder.
#[derive(Default)]
pub(super) struct Unserved {
    all: Paths,
    /// Those with a guard that the listener's other routes do not inherit.
    own: Paths,
}

impl Unserved {
    pub(super) fn add(&mut self, placeholder: &Route, own: Option<&Route>) {
        self.all.add(placeholder);
        own.into_iter().for_each(|own| self.own.add(own));
    }

    /// Returns the names of the routes that it has changed.
    pub(super) fn close(&self, listener: &mut Listener) -> Vec<String> {
        let (inherited, mut changed) = (&listener.policies.security, Vec::new());
        for route in &mut listener.routes {
            let (all, own) = (self.all.within(route), self.own.within(route));
            let rules = match &route.rules {
                Rules::Http(entries) => {
                    let is_broader = |entry: &Entry| {
                        let paths = if entry.rule.policies.security == *inherited { &own } else { &all };
                        entry.rule.placeholder.is_none() && paths.iter().any(|paths| covers(entry, paths))
                    };
                    let each = |entry: &Entry| if is_broader(entry) { entry.closed() } else { entry.clone() };
                    entries.iter().any(is_broader).then(|| Rules::Http(entries.iter().map(each).collect()))
                }
                Rules::Stream(shares) => {
                    let paths = if route.policies.security == *inherited { &own } else { &all };
                    (!paths.is_empty() && !shares.is_empty()).then(|| Rules::Stream(Vec::new()))
                }
            };
            if let Some(rules) = rules {
                changed.push(route.name.clone());
                *route = Arc::new(Route { rules, ..(**route).clone() });
            }
        }
        changed
    }
}

fn covers(entry: &Entry, paths: &BTreeSet<Box<str>>) -> bool {
    let start = match &entry.matcher.path {
        Path::Exact(path) => return paths.contains(path.as_str()),
        Path::Prefix(prefix) => prefix.clone(),
        Path::Regex(regex) => literal_prefix(&regex.pattern),
    };
    let mut later = paths.range::<str, _>((Bound::Included(start.as_str()), Bound::Unbounded));
    later.next().is_some_and(|path| path.starts_with(&start))
}
