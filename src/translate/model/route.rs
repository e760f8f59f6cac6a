//! A route of any kind, apart from the listeners that it is attached to.

use std::sync::Arc;

use super::{Backend, Hostname, Weighted, http, policy::Policies};

#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    /// `KIND/NAMESPACE/NAME`, for logs and statistics.
    pub name: String,
    /// At least one, as the route has them: they are not yet narrowed to a listener's.
    pub hostnames: Vec<Hostname>,
    pub rules: Rules,
    /// Every backend that the rules and their policies name.
    pub backends: Vec<Arc<Backend>>,
    /// Of [`Rules::Stream`]. Every other rule has its own.
    pub policies: Policies,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Rules {
    /// Of an HTTPRoute or a GRPCRoute, in the order written.
    Http(Vec<http::Entry>),
    /// Of a TLSRoute, a TCPRoute or a UDPRoute. With no share, all is refused.
    Stream(Vec<Weighted>),
}

impl Route {
    pub fn new(name: String, hostnames: Vec<Hostname>, rules: Rules) -> Self {
        let backends = match &rules {
            Rules::Http(entries) => entries.iter().flat_map(|entry| entry.rule.backends()).cloned().collect(),
            Rules::Stream(shares) => shares.iter().filter_map(|share| share.backend.clone()).collect(),
        };
        Self { name, hostnames, rules, backends: Vec::new(), policies: Policies::default() }
            .with_backends(backends)
    }

    pub(crate) fn with_backends(mut self, more: Vec<Arc<Backend>>) -> Self {
        self.backends.extend(more);
        self.backends.sort_by(|a, b| a.name.cmp(&b.name));
        self.backends.dedup_by(|a, b| a.name == b.name);
        self.backends.shrink_to_fit();
        self
    }

    pub fn namespace(&self) -> &str {
        self.name.split('/').nth(1).unwrap_or_default()
    }

    pub fn entries(&self) -> &[http::Entry] {
        match &self.rules {
            Rules::Http(entries) => entries,
            Rules::Stream(_) => &[],
        }
    }

    pub fn shares(&self) -> &[Weighted] {
        match &self.rules {
            Rules::Http(_) => &[],
            Rules::Stream(shares) => shares,
        }
    }
}
