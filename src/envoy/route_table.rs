//! The HTTP or HTTPS listeners of one port in; their route configurations out.
//!
//! A configuration is sent whole, but each route is encoded only when it changes: protobuf lets the
//! encoded items of a repeated field be joined as they are.

use std::{collections::HashMap, sync::Arc};

use envoy_types::pb::envoy::config::route::v3::{RouteConfiguration, VirtualHost};

use super::{
    Resource, ResourceKind, canonical,
    memo::Memo,
    route::{self, Origin},
    scope::{Scope, stat_name},
};
use crate::{
    key::ListenerPort,
    model::{
        Hostname, Listener, Protocol, Route,
        hosts::{LISTED_LISTENERS, Matches, Owners},
        http::Scheme,
    },
};

/// The numbers of the fields `RouteConfiguration.virtual_hosts`, and `VirtualHost.name`, `domains` and `routes`.
const VIRTUAL_HOSTS: u32 = 2;
const NAME: u32 = 1;
const DOMAINS: u32 = 2;
const ROUTES: u32 = 3;

/// The encoded Envoy routes of each entry of a route, by the route's address, which the `Arc` keeps taken.
pub type EncodedRoutes = Memo<(usize, Origin), (Arc<Route>, Arc<[Vec<u8>]>)>;

pub fn route_tables(
    scope: Scope,
    port: ListenerPort,
    listeners: &[Listener],
    memo: &mut EncodedRoutes,
) -> Vec<Resource> {
    let owners = Owners::new(listeners);
    let mut table = |name: String, scheme, served: &[Listener], misdirected: Option<Vec<u8>>| {
        let config = RouteConfiguration {
            name: name.clone(),
            ignore_port_in_host_matching: true,
            ..Default::default()
        };
        let mut bytes = canonical::encode(&config);
        for listener in served {
            virtual_hosts(scope, Origin { scheme, port: port.number }, &owners, listener, memo, &mut bytes);
        }
        misdirected.inspect(|host| canonical::append(&mut bytes, VIRTUAL_HOSTS, host));
        Resource::new(ResourceKind::Routes, name, bytes)
    };
    if listeners.iter().any(|listener| listener.protocol == Protocol::Http) {
        return vec![table(scope.routes(port, None), Scheme::Http, listeners, None)];
    }
    let others = Others::new(listeners);
    let https = listeners.iter().filter(|listener| matches!(listener.protocol, Protocol::Https(_)));
    let tables = https.map(|listener| {
        let name = scope.routes(port, Some(&listener.hostname));
        table(
            name,
            Scheme::Https,
            std::slice::from_ref(listener),
            others.misdirected(scope, port, &listener.hostname),
        )
    });
    tables.collect()
}

fn virtual_hosts(
    scope: Scope,
    origin: Origin,
    owners: &Owners,
    listener: &Listener,
    memo: &mut EncodedRoutes,
    table: &mut Vec<u8>,
) {
    let encoded = listener.routes.iter().map(|route| {
        let key = (Arc::as_ptr(route).addr(), origin);
        memo.get(key, |_| true, |_| (route.clone(), encode(scope, origin, route))).1.clone()
    });
    let encoded: Vec<_> = encoded.collect();
    let matches = Matches::new(listener);
    let prefix = scope.virtual_host(ListenerPort::tcp(origin.port), "");
    let mut host = Vec::new();
    for hostname in owners.hostnames(listener) {
        let domain = hostname.to_string();
        host.clear();
        canonical::append(&mut host, NAME, [&*prefix, &stat_name(&domain)].concat().as_bytes());
        canonical::append(&mut host, DOMAINS, domain.as_bytes());
        for position in matches.of(hostname) {
            host.extend_from_slice(&encoded[position.route][position.entry]);
        }
        canonical::append(table, VIRTUAL_HOSTS, &host);
    }
}

fn encode(scope: Scope, origin: Origin, route: &Route) -> Arc<[Vec<u8>]> {
    let entries = route.entries().iter().map(|entry| {
        let mut bytes = Vec::new();
        for each in route::routes(scope, origin, route, entry) {
            canonical::append(&mut bytes, ROUTES, &canonical::encode(&each));
        }
        bytes.shrink_to_fit();
        bytes
    });
    entries.collect()
}

/// The hostnames of a port's listeners, to which a client may wrongly carry a connection from another.
struct Others<'a> {
    all: &'a [Listener],
    /// By the key of a wildcard, the hostnames that it covers.
    beneath: HashMap<&'a str, Vec<&'a Hostname>>,
}

impl<'a> Others<'a> {
    fn new(all: &'a [Listener]) -> Self {
        let mut beneath: HashMap<_, Vec<_>> = HashMap::new();
        for listener in all {
            for key in listener.hostname.lineage().skip(1) {
                beneath.entry(key).or_default().push(&listener.hostname);
            }
        }
        Self { all, beneath }
    }

    /// The encoded virtual host that answers 421 for the names that belong to other listeners than `own`.
    fn misdirected(&self, scope: Scope, port: ListenerPort, own: &Hostname) -> Option<Vec<u8>> {
        let mut domains: Vec<_> =
            self.beneath.get(own.key()).into_iter().flatten().map(ToString::to_string).collect();
        // The listeners are sorted, so one for every name comes first.
        if self.all.len() > LISTED_LISTENERS || self.all[0].hostname.is_any() {
            domains.extend((!own.is_any()).then(|| "*".to_owned()));
        } else {
            domains.extend(
                self.all
                    .iter()
                    .filter(|other| !own.covers(&other.hostname))
                    .map(|other| other.hostname.to_string()),
            );
        }
        let name = scope.virtual_host(port, "_misdirected");
        let host = VirtualHost {
            name,
            domains,
            routes: vec![route::catch_all("misdirected", 421)],
            ..Default::default()
        };
        (!host.domains.is_empty()).then(|| canonical::encode(&host))
    }
}
