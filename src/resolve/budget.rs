//! Listeners and routes in order of precedence in; those that fit the Gateway's limits out.
//!
//! Sizes are estimated from the model, because the leader reports on Gateways that it does not build. They
//! count each copy: a route with a wildcard hostname is repeated under every hostname that it covers.

use std::sync::Arc;

use ahash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::{
    Attachment, ResolvedRoute,
    fault::{Fault, Reason},
    listener::Listener,
    members::Member,
    policy::Policy,
    security::verifier_size,
    traffic,
};
use crate::{
    key::ListenerPort,
    model::{
        Backend, Hostname, Protocol, Route,
        http::{Entry, Filters, HeaderAction, Path, PathEdit, Regex, Text},
    },
    parameters::Limits,
};

const LISTENER: usize = 4096;
const CLUSTER: usize = 768;
const HOST: usize = 160;
/// A filter chain, which is what a hostname of a TLSRoute becomes.
const CHAIN: usize = 2048;
const ENTRY: usize = 160;
pub const ITEM: usize = 64;
/// What Envoy holds for each instruction of a regular expression.
const INSTRUCTION: usize = 16;

/// A listener, by position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub member: usize,
    pub listener: usize,
}

#[derive(Debug)]
pub struct Budget {
    limits: Limits,
    routes: usize,
    bytes: usize,
    /// The clusters and secrets already paid for.
    shared: HashSet<Arc<str>>,
    hosts: HashMap<Place, Hosts>,
    /// Each HTTPS listener has a connection manager, and the HTTP listeners of a port share one.
    https_listeners: usize,
    http_ports: HashSet<ListenerPort>,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            routes: 0,
            bytes: 0,
            shared: HashSet::new(),
            hosts: HashMap::new(),
            https_listeners: 0,
            http_ports: HashSet::new(),
        }
    }

    pub fn admit_listener(&mut self, listener: &mut Listener) {
        let secrets: Vec<(Arc<str>, usize)> = match &listener.protocol {
            Protocol::Https(tls) | Protocol::TlsTerminate(tls) => {
                let pairs = tls.certificates.iter().map(|certificate| {
                    (
                        certificate.secret.to_string().into(),
                        certificate.pair.chain.len() + certificate.pair.key.len(),
                    )
                });
                let trust = tls
                    .clients
                    .iter()
                    .map(|clients| (clients.trust.name.as_str().into(), clients.trust.pem.len()));
                pairs.chain(trust).collect()
            }
            _ => Vec::new(),
        };
        if listener.claim.is_some()
            && !self.spend(LISTENER + client(listener) + secrets.len() * ITEM, &secrets)
        {
            let limit = self.limits.config_bytes_per_gateway;
            let cause = format!("the Gateway's configuration would exceed its limit of {limit} bytes");
            listener.refuse(Fault::new(Reason::TooManyListeners, cause));
            listener.claim = None;
        }
        match (&listener.protocol, listener.claim) {
            (Protocol::Http, Some(_)) => self.http_ports.extend([listener.verdict.port]),
            (Protocol::Https(_), Some(_)) => self.https_listeners += 1,
            _ => {}
        }
    }

    pub fn admit_route(
        &mut self,
        route: &ResolvedRoute,
        size: &Size,
        places: &[Place],
        members: &[Member],
    ) -> Result<(), Attachment> {
        if places.is_empty() {
            return Ok(());
        }
        if self.routes >= self.limits.routes_per_gateway {
            return Err(Attachment::TooManyRoutes { limit: self.limits.routes_per_gateway });
        }
        let bytes = self.count(route, size, places, members, 1);
        let managers = self.https_listeners + self.http_ports.len();
        let verifiers = size.verifiers.iter().map(|(name, bytes)| (name.clone(), bytes * managers));
        if !self.spend(bytes, &size.shared.iter().cloned().chain(verifiers).collect::<Vec<_>>()) {
            self.count(route, size, places, members, -1);
            return Err(Attachment::TooLarge { limit: self.limits.config_bytes_per_gateway });
        }
        self.routes += 1;
        Ok(())
    }

    fn spend(&mut self, own: usize, shared: &[(Arc<str>, usize)]) -> bool {
        let unpaid = shared.iter().filter(|(name, _)| !self.shared.contains(name)).map(|(_, bytes)| bytes);
        let total = self.bytes.saturating_add(own).saturating_add(unpaid.sum());
        let fits = total <= self.limits.config_bytes_per_gateway;
        if fits {
            self.bytes = total;
            self.shared.extend(shared.iter().map(|(name, _)| name.clone()));
        }
        fits
    }

    /// Adds the route to its listeners' hostnames and returns the cost, or with a `sign` of -1 undoes that.
    fn count(
        &mut self,
        route: &ResolvedRoute,
        size: &Size,
        places: &[Place],
        members: &[Member],
        sign: isize,
    ) -> usize {
        let mut bytes = 0;
        for place in places {
            let listener = &members[place.member].listeners[place.listener];
            // Each hostname of a TLSRoute has a filter chain, with its own copy of the listener's policy.
            let chain =
                if matches!(listener.protocol, Protocol::TlsTerminate(_)) { client(listener) } else { 0 };
            let hosts = self.hosts.entry(*place).or_default();
            for hostname in &route.model.hostnames {
                if let Some(table) = listener.hostname.intersect(hostname) {
                    bytes += hosts.count(hostname, table, size.each_copy + chain, sign);
                }
            }
        }
        bytes
    }
}

