//! Tracks which Pod or Service owns each address.
//!
//! It rests only on what a tenant cannot write: a pod's status, and the cluster IPs that the API server allocates.
//! Pods outnumber all other objects, so of a pod's name only a digest is kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::RangeInclusive,
    sync::Arc,
};

use ahash::HashMap;

use crate::{
    api::{
        Kind, Object, ObjectRef,
        pod::{DIGEST_MARK, Pod, PodSet, name_digest},
        service::Service,
    },
    base::key::ObjectKey,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct PodOwner {
    pub terminating: bool,
    pub is_berths: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct ServiceOwner {
    pub key: ObjectKey,
    pub is_berths: bool,
}

/// An address, a namespace, and the digest of a name there. A reused address has two pods until the first is gone.
type Entry = (IpAddr, Arc<str>, u64);

#[derive(Debug, Default)]
pub(super) struct Owners {
    pods: BTreeMap<Entry, PodOwner>,
    /// From the pods that are on their nodes' network.
    nodes: BTreeMap<Entry, ()>,
    services: BTreeMap<Entry, ServiceOwner>,
    by_namespace: HashMap<Arc<str>, BTreeSet<(u64, IpAddr)>>,
}

impl Owners {
    /// Notes a Pod or a Service, or that it is gone. Returns the addresses whose owners differ.
    pub(super) fn set(&mut self, reference: &ObjectRef, object: Option<&Object>) -> Vec<IpAddr> {
        let (pod, service) = (object.and_then(Object::view::<Pod>), object.and_then(Object::view::<Service>));
        let new: &[IpAddr] = match (pod, service) {
            (Some(pod), _) => &pod.spec.addresses,
            (_, Some(service)) => &service.spec.cluster_ips,
            // One that cannot be read still has what it had.
            _ if object.is_some() => return Vec::new(),
            _ => &[],
        };
        let name = name_digest(reference.kind, &reference.key.name);
        let known = self.by_namespace.get_key_value(&reference.key.namespace);
        let namespace = known.map_or(&reference.key.namespace, |(shared, _)| shared).clone();
        let held = self.by_namespace.entry(namespace.clone()).or_default();
        let old = held.range((name, IpAddr::from([0; 4]))..).take_while(|(other, _)| *other == name);
        let mut addresses: Vec<IpAddr> =
            old.map(|(_, address)| *address).chain(new.iter().copied()).collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses.retain(|address| {
            let (entry, is_held) = ((*address, namespace.clone(), name), new.contains(address));
            if is_held {
                held.insert((name, *address));
            } else {
                held.remove(&(name, *address));
            }
            let (pod, service) = (pod.filter(|_| is_held), service.filter(|_| is_held));
            let node = pod.filter(|pod| pod.host_network).map(|_| ());
            let pod = (pod.filter(|pod| !pod.host_network))
                .map(|pod| PodOwner { terminating: pod.meta.deleting, is_berths: pod.is_berths });
            let service =
                service.map(|it| ServiceOwner { key: it.meta.key.clone(), is_berths: it.is_berths });
            put(&mut self.nodes, &entry, node)
                | put(&mut self.pods, &entry, pod)
                | put(&mut self.services, &entry, service)
        });
        if held.is_empty() {
            self.by_namespace.remove(&namespace);
        }
        addresses
    }

    /// The pods that have an address, each with its namespace and the digest of its name.
    pub(super) fn pods(&self, address: IpAddr) -> impl Iterator<Item = (&Arc<str>, u64, PodOwner)> {
        let all = self.pods.range(entries(address, address));
        all.map(|((_, namespace, name), pod)| (namespace, *name, *pod))
    }

    pub(super) fn is_node(&self, address: IpAddr) -> bool {
        self.nodes.range(entries(address, address)).next().is_some()
    }

    pub(super) fn service(&self, address: IpAddr) -> Option<&ServiceOwner> {
        self.services.range(entries(address, address)).map(|(_, service)| service).next()
    }

    pub(crate) fn of_namespace(&self, namespace: &str) -> impl Iterator<Item = IpAddr> {
        self.by_namespace.get(namespace).into_iter().flatten().map(|(_, address)| *address)
    }

    /// The pods that it holds and a full list lacks.
    pub(super) fn pods_missing_from(&self, listed: &PodSet) -> Vec<ObjectRef> {
        let held = self.pods.keys().chain(self.nodes.keys()).map(|(_, namespace, name)| (namespace, *name));
        let key = |(namespace, name): (&Arc<str>, u64)| {
            ObjectKey::new(namespace.clone(), format!("{DIGEST_MARK}{name}"))
        };
        held.filter(|(namespace, name)| !listed.contains(namespace, *name))
            .map(|pod| ObjectRef::new(Kind::Pod, key(pod)))
            .collect()
    }
}

/// Returns whether the map changed.
fn put<K: Ord + Clone, V: PartialEq>(map: &mut BTreeMap<K, V>, key: &K, value: Option<V>) -> bool {
    match value {
        Some(value) if map.get(key) == Some(&value) => false,
        Some(value) => {
            map.insert(key.clone(), value);
            true
        }
        None => map.remove(key).is_some(),
    }
}

fn entries(first: IpAddr, last: IpAddr) -> RangeInclusive<Entry> {
    static AFTER_EVERY_NAME: std::sync::LazyLock<Arc<str>> = std::sync::LazyLock::new(|| "~".into());
    (first, Arc::default(), 0)..=(last, AFTER_EVERY_NAME.clone(), 0)
}
