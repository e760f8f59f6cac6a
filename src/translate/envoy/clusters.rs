//! Keeps the clusters and endpoints for the routes and backends that one Gateway uses.
//!
//! Each cluster counts its users, so a build looks at the backends only of routes that have come or gone.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{
    cluster,
    endpoints::{self, Sources},
    memo::Memo,
    resource::Resource,
    scope::Scope,
};
use crate::{
    base::{key::ObjectKey, multimap::Multimap},
    translate::{
        index::Index,
        model::{Backend, EndpointLimits, Route, server::Reachable},
    },
};

#[derive(Debug, Default)]
pub(super) struct Clusters {
    /// By address, which the `Arc` keeps taken.
    routes: Memo<usize, Arc<Route>>,
    /// The backends of the last build that are no route's.
    others: Vec<Arc<Backend>>,
    counted: Counted,
}

#[derive(Debug, Default)]
struct Counted {
    by_name: BTreeMap<Arc<str>, Box<Cluster>>,
    /// The backends, by name, that take their endpoints from each Service.
    feeds: Multimap<ObjectKey, Arc<str>>,
    /// The Services that may have joined or left `feeds`.
    touched: Vec<ObjectKey>,
    limits: EndpointLimits,
    reachable: Reachable,
    by_cluster_ip: bool,
}

#[derive(Debug)]
struct Cluster {
    backend: Arc<Backend>,
    users: usize,
    cluster: Resource,
    endpoints: Option<Resource>,
}

impl Clusters {
    /// Leaves exactly the clusters that these need.
    pub(super) fn update(
        &mut self,
        scope: Scope,
        index: &Index,
        routes: &[&Arc<Route>],
        others: Vec<Arc<Backend>>,
    ) {
        let counted = &mut self.counted;
        counted.by_cluster_ip = scope.options.by_cluster_ip;
        for route in routes {
            self.routes.get(Arc::as_ptr(route).addr(), || {
                route.backends.iter().for_each(|backend| counted.acquire(scope, index, backend));
                Arc::clone(route)
            });
        }
        others.iter().for_each(|backend| counted.acquire(scope, index, backend));
        self.routes.sweep(|route| route.backends.iter().for_each(|backend| counted.release(backend)));
        mem::replace(&mut self.others, others).iter().for_each(|backend| counted.release(backend));
    }

    pub(super) fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.counted.by_name.values().map(|held| &*held.backend)
    }

    /// Replaces the addresses of the servers that are no Service's.
    pub(super) fn set_reachable(&mut self, reachable: &Reachable, index: &Index, local: bool) {
        let Counted { by_name, by_cluster_ip, limits, reachable: old, .. } = &mut self.counted;
        if old == reachable {
            return;
        }
        for (name, held) in by_name {
            if held.backend.target.outside().into_iter().any(|it| old.get(it) != reachable.get(it)) {
                let (sources, limit) = (
                    Sources { index, reachable, local, by_cluster_ip: *by_cluster_ip },
                    limits.get(name).copied(),
                );
                held.endpoints = endpoints::endpoints(&held.cluster.name, &held.backend, sources, limit);
            }
        }
        old.clone_from(reachable);
    }

    /// Replaces the limits on endpoints.
    pub(super) fn limit_endpoints(&mut self, new: EndpointLimits, index: &Index, local: bool) {
        let Counted { by_name, by_cluster_ip, limits, reachable, .. } = &mut self.counted;
        for name in limits.keys().chain(new.keys()).filter(|name| limits.get(*name) != new.get(*name)) {
            let Some(held) = by_name.get_mut(name) else { continue };
            let limit = new.get(name).copied();
            held.endpoints = endpoints::endpoints(
                &held.cluster.name,
                &held.backend,
                Sources { index, reachable, local, by_cluster_ip: *by_cluster_ip },
                limit,
            );
        }
        *limits = new;
    }

    /// The clusters by name, and then their endpoints.
    pub(super) fn resources(&self) -> impl Iterator<Item = &Resource> {
        let all = || self.counted.by_name.values();
        all().map(|held| &held.cluster).chain(all().filter_map(|held| held.endpoints.as_ref()))
    }

    /// Forgets all but which Services it no longer uses.
    pub(super) fn clear(&mut self) {
        let Counted { feeds, mut touched, .. } = mem::take(self).counted;
        touched.extend(feeds.keys().cloned());
        self.counted.touched = touched;
    }

    /// The endpoints that differ now that the Service's slices have changed.
    pub(super) fn refresh(&mut self, service: &ObjectKey, index: &Index, local: bool) -> Vec<Resource> {
        let mut changed = Vec::new();
        for name in self.counted.feeds.get(service) {
            let Some(held) = self.counted.by_name.get_mut(name) else { continue };
            let limit = self.counted.limits.get(name).copied();
            let fresh = endpoints::endpoints(
                &held.cluster.name,
                &held.backend,
                Sources {
                    index,
                    reachable: &self.counted.reachable,
                    local,
                    by_cluster_ip: self.counted.by_cluster_ip,
                },
                limit,
            );
            if fresh != held.endpoints {
                changed.extend(fresh.clone());
                held.endpoints = fresh;
            }
        }
        changed
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &ObjectKey> {
        self.counted.feeds.keys()
    }

    /// The Services that may have joined or left those since the last call, each with whether it is one now.
    pub(crate) fn take_service_changes(&mut self) -> Vec<(ObjectKey, bool)> {
        let touched = mem::take(&mut self.counted.touched).into_iter();
        touched.map(|service| (service.clone(), !self.counted.feeds.get(&service).is_empty())).collect()
    }
}

impl Counted {
    /// A backend that differs from the one of its name replaces it, since all that one's users are about to go.
    fn acquire(&mut self, scope: Scope, index: &Index, backend: &Arc<Backend>) {
        if let Some(held) = self.by_name.get_mut(&backend.name).filter(|held| held.backend == *backend) {
            held.users += 1;
            return;
        }
        let users = self.remove(&backend.name) + 1;
        for port in backend.target.services() {
            self.feeds.insert(port.service.clone(), backend.name.clone());
            self.touched.push(port.service.clone());
        }
        let cluster = cluster::cluster(scope, backend);
        let limit = self.limits.get(&backend.name).copied();
        let sources = Sources {
            index,
            reachable: &self.reachable,
            local: scope.options.local.is_some(),
            by_cluster_ip: self.by_cluster_ip,
        };
        let endpoints = endpoints::endpoints(&cluster.name, backend, sources, limit);
        let held = Cluster { backend: backend.clone(), users, cluster, endpoints };
        self.by_name.insert(backend.name.clone(), Box::new(held));
    }

    fn release(&mut self, backend: &Backend) {
        match self.by_name.get_mut(&backend.name) {
            Some(held) if held.users > 1 => held.users -= 1,
            _ => drop(self.remove(&backend.name)),
        }
    }

    /// Returns how many users it had.
    fn remove(&mut self, name: &Arc<str>) -> usize {
        let Some(held) = self.by_name.remove(name) else { return 0 };
        for port in held.backend.target.services() {
            if self.feeds.remove(&port.service, name) {
                self.touched.push(port.service.clone());
            }
        }
        held.users
    }
}