/// One listener's routing tables, by the keys of hostnames.
#[derive(Debug, Default)]
struct Hosts(HashMap<Box<str>, Host>);

#[derive(Debug, Default)]
struct Host {
    /// The size of the routes that have this hostname.
    bytes: usize,
    /// How many routes need a table for it.
    users: usize,
    /// How many tables it covers, its own included.
    tables: usize,
}

impl Hosts {
    fn host(&mut self, key: &str) -> &mut Host {
        if !self.0.contains_key(key) {
            self.0.insert(key.into(), Host::default());
        }
        self.0.get_mut(key).expect("it was just inserted")
    }

    fn count(&mut self, written: &Hostname, table: &Hostname, bytes: usize, sign: isize) -> usize {
        let host = self.host(table.key());
        let before = host.users;
        host.users = before.saturating_add_signed(sign);
        let mut cost = 0;
        if before == 0 || host.users == 0 {
            cost += HOST + 2 * table.key().len();
            for key in table.lineage() {
                let host = self.host(key);
                host.tables = host.tables.saturating_add_signed(sign);
                cost += host.bytes;
            }
        }
        let host = self.host(written.key());
        host.bytes = host.bytes.saturating_add_signed(sign * bytes.cast_signed());
        cost + bytes * host.tables
    }
}

/// What a route costs.
#[derive(Debug)]
pub struct Size {
    each_copy: usize,
    /// Its clusters and their authorities, by name, which other routes may have paid for.
    shared: Vec<(Arc<str>, usize)>,
    /// Its policies' JWT providers, likewise. Every connection manager of the Gateway has a copy of them.
    verifiers: Vec<(Arc<str>, usize)>,
}

impl Size {
    pub fn of(route: &Route) -> Self {
        let each_copy = match route.entries() {
            [] => CHAIN + route.shares().iter().map(|share| backend(share.backend.as_deref())).sum::<usize>(),
            entries => entries.iter().map(|each| entry(route, each)).sum(),
        };
        let clusters = route.backends.iter().map(|backend| {
            (
                backend.name.clone(),
                CLUSTER + backend.traffic.as_deref().map_or(0, |own| traffic::cluster_size(own)),
            )
        });
        let trusts = route.backends.iter().filter_map(|backend| backend.tls.as_ref()?.trust.as_ref());
        let trusts = trusts.map(|trust| (trust.name.as_str().into(), trust.pem.len()));
        let layers = route.entries().iter().flat_map(|entry| &entry.rule.policies.security);
        let verifiers = layers.filter_map(|layer| {
            Some((format!("jwt:{}", layer.name).into(), verifier_size(layer.jwt.as_ref()?)))
        });
        Self {
            each_copy: each_copy + route.policies.size(),
            shared: clusters.chain(trusts).collect(),
            verifiers: distinct(verifiers),
        }
    }

