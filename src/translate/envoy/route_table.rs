//! Builds the route configurations for the HTTP or HTTPS listeners of one port.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
    sync::Arc,
};

use envoy_types::pb::envoy::config::route::v3::RouteConfiguration;

use super::{
    canonical, proto,
    resource::{Resource, ResourceKind},
    retry::KEPT_BODY,
    route::Origin,
    scope::Scope,
    virtual_hosts::{Context, EncodedRoutes, VIRTUAL_HOSTS, VirtualHosts, misdirected},
};
use crate::{
    base::key::ListenerPort,
    translate::model::{
        Hostname, Listener, Owned, Protocol,
        hosts::{LISTED_LISTENERS, Owners},
        http::Scheme,
    },
};

/// All of a listener but its routes that its virtual hosts depend on.
type Outline = (Hostname, Discriminant<Protocol>, Option<Arc<Owned>>, Arc<str>, bool);

/// What is kept of a port's configurations between builds.
#[derive(Debug, Default)]
pub(super) struct RouteTables {
    /// The listeners that they were made for.
    listeners: Vec<Outline>,
    kept_body: u32,
    /// For each of those.
    hosts: Vec<VirtualHosts>,
    last: Vec<Resource>,
}

impl RouteTables {
    pub(super) fn update(
        &mut self,
        scope: Scope,
        port: ListenerPort,
        listeners: &[Listener],
        memo: &mut EncodedRoutes,
    ) -> Vec<Resource> {
        let outline: Vec<_> = listeners
            .iter()
            .map(|it| {
                (
                    it.hostname.clone(),
                    discriminant(&it.protocol),
                    it.owned.clone(),
                    it.namespace.clone(),
                    it.keeps_order,
                )
            })
            .collect();
        let buffers = listeners.iter().flat_map(|it| {
            [it.socket.buffer, it.client.as_ref().and_then(|client| client.http.http2.stream_window)]
        });
        let kept_body = buffers.flatten().fold(KEPT_BODY, u32::max);
        if outline != self.listeners || kept_body != self.kept_body {
            let hosts = listeners.iter().map(|_| VirtualHosts::default()).collect();
            *self = Self { listeners: outline, kept_body, hosts, last: Vec::new() };
        }
        let is_http = listeners.iter().any(|listener| listener.protocol == Protocol::Http);
        let origin = Origin {
            scheme: if is_http { Scheme::Http } else { Scheme::Https },
            port: port.number,
            kept_body,
            table: None,
        };
        let mut context = Context { scope, origin, owners: &Owners::new(listeners), memo };
        let mut last = std::mem::take(&mut self.last).into_iter();
        if is_http {
            self.last.push(table(
                scope.routes(port, None),
                listeners,
                &mut self.hosts,
                &mut context,
                last.next(),
                None,
            ));
        } else {
            let others = Others::new(listeners);
            for (at, listener) in
                listeners.iter().enumerate().filter(|(_, it)| matches!(it.protocol, Protocol::Https(_)))
            {
                let name = scope.routes(port, Some(&listener.hostname));
                let misdirected = others.misdirected(scope, port, listener);
                let hosts = &mut self.hosts[at..=at];
                self.last.push(table(
                    name,
                    &listeners[at..=at],
                    hosts,
                    &mut context,
                    last.next(),
                    misdirected,
                ));
            }
        }
        self.last.shrink_to_fit();
        self.last.clone()
    }
}

fn table(
    name: String,
    listeners: &[Listener],
    hosts: &mut [VirtualHosts],
    context: &mut Context,
    last: Option<Resource>,
    misdirected: Option<Vec<u8>>,
) -> Resource {
    context.scope = context.scope.within(&name);
    context.origin.table = context.scope.verifying_table();
    let stale: Vec<_> =
        hosts.iter_mut().zip(listeners).map(|(hosts, listener)| hosts.stale(listener, context)).collect();
    let last = match last {
        Some(last) if stale.iter().all(Vec::is_empty) => return last,
        last => last.map(|last| last.body).unwrap_or_default(),
    };
    let entries = listeners.iter().flat_map(|listener| &listener.routes).flat_map(|route| route.entries());
    let bodies = entries.filter_map(|entry| entry.rule.filters.response.as_ref()?.body.as_ref());
    let config = RouteConfiguration {
        name,
        ignore_port_in_host_matching: true,
        max_direct_response_body_size_bytes: bodies
            .map(|body| body.len() as u32)
            .max()
            .and_then(proto::count),
        ..Default::default()
    };
    let mut bytes = canonical::encode(&config);
    bytes.reserve(last.len() + last.len() / 8);
    for ((hosts, listener), stale) in hosts.iter_mut().zip(listeners).zip(&stale) {
        hosts.append(listener, stale, context, &last, &mut bytes);
    }
    misdirected.inspect(|host| canonical::append(&mut bytes, VIRTUAL_HOSTS, host));
    Resource::new(ResourceKind::Routes, config.name, bytes.into_boxed_slice())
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

    /// The encoded virtual host that answers 421 for the names that belong to other listeners, or behind an edge to anybody else.
    fn misdirected(&self, scope: Scope, port: ListenerPort, listener: &Listener) -> Option<Vec<u8>> {
        let own = &listener.hostname;
        let is_behind_edge = listener.owned.as_ref().is_some_and(|owned| owned.only.is_some());
        let mut domains: Vec<_> =
            self.beneath.get(own.key()).into_iter().flatten().map(ToString::to_string).collect();
        // The listeners are sorted, so one for every name comes first.
        if is_behind_edge || self.all.len() > LISTED_LISTENERS || self.all[0].hostname.is_any() {
            domains.extend((!own.is_any()).then(|| "*".to_owned()));
        } else {
            domains.extend(
                self.all
                    .iter()
                    .filter(|other| !own.covers(&other.hostname))
                    .map(|other| other.hostname.to_string()),
            );
        }
        (!domains.is_empty()).then(|| misdirected(&scope.virtual_host(port, ""), domains))
    }
}
