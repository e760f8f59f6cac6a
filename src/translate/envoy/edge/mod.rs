//! Builds an edge's resources from its table, and encodes again only what a change touches.
//!
//! ```text
//!   TLS    listener ─► server_names ─► tcp_proxy ──────────────────────┐
//!   HTTP   listener ─► routes ─► inner listener ─► tcp_proxy ──────────┼─► cluster ─► the Gateway's Service
//!   TCP    the Gateway's own listener ─► tcp_proxy ────────────────────┘   with a PROXY header
//! ```

mod clusters;
mod http;
mod listeners;
mod server_names;
mod target;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use target::table_key;

use self::server_names::{CLOSED, SHARDS};
use super::resource::{GatewayConfig, Resource};
use crate::{
    api::envoy_proxy::EdgeProtocol,
    base::{
        digest::digest,
        key::{ListenerPort, ObjectKey},
    },
    translate::model::{Hostname, edge_table::EdgeTable},
};

/// In seconds. A Gateway's own timeouts end a connection, so this only ends one whose client ignores that.
const LONGEST_IDLE: i64 = 24 * 3600;

/// What is kept of an edge between builds.
#[derive(Debug, Default)]
pub(crate) struct EdgeBuilder {
    gateways: BTreeMap<ObjectKey, Encoded>,
    /// By port and shard.
    filters: BTreeMap<(u16, Option<u64>), Resource>,
    /// By name, each with the limit that it has.
    clusters: BTreeMap<String, (u32, Resource)>,
    builds: u64,
}

#[derive(Debug)]
struct Encoded {
    cluster: String,
    shard: u64,
    /// It has a part in the first filter of a TLS port.
    has_wildcards: bool,
    /// By port.
    virtual_hosts: Vec<(u16, Vec<u8>)>,
}

impl EdgeBuilder {
    /// Gives each of the `changed` Gateways' own resources, and last those that all share. The stamp of those grows
    /// with each build.
    pub(crate) fn build(
        &mut self,
        table: &EdgeTable,
        changed: &BTreeSet<ObjectKey>,
    ) -> Vec<(ObjectKey, Option<GatewayConfig>)> {
        let mut configs = Vec::new();
        for gateway in changed {
            let old = self.gateways.remove(gateway);
            let new = encode(table, gateway);
            for Encoded { shard, has_wildcards, .. } in old.iter().chain(&new) {
                self.filters.retain(|(_, held), _| held.map_or(!has_wildcards, |held| held != *shard));
            }
            self.gateways.extend(new.map(|new| (gateway.clone(), new)));
            configs.push((gateway.clone(), own(table, gateway)));
        }
        configs.push((table_key(), Some(self.shared(table))));
        configs
    }

    /// For an edge that has lost its last Gateway. The stamp goes on growing.
    pub(crate) fn forget(&mut self) {
        *self = Self { builds: self.builds, ..Self::default() };
    }

    fn shared(&mut self, table: &EdgeTable) -> GatewayConfig {
        self.builds += 1;
        let settings = &table.settings;
        let mut config = GatewayConfig { stamp: self.builds, ..GatewayConfig::default() };
        self.filters.retain(|(port, _), _| settings.ports.get(port) == Some(&EdgeProtocol::TLS));
        for (&port, protocol) in &settings.ports {
            let listener = match protocol {
                EdgeProtocol::HTTP => {
                    config.resources.push(self.routes(table, port));
                    listeners::plain(table, port)
                }
                EdgeProtocol::TLS => {
                    for shard in [None].into_iter().chain((0..SHARDS).map(Some)) {
                        let filter = self.filters.entry((port, shard));
                        let filter = filter.or_insert_with(|| lookup(table, &self.gateways, port, shard));
                        config.resources.push(filter.clone());
                    }
                    listeners::tls(table, port)
                }
            };
            add_listener(&mut config, table, ListenerPort::tcp(port), listener);
        }
        config.resources.extend([listeners::inner(), clusters::inner()]);
        let used: BTreeSet<&str> = self.gateways.values().map(|encoded| &*encoded.cluster).collect();
        let limit = settings.connections_per_namespace;
        self.clusters.retain(|name, (held, _)| *held == limit && used.contains(&**name));
        for name in used {
            if !self.clusters.contains_key(name) {
                self.clusters.insert(name.to_owned(), (limit, clusters::to_gateways(name.to_owned(), limit)));
            }
        }
        config.resources.extend(self.clusters.values().map(|(_, cluster)| cluster.clone()));
        config.resources.sort_by(|a, b| a.place().cmp(&b.place()));
        config
    }

