//! What keeps a client on one backend of a rule or a route: a session, or a hash of its requests.

use std::{sync::Arc, time::Duration};

use crate::translate::model::{
    Backend, BackendProtocol, Route, Target,
    http::Rule,
    policy::Policies,
    traffic::{Balancer, HashKey},
};

/// A rule's `sessionPersistence`.
#[derive(Debug, Clone, PartialEq)]
pub enum Session {
    Cookie {
        /// If absent, one is made from the names of the route and the rule.
        name: Option<String>,
        path: String,
        /// Whole seconds, above zero.
        lifetime: Option<Duration>,
    },
    /// With its name in lower case.
    Header(String),
}

impl Session {
    /// The bytes of text in it.
    pub(crate) fn text_size(&self) -> usize {
        match self {
            Self::Cookie { name, path, .. } => name.as_ref().map_or(0, String::len) + path.len(),
            Self::Header(name) => name.len(),
        }
    }
}

impl Policies {
    /// Empty unless the load balancer is a consistent hash.
    pub(crate) fn hash_keys(&self) -> &[HashKey] {
        match self.traffic.as_ref().and_then(|traffic| traffic.upstream.balancer.as_ref()) {
            Some(Balancer::Hash { keys, .. }) => keys,
            _ => &[],
        }
    }
}

impl Rule {
    /// The keys whose hash chooses among its backends. A session makes that choice itself.
    pub(crate) fn backend_hash_keys(&self) -> &[HashKey] {
        if self.destinations.len() > 1 && self.session.is_none() { self.policies.hash_keys() } else { &[] }
    }

    /// Whether each backend is served by Envoy routes of its own.
    pub(crate) fn splits_by_backend(&self) -> bool {
        self.destinations.iter().any(|destination| self.session.is_some() || destination.filters.is_some())
    }

    /// Whether each of its Envoy routes comes twice: for clients that are bound to a backend, and for new ones.
    pub(crate) fn tells_new_clients_apart(&self) -> bool {
        self.session.is_some() || matches!(self.backend_hash_keys(), [HashKey::Cookie { ttl: Some(_), .. }])
    }

    /// How many of Envoy's routes repeat each of its matches for that.
    pub(crate) fn affinity_routes(&self) -> usize {
        let branches = if self.session.is_some() { self.destinations.len().max(1) } else { 1 };
        if self.tells_new_clients_apart() { 2 * branches } else { 1 }
    }
}

impl Route {
    /// Envoy's TCP proxy draws among weighted clusters at random, so backends that a hash chooses among get one cluster
    /// together. Those that need settings of their own cannot share one.
    pub(crate) fn pooled_for_hash(mut self) -> Self {
        let is_plain = |backend: &Arc<Backend>| {
            backend.protocol == BackendProtocol::Tcp
                && backend.tls.is_none()
                && matches!(backend.target, Target::Service(_))
        };
        if self.shares().len() > 1
            && !self.policies.hash_keys().is_empty()
            && self.backends.iter().all(is_plain)
            && let Some((first, policy)) = self.backends.first().zip(self.policies.traffic.as_ref())
        {
            let name = format!("pool/{}/policy/{}", self.name, policy.name).into();
            self.backends =
                vec![Arc::new(Backend { name, target: Target::pool(self.shares()), ..(**first).clone() })];
        }
        self
    }

    /// The one cluster that stands for all its shares, if it has such.
    pub(crate) fn pool(&self) -> Option<&Backend> {
        self.backends
            .iter()
            .map(|backend| &**backend)
            .find(|backend| matches!(backend.target, Target::Pool(_)))
    }
}