    /// Of a route whose policies differ among its listeners. `None` for no sizes.
    pub fn covering<'a>(sizes: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let each_copy = sizes.clone().map(|size| size.each_copy).max()?;
        let shared = distinct(sizes.clone().flat_map(|size| &size.shared).cloned());
        Some(Self { each_copy, shared, verifiers: distinct(sizes.flat_map(|size| &size.verifiers).cloned()) })
    }
}

fn client(listener: &Listener) -> usize {
    listener.client.as_ref().map_or(0, |client| client.size())
}

fn distinct(costs: impl Iterator<Item = (Arc<str>, usize)>) -> Vec<(Arc<str>, usize)> {
    let mut costs: Vec<_> = costs.collect();
    costs.sort_unstable();
    costs.dedup();
    costs
}

fn entry(route: &Route, entry: &Entry) -> usize {
    let (matcher, rule) = (&entry.matcher, &entry.rule);
    let path = match &matcher.path {
        Path::Exact(path) | Path::Prefix(path) => path.len(),
        Path::Regex(pattern) => regex(pattern),
    };
    let values = matcher.headers.iter().chain(&matcher.query).map(|(name, value)| name.len() + text(value));
    let retry = rule.retry.as_ref().map_or(0, |retry| 4 * ITEM + 2 * retry.codes.len());
    let common = ENTRY
        + route.name.len()
        + rule.name.len()
        + path
        + values.sum::<usize>()
        + retry
        + rule.policies.size();
    let backends: usize = rule.destinations.iter().map(|each| backend(each.share.backend.as_deref())).sum();
    let with = |filters: &Filters| {
        let strips_prefix =
            matches!(filters.path_rewrite, Some(PathEdit::Prefix(_))) || filters.redirect.is_some();
        (common + size_of_filters(filters)) * if strips_prefix { 2 } else { 1 }
    };
    if rule.destinations.iter().all(|destination| destination.filters.is_none()) {
        return backends + with(&rule.filters);
    }
    backends
        + rule
            .destinations
            .iter()
            .map(|each| with(each.filters.as_deref().unwrap_or(&rule.filters)))
            .sum::<usize>()
}

fn size_of_filters(filters: &Filters) -> usize {
    let headers =
        filters.request_headers.iter().chain(&filters.response_headers).map(|edit| match &edit.action {
            HeaderAction::Set(value) | HeaderAction::Add(value) => ITEM + edit.name.len() + value.len(),
            HeaderAction::Remove => ITEM + edit.name.len(),
        });
    let redirect = filters.redirect.as_deref();
    let paths = filters.path_rewrite.iter().chain(redirect.and_then(|redirect| redirect.path.as_ref()));
    let paths = paths.map(|(PathEdit::Full(path) | PathEdit::Prefix(path))| ITEM + path.len());
    let hosts = filters.host_rewrite.iter().chain(redirect.and_then(|redirect| redirect.hostname.as_ref()));
    let mirrors = filters.mirrors.iter().map(|mirror| backend(Some(&mirror.backend)));
    let cors = filters.cors.iter().map(|cors| {
        2 * ITEM + cors.origins.iter().map(text).sum::<usize>() + cors.headers.len() + cors.expose.len()
    });
    headers.chain(paths).chain(hosts.map(String::len)).chain(mirrors).chain(cors).sum()
}

fn backend(backend: Option<&Backend>) -> usize {
    ITEM + backend.map_or(0, |backend| backend.name.len())
}

pub fn text(text: &Text) -> usize {
    match text {
        Text::Exact(value) => ITEM + value.len(),
        Text::Regex(pattern) => ITEM + regex(pattern),
    }
}

pub fn regex(regex: &Regex) -> usize {
    regex.pattern.len() + INSTRUCTION * regex.size
}
