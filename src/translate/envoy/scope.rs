//! The names of one Gateway's resources. Envoys hold them across an upgrade of Berth, so none may change.

use crate::{
    base::{
        digest::digest,
        key::{ListenerPort, ObjectKey},
    },
    translate::model::{Backend, Certificate, Hostname, Options, Trust, Verifiers},
};

/// Envoy splits the name of a statistic at its dots. No object's name has a `_`, so none is confused.
pub(super) fn stat_name(name: &str) -> String {
    name.replace('.', "_")
}

/// What every encoder needs to know of the Gateway.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub gateway: &'a ObjectKey,
    pub options: &'a Options,
    /// Stands for the route table that is being encoded, or whose filter chain is, if that has a filter of its own.
    pub table: Option<u64>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(gateway: &'a ObjectKey, options: &'a Options) -> Self {
        Self { gateway, options, table: None }
    }

    /// Takes the name of a route table.
    pub(super) fn within(self, routes: &str) -> Self {
        let has_filter = self.options.sharing.verifiers != Verifiers::OfGateway;
        Self { table: has_filter.then(|| digest([routes])), ..self }
    }

    /// [`Scope::table`], if its filter is in use.
    pub(super) fn verifying_table(&self) -> Option<u64> {
        self.table.filter(|_| self.options.sharing.verifiers == Verifiers::OfTable)
    }

    pub(super) fn name(&self, rest: impl std::fmt::Display) -> String {
        format!("{}/{rest}", self.gateway)
    }

    /// How a log line or a span names the Gateway.
    pub(crate) fn identity(&self) -> [(&'static str, &str); 2] {
        [("gateway_namespace", &self.gateway.namespace), ("gateway_name", &self.gateway.name)]
    }

    pub(super) fn listener(&self, port: ListenerPort) -> String {
        self.name(format_args!("{}/{}", port.transport.as_str().to_ascii_lowercase(), port.number))
    }

    /// What the statistics of a port's listener and filters start with.
    pub(super) fn stats(&self, port: ListenerPort) -> String {
        stat_name(&self.listener(port))
    }

    /// HTTP listeners share their port's routes. Each HTTPS listener has its own.
    pub(super) fn routes(&self, port: ListenerPort, https: Option<&Hostname>) -> String {
        match https {
            None => self.name(format_args!("http/{}", port.number)),
            Some(hostname) => self.name(format_args!("https/{}/{hostname}", port.number)),
        }
    }

    pub(super) fn virtual_host(&self, port: ListenerPort, label: impl std::fmt::Display) -> String {
        stat_name(&self.name(format_args!("{}/{label}", port.number)))
    }

    /// An invalid backend gets the name of a cluster that does not exist, so Envoy refuses its share.
    pub(super) fn cluster(&self, backend: Option<&Backend>) -> String {
        self.name(backend.map_or("invalid", |backend| &backend.name))
    }

    pub(super) fn certificate(&self, certificate: &Certificate) -> String {
        self.name(format_args!("certificate/{}", certificate.secret))
    }

    pub(super) fn trust(&self, trust: &Trust) -> String {
        self.name(&trust.name)
    }
}