    fn routes(&self, table: &EdgeTable, port: u16) -> Resource {
        let closed = closed(table, port);
        let closed = (!closed.is_empty()).then(|| http::virtual_host(closed.into_iter(), None));
        let hosts = self.gateways.values().flat_map(|encoded| &encoded.virtual_hosts);
        let hosts = hosts.filter(|(of, _)| *of == port).map(|(_, bytes)| &bytes[..]);
        http::routes(port, hosts.chain(closed.as_deref()))
    }
}

fn add_listener(config: &mut GatewayConfig, table: &EdgeTable, port: ListenerPort, listener: Resource) {
    config.ports.insert(listener.name.clone(), (port.transport, table.settings.container_port(port.number)));
    config.resources.push(listener);
}

fn hostnames<'a>(
    table: &'a EdgeTable,
    gateway: &'a ObjectKey,
    port: u16,
) -> impl Iterator<Item = &'a Hostname> {
    let on_port = table.places(gateway).filter(move |(of, _)| *of == ListenerPort::tcp(port));
    on_port.map(|(_, hostname)| hostname).filter(|hostname| !hostname.is_any())
}

/// The names that a wildcard on the port must not get, and that no Gateway has there.
fn closed(table: &EdgeTable, port: u16) -> BTreeSet<&Hostname> {
    let all = table.entries().flat_map(|(_, entry)| &entry.closed);
    all.filter(|hostname| table.holder(&(ListenerPort::tcp(port), (*hostname).clone())).is_none()).collect()
}

fn encode(table: &EdgeTable, gateway: &ObjectKey) -> Option<Encoded> {
    let entry = table.entry(gateway)?;
    let plain = table.settings.ports.iter().filter(|(_, protocol)| **protocol == EdgeProtocol::HTTP);
    let virtual_host = |(&port, _)| {
        let mut hostnames = hostnames(table, gateway, port).peekable();
        hostnames.peek()?;
        Some((port, http::virtual_host(hostnames, Some(target::target(gateway, entry, port)))))
    };
    let is_wildcard = |hostname: &Hostname| !hostname.is_precise() && !hostname.is_any();
    Some(Encoded {
        cluster: target::cluster_of(gateway, entry),
        shard: digest([gateway.to_string()]) % SHARDS,
        has_wildcards: !entry.closed.is_empty() || table.places(gateway).any(|(_, name)| is_wildcard(name)),
        virtual_hosts: plain.filter_map(virtual_host).collect(),
    })
}

/// The first filter depends on no exact name of a Gateway's, since a later one overrides it for those.
fn lookup(
    table: &EdgeTable,
    gateways: &BTreeMap<ObjectKey, Encoded>,
    port: u16,
    shard: Option<u64>,
) -> Resource {
    let members = gateways.iter().filter(|(_, it)| shard.map_or(it.has_wildcards, |shard| it.shard == shard));
    let members = members.filter_map(|(gateway, _)| Some((gateway, table.entry(gateway)?)));
    let targets: Vec<_> =
        members.map(|(key, entry)| (key, entry, target::target(key, entry, port))).collect();
    let mut names = BTreeMap::new();
    if shard.is_none() {
        names.extend(
            targets.iter().flat_map(|(_, entry, _)| &entry.closed).map(|hostname| (hostname, CLOSED)),
        );
    }
    for (gateway, _, target) in &targets {
        let own = hostnames(table, gateway, port).filter(|hostname| hostname.is_precise() == shard.is_some());
        names.extend(own.map(|hostname| (hostname, &**target)));
    }
    server_names::filter(server_names::filter_name(port, shard), names.into_iter())
}

/// Every Gateway has a configuration, be it empty, since that is what the edge's Envoys report on.
fn own(table: &EdgeTable, gateway: &ObjectKey) -> Option<GatewayConfig> {
    let entry = table.entry(gateway)?;
    let mut config = GatewayConfig { stamp: table.stamp(gateway)?, ..GatewayConfig::default() };
    let is_in_range =
        |port: &ListenerPort| table.settings.range.as_ref().is_some_and(|it| it.contains(&port.number));
    for (port, _) in table.places(gateway).filter(|(port, hostname)| hostname.is_any() && is_in_range(port)) {
        let mut resources = listeners::whole(table, gateway, entry, *port);
        resources.pop().into_iter().for_each(|listener| add_listener(&mut config, table, *port, listener));
        config.resources.extend(resources);
    }
    config.resources.sort_by(|a, b| a.place().cmp(&b.place()));
    Some(config)
}
