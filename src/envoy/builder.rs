//! One Gateway's model and container ports in; all its resources out, re-encoding only what changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    GatewayConfig, Resource, cluster, endpoints, listener,
    memo::Memo,
    route_table::{EncodedRoutes, route_tables},
    scope::Scope,
    security, stream, tls,
};
use crate::{
    index::Index,
    key::{ListenerPort, ObjectKey, PortMap},
    model::{self, Backend, Certificate, Listener, Options, Protocol, Trust},
};

/// What is kept of a Gateway between builds. Its owner must pass on every change of EndpointSlices for the
/// Services that it [uses](Builder::services).
#[derive(Debug, Default)]
pub struct Builder {
    options: Option<Options>,
    routes: EncodedRoutes,
    clusters: Memo<Arc<str>, Cluster>,
    /// The backends, by name, that take their endpoints from each Service.
    feeds: HashMap<ObjectKey, BTreeSet<Arc<str>>>,
    /// The Services that may have joined or left `feeds`.
    touched: Vec<ObjectKey>,
}

#[derive(Debug)]
struct Cluster {
    backend: Arc<Backend>,
    cluster: Resource,
    endpoints: Option<Resource>,
}

impl Builder {
    /// Ports that `ports` lacks are left out. The stamp is the caller's to set.
    pub fn build(
        &mut self,
        gateway: &ObjectKey,
        model: &model::Gateway,
        ports: &PortMap,
        index: &Index,
    ) -> GatewayConfig {
        if self.options.as_ref() != Some(&model.options) {
            self.start_over();
            self.options = Some(model.options.clone());
        }
        let scope = Scope { gateway, options: &model.options };
        let mut build =
            Build { builder: self, scope, index, config: GatewayConfig::default(), secrets: BTreeMap::new() };
        for (port, listeners) in &model.ports {
            if let Some(container_port) = ports.get(port) {
                build.port(*port, *container_port, listeners);
            }
        }
        if !build.config.ports.is_empty() {
            model.collectors.iter().for_each(|collector| build.backend(collector));
        }
        let Build { mut config, secrets, .. } = build;
        config.resources.extend(secrets.into_values());
        let served = model.ports.iter().filter(|(port, _)| ports.contains_key(port));
        config.resources.extend(security::resources(scope, served.flat_map(|(_, listeners)| listeners)));
        self.routes.sweep(|_| {});
        self.clusters.sweep(|cluster| unfeed(&mut self.feeds, &mut self.touched, &cluster.backend));
        config
    }

    /// Forgets all that was encoded.
    pub fn start_over(&mut self) {
        let touched = self.feeds.drain().map(|(service, _)| service).chain(self.touched.drain(..)).collect();
        *self = Self { touched, ..Self::default() };
    }

    /// The endpoints that differ now that the Service's slices have changed.
    pub fn refresh(&mut self, service: &ObjectKey, index: &Index) -> Vec<Resource> {
        let mut changed = Vec::new();
        let local = self.options.as_ref().is_some_and(|options| options.local.is_some());
        for name in self.feeds.get(service).into_iter().flatten() {
            let Some(held) = self.clusters.held_mut(name) else { continue };
            let fresh = endpoints::endpoints(&held.cluster.name, &held.backend, index, local);
            if fresh != held.endpoints {
                changed.extend(fresh.clone());
                held.endpoints = fresh;
            }
        }
        changed
    }

    /// The Services whose endpoints it has.
    pub fn services(&self) -> impl Iterator<Item = &ObjectKey> {
        self.feeds.keys()
    }

    /// The Services that may have joined or left those since the last call, each with whether it is one now.
    pub fn take_service_changes(&mut self) -> Vec<(ObjectKey, bool)> {
        let touched = std::mem::take(&mut self.touched).into_iter();
        touched.map(|service| (service.clone(), self.feeds.contains_key(&service))).collect()
    }
}

fn unfeed(
    feeds: &mut HashMap<ObjectKey, BTreeSet<Arc<str>>>,
    touched: &mut Vec<ObjectKey>,
    backend: &Backend,
) {
    for port in backend.target.services() {
        if feeds.get_mut(&port.service).is_some_and(|names| names.remove(&backend.name) && names.is_empty()) {
            feeds.remove(&port.service);
            touched.push(port.service.clone());
        }
    }
}

/// One build under way.
struct Build<'a> {
    builder: &'a mut Builder,
    scope: Scope<'a>,
    index: &'a Index,
    config: GatewayConfig,
    secrets: BTreeMap<String, Resource>,
}

impl Build<'_> {
    fn port(&mut self, port: ListenerPort, container_port: u16, listeners: &[Listener]) {
        let listener = listener::listener(self.scope, port, container_port, listeners);
        self.config.ports.insert(listener.name.clone(), container_port);
        self.config.resources.push(listener);
        self.config.resources.extend(route_tables(self.scope, port, listeners, &mut self.builder.routes));
        for listener in listeners {
            let routes = match &listener.protocol {
                Protocol::Udp => {
                    self.backend(&Arc::new(stream::udp_pool(port, listener)));
                    continue;
                }
                Protocol::Tcp => &listener.routes[..listener.routes.len().min(1)],
                Protocol::Https(termination) | Protocol::TlsTerminate(termination) => {
                    termination.certificates.iter().for_each(|certificate| self.certificate(certificate));
                    termination.clients.iter().for_each(|clients| self.trust(&clients.trust));
                    &listener.routes
                }
                Protocol::Http | Protocol::TlsPassthrough | Protocol::Closed => &listener.routes,
            };
            routes.iter().flat_map(|route| &route.backends).for_each(|backend| self.backend(backend));
        }
    }

    fn backend(&mut self, backend: &Arc<Backend>) {
        let Builder { clusters, feeds, touched, .. } = &mut *self.builder;
        if clusters.is_used(&backend.name) {
            return;
        }
        let (scope, index) = (self.scope, self.index);
        let holds = |held: &Cluster| Arc::ptr_eq(&held.backend, backend) || held.backend == *backend;
        let held = clusters.get(backend.name.clone(), holds, |old| {
            old.inspect(|old| unfeed(feeds, touched, &old.backend));
            for port in backend.target.services() {
                feeds.entry(port.service.clone()).or_default().insert(backend.name.clone());
                touched.push(port.service.clone());
            }
            let cluster = cluster::cluster(scope, backend);
            let endpoints =
                endpoints::endpoints(&cluster.name, backend, index, scope.options.local.is_some());
            Cluster { backend: backend.clone(), cluster, endpoints }
        });
        self.config.resources.push(held.cluster.clone());
        self.config.resources.extend(held.endpoints.clone());
        if let Some(tls) = &backend.tls {
            tls.trust.iter().for_each(|trust| self.trust(trust));
            scope.options.client_certificate.iter().for_each(|certificate| self.certificate(certificate));
        }
    }

    fn certificate(&mut self, certificate: &Certificate) {
        let name = self.scope.certificate(certificate);
        self.secrets.entry(name).or_insert_with_key(|name| tls::certificate_secret(name, certificate));
    }

    fn trust(&mut self, trust: &Trust) {
        self.secrets.entry(self.scope.trust(trust)).or_insert_with_key(|name| tls::trust_secret(name, trust));
    }
}
