//! Encodes one listener's routes as the virtual hosts of a route configuration.
//!
//! Protobuf lets the encoded items of a repeated field be joined as they are. So a route is encoded only when it
//! changes, and a virtual host that no changed route concerns is copied from the last configuration.

use std::{ops::Range, sync::Arc};

use ahash::HashSet;
use envoy_types::pb::envoy::config::route::v3::VirtualHost;

use super::{
    canonical,
    memo::Memo,
    route::{self, Origin, refusals},
    scope::{Scope, stat_name},
    tenant,
};
use crate::{
    base::key::ListenerPort,
    translate::model::{
        Hostname, Listener, Route,
        hosts::{Matches, Owners},
        http::Entry,
    },
};

/// The numbers of the fields `RouteConfiguration.virtual_hosts`, and `VirtualHost.name`, `domains`, `routes` and
/// `metadata`.
pub(super) const VIRTUAL_HOSTS: u32 = 2;
const NAME: u32 = 1;
const DOMAINS: u32 = 2;
const ROUTES: u32 = 3;
const METADATA: u32 = 24;

/// Each changed hostname is compared with every other. Past this many, making all hosts again is quicker.
const MOST_STALE: usize = 16;

/// The encoded Envoy routes of each entry of a route, by the route's address, which the `Arc` keeps taken.
pub(super) type EncodedRoutes = Memo<(usize, Origin), (Arc<Route>, Entries)>;
type Entries = Arc<[Vec<u8>]>;

/// What a listener's hosts are made with.
pub(super) struct Context<'a> {
    pub scope: Scope<'a>,
    pub origin: Origin,
    pub owners: &'a Owners<'a>,
    pub memo: &'a mut EncodedRoutes,
}

impl Context<'_> {
    fn entries(&mut self, route: &Arc<Route>) -> &Entries {
        let (scope, origin) = (self.scope, self.origin);
        &self.memo.get((address(route), origin), || (route.clone(), encode(scope, origin, route))).1
    }
}

/// Holds only while the hostnames of the port's listeners, and what they own, stay the same.
#[derive(Debug, Default)]
pub(super) struct VirtualHosts {
    /// The addresses of the routes that the hosts were made of. The memo keeps them taken until the next build ends.
    routes: Vec<usize>,
    /// Sorted, each with where it is in the last configuration.
    hosts: Vec<(Hostname, Range<usize>)>,
}

impl VirtualHosts {
    /// Takes note of the listener's routes. Returns hostnames that cover every host that has to be made again.
    pub(super) fn stale(&mut self, listener: &Listener, context: &mut Context) -> Vec<Hostname> {
        for route in &listener.routes {
            context.entries(route);
        }
        let before = std::mem::replace(&mut self.routes, listener.routes.iter().map(address).collect());
        let same = |(old, new): &(&usize, &usize)| old == new;
        let head = before.iter().zip(&self.routes).take_while(same).count();
        let tail = before[head..].iter().rev().zip(self.routes[head..].iter().rev()).take_while(same).count();
        let middle =
            |all: &[usize]| -> HashSet<usize> { all[head..all.len() - tail].iter().copied().collect() };
        let (old, new) = (middle(&before), middle(&self.routes));
        let changed = old.symmetric_difference(&new).map(|address| {
            let (route, _) =
                context.memo.held(&(*address, context.origin)).expect("this build or the last used it");
            &route.hostnames
        });
        let stale: Vec<Hostname> = changed.flatten().take(MOST_STALE + 1).cloned().collect();
        if self.hosts.is_empty() || stale.len() > MOST_STALE { vec![Hostname::default()] } else { stale }
    }

