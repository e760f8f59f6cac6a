//! An edge's table: which Gateway gets each hostname on each port, and each whole port.
//!
//! Claims have already kept namespaces apart. Between the Gateways of one namespace, the oldest gets a name.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ahash::HashMap;

use super::{Hostname, edge::EdgeSecret};
use crate::{
    base::{
        digest::digest,
        key::{ListenerPort, ObjectKey},
    },
    translate::parameters::EdgeSettings,
};

/// A hostname on a port. A whole port has the hostname that covers all.
pub type Place = (ListenerPort, Hostname);

/// All that an edge knows of a Gateway.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub created: Box<str>,
    pub cluster_ip: IpAddr,
    pub secret: EdgeSecret,
    /// Sorted.
    pub places: Vec<Place>,
    /// The names beneath its wildcards that it must not get.
    pub closed: BTreeSet<Hostname>,
    /// No fleet's budget limits its connections.
    pub is_dedicated: bool,
}

#[derive(Debug, Clone)]
pub struct EdgeTable {
    pub settings: Arc<EdgeSettings>,
    /// Listen on IPv6 as well as IPv4.
    pub ipv6: bool,
    entries: BTreeMap<ObjectKey, Entry>,
    /// The Gateways that ask for each place, oldest first.
    holders: HashMap<Place, Vec<ObjectKey>>,
}

impl EdgeTable {
    pub fn new(settings: Arc<EdgeSettings>, ipv6: bool) -> Self {
        Self { settings, ipv6, entries: BTreeMap::new(), holders: HashMap::default() }
    }

    pub fn entry(&self, gateway: &ObjectKey) -> Option<&Entry> {
        self.entries.get(gateway)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&ObjectKey, &Entry)> {
        self.entries.iter()
    }

    /// The Gateway that gets this very place. Wildcards do not count.
    pub fn holder(&self, place: &Place) -> Option<&ObjectKey> {
        self.holders.get(place)?.first()
    }

    /// Those of its places that a Gateway gets, sorted.
    pub fn places<'a>(&'a self, gateway: &'a ObjectKey) -> impl Iterator<Item = &'a Place> {
        let asked = self.entry(gateway).into_iter().flat_map(|entry| &entry.places);
        asked.filter(move |place| self.holder(place) == Some(gateway))
    }

    pub fn whole_ports(&self) -> impl Iterator<Item = ListenerPort> {
        self.holders.keys().filter(|(_, hostname)| hostname.is_any()).map(|(port, _)| *port)
    }

    /// Stands for all that the edge has of a Gateway. Its Envoys' reports repeat it.
    pub fn stamp(&self, gateway: &ObjectKey) -> Option<u64> {
        let entry = self.entry(gateway)?;
        let places = self.places(gateway).map(|(port, hostname)| format!("{port} {hostname}"));
        let closed = entry.closed.iter().map(ToString::to_string);
        let target = [entry.cluster_ip.to_string(), entry.secret.reveal().to_owned()];
        Some(digest(target.into_iter().chain(places).chain(closed)))
    }

    /// Returns the Gateways for which the edge may now have something else.
    pub fn set(&mut self, gateway: &ObjectKey, entry: Option<Entry>) -> BTreeSet<ObjectKey> {
        if self.entry(gateway) == entry.as_ref() {
            return BTreeSet::new();
        }
        let mut changed = BTreeSet::from([gateway.clone()]);
        for place in self.entries.remove(gateway).into_iter().flat_map(|old| old.places) {
            let Some(holders) = self.holders.get_mut(&place) else { continue };
            holders.retain(|holder| holder != gateway);
            changed.extend(holders.iter().cloned());
            if holders.is_empty() {
                self.holders.remove(&place);
            }
        }
        let Some(entry) = entry else { return changed };
        for place in &entry.places {
            let holders = self.holders.entry(place.clone()).or_default();
            changed.extend(holders.iter().cloned());
            let is_older =
                |other: &ObjectKey| (&self.entries[other].created, other) < (&entry.created, gateway);
            holders.insert(holders.partition_point(is_older), gateway.clone());
        }
        self.entries.insert(gateway.clone(), entry);
        changed
    }
}
