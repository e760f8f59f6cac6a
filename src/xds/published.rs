//! A Gateway's configuration in, the form of it that all of its fleet's streams share out.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use super::{checks, lock, needs};
use crate::{
    envoy::{GatewayConfig, Resource, ResourceKind, Version},
    key::ObjectKey,
};

/// `NAMESPACE/NAME/`, which the names of one Gateway's resources start with, and no other's do.
pub type Prefix = Arc<str>;

pub fn prefix_for(gateway: &ObjectKey) -> Prefix {
    format!("{gateway}/").into()
}

pub fn prefix_of(resource_name: &str) -> Option<&str> {
    resource_name.match_indices('/').nth(1).map(|(at, _)| &resource_name[..=at])
}

pub struct Entry {
    pub kind: ResourceKind,
    pub name: Arc<str>,
    /// What Envoy subscribes to once it has this listener or cluster.
    pub needs: Arc<[(ResourceKind, Arc<str>)]>,
    /// A cluster with an active health check.
    pub is_checked: bool,
    /// Only endpoints are replaced in place, which keeps their cost apart from the Gateway's size.
    current: Mutex<Resource>,
}

impl Entry {
    pub fn new(resource: Resource) -> Self {
        Self {
            kind: resource.kind,
            name: resource.name.clone(),
            needs: Arc::default(),
            is_checked: false,
            current: resource.into(),
        }
    }

    pub fn version(&self) -> Version {
        lock(&self.current).version
    }

    pub fn resource(&self) -> Resource {
        lock(&self.current).clone()
    }
}

pub struct Published {
    pub stamp: u64,
    pub ports: BTreeMap<Arc<str>, u16>,
    /// Sorted by kind and name.
    entries: Vec<Entry>,
}

impl Published {
    /// `None` if it is the same as `before`. Only listeners and clusters that changed are decoded.
    pub fn new(config: GatewayConfig, before: Option<&Self>) -> Option<Self> {
        let GatewayConfig { stamp, ports, mut resources } = config;
        resources.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        resources.dedup_by(|a, b| a.kind == b.kind && a.name == b.name);
        let unchanged = |resource: &Resource| {
            before?.get(resource.kind, &resource.name).filter(|entry| entry.version() == resource.version)
        };
        let alike =
            |old: &Self| (old.stamp, &old.ports, old.entries.len()) == (stamp, &ports, resources.len());
        if before.is_some_and(alike) && resources.iter().all(|resource| unchanged(resource).is_some()) {
            return None;
        }
        let existing = |(kind, name): (ResourceKind, String)| {
            let at =
                resources.binary_search_by(|other| (other.kind, &*other.name).cmp(&(kind, &name))).ok()?;
            Some((kind, resources[at].name.clone()))
        };
        let entry = |resource: &Resource| match unchanged(resource) {
            Some(old) => {
                Entry { needs: old.needs.clone(), is_checked: old.is_checked, ..Entry::new(old.resource()) }
            }
            None => Entry {
                needs: needs::of(resource).into_iter().filter_map(existing).collect(),
                is_checked: checks::is_checked(resource),
                ..Entry::new(resource.clone())
            },
        };
        Some(Self { stamp, entries: resources.iter().map(entry).collect(), ports })
    }

    pub fn get(&self, kind: ResourceKind, name: &str) -> Option<&Entry> {
        let at = self.entries.binary_search_by(|entry| (entry.kind, &*entry.name).cmp(&(kind, name))).ok()?;
        Some(&self.entries[at])
    }

    pub fn of_kind(&self, kind: ResourceKind) -> &[Entry] {
        let start = self.entries.partition_point(|entry| entry.kind < kind);
        let end = self.entries.partition_point(|entry| entry.kind <= kind);
        &self.entries[start..end]
    }

    /// Whether anything changed. Endpoints of a cluster that the Gateway does not have are dropped.
    pub fn replace_endpoints(&self, endpoints: Resource) -> bool {
        let Some(entry) = self.get(ResourceKind::Endpoints, &endpoints.name) else { return false };
        let version = endpoints.version;
        std::mem::replace(&mut *lock(&entry.current), endpoints).version != version
    }
}