    /// Appends the hosts to `table`. `last` is the configuration to which they were last appended.
    pub(crate) fn append(
        &mut self,
        listener: &Listener,
        stale: &[Hostname],
        context: &mut Context,
        last: &[u8],
        table: &mut Vec<u8>,
    ) {
        let is_stale = |hostname: &Hostname| stale.iter().any(|stale| stale.covers(hostname));
        let overlaps = |hostname: &Hostname| stale.iter().any(|stale| stale.intersect(hostname).is_some());
        let routes = listener.routes.iter().filter(|route| route.hostnames.iter().any(overlaps));
        let listener = listener.with_routes(routes.cloned().collect());
        let encoded: Vec<Entries> =
            listener.routes.iter().map(|route| context.entries(route).clone()).collect();
        let matches = Matches::new(&listener);
        let prefix = context.scope.virtual_host(ListenerPort::tcp(context.origin.port), "");

        let ambiguous_host = canonical::encode(&refusals::ambiguous_host());
        let before_guards = refusals::before_guards().map(|route| canonical::encode(&route));

        let metadata = tenant::metadata(context.scope, &listener.namespace).map(|it| canonical::encode(&it));

        let mut kept = std::mem::take(&mut self.hosts);
        kept.retain(|(hostname, _)| !is_stale(hostname));
        let mut fresh = context.owners.hostnames(&listener);
        fresh.retain(|hostname| is_stale(hostname));
        self.hosts.reserve_exact(kept.len() + fresh.len());
        let (mut kept, mut host) = (kept.into_iter().peekable(), Vec::new());
        for next in fresh.into_iter().map(Some).chain([None]) {
            while let Some((hostname, range)) =
                kept.next_if(|(hostname, _)| next.is_none_or(|next| hostname < next))
            {
                self.hosts.push((hostname, table.len()..table.len() + range.len()));
                table.extend_from_slice(&last[range]);
            }
            let Some(hostname) = next else { break };
            let (domain, start) = (hostname.to_string(), table.len());
            host.clear();
            canonical::append(&mut host, NAME, [&*prefix, &stat_name(&domain)].concat().as_bytes());
            if listener.owns(hostname) {
                canonical::append(&mut host, DOMAINS, domain.as_bytes());
            } else {
                canonical::append(table, VIRTUAL_HOSTS, &misdirected(&prefix, vec![domain]));
                let aliases = listener.owned.iter().filter_map(|owned| owned.aliases.get(hostname)).flatten();
                let mut aliases = aliases.filter(|alias| context.owners.owns(&listener, alias)).peekable();
                if aliases.peek().is_none() {
                    self.hosts.push((hostname.clone(), start..table.len()));
                    continue;
                }
                aliases.for_each(|alias| canonical::append(&mut host, DOMAINS, alias.to_string().as_bytes()));
            }
            if !hostname.is_precise() && matches.of(hostname).next().is_some() {
                canonical::append(&mut host, ROUTES, &ambiguous_host);
            }
            if matches.of(hostname).any(|at| listener.routes[at.route].entries()[at.entry].rule.may_refuse())
            {
                before_guards.iter().for_each(|route| canonical::append(&mut host, ROUTES, route));
            }
            for position in matches.of(hostname) {
                if position.closed {
                    let route = &listener.routes[position.route];
                    let entry = route.entries()[position.entry].closed();
                    host.extend(encode_entry(context.scope, context.origin, route, &entry));
                } else {
                    host.extend_from_slice(&encoded[position.route][position.entry]);
                }
            }
            metadata.iter().for_each(|metadata| canonical::append(&mut host, METADATA, metadata));
            canonical::append(table, VIRTUAL_HOSTS, &host);
            self.hosts.push((hostname.clone(), start..table.len()));
        }
    }
}

/// The encoded virtual host that answers 421 for names which are not the listener's. `prefix` starts the names of its hosts.
pub(super) fn misdirected(prefix: &str, domains: Vec<String>) -> Vec<u8> {
    let (name, routes) = (format!("{prefix}_misdirected"), vec![route::catch_all("misdirected", 421)]);
    canonical::encode(&VirtualHost { name, domains, routes, ..Default::default() })
}

fn address(route: &Arc<Route>) -> usize {
    Arc::as_ptr(route).addr()
}

fn encode(scope: Scope, origin: Origin, route: &Route) -> Entries {
    route.entries().iter().map(|entry| encode_entry(scope, origin, route, entry)).collect()
}

fn encode_entry(scope: Scope, origin: Origin, route: &Route, entry: &Entry) -> Vec<u8> {
    let mut bytes = Vec::new();
    for each in route::routes(scope, origin, route, entry) {
        canonical::append(&mut bytes, ROUTES, &canonical::encode(&each));
    }
    bytes.shrink_to_fit();
    bytes
}
