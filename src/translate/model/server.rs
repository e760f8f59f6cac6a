//! The servers of a backend that a tenant gave by name or address, and not as a Service.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use super::ServicePort;
use crate::api::Kind;

/// Of one name's. Each name is charged for this many, so that no answer of DNS changes what a route costs.
pub(crate) const MOST_ADDRESSES: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct Server {
    /// Its own name, without a final dot.
    pub hostname: Option<String>,
    pub location: Location,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Location {
    /// The name was a Service's.
    Service(ServicePort),
    Outside(Arc<Outside>),
}

/// It means the same on every Gateway, but which of its addresses may be used does not.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outside {
    /// Where it was written, for messages.
    pub origin: String,
    /// That of its author. With none, namespaces share it, and it may lead to no pod or Service at all.
    pub namespace: Option<Arc<str>>,
    /// A ReferenceGrant from any of these opens another namespace's addresses to it.
    pub grantees: &'static [Kind],
    /// The class's `tenants.backends` must allow it.
    pub needs_class: bool,
    /// An IP address, or a name without a final dot.
    pub host: String,
    pub port: u16,
}

/// The addresses that a Gateway may connect to for each, sorted.
pub(crate) type Reachable = BTreeMap<Arc<Outside>, Vec<IpAddr>>;

impl Server {
    pub(crate) fn outside(outside: Outside) -> Self {
        let hostname = outside.address().is_none().then(|| outside.host.clone());
        Self { hostname, location: Location::Outside(Arc::new(outside)) }
    }

    /// Its name, or else its address.
    pub(crate) fn authority(&self) -> Option<String> {
        self.hostname.clone().or_else(|| match &self.location {
            Location::Outside(outside) => Some(SocketAddr::new(outside.address()?, outside.port).to_string()),
            Location::Service(_) => None,
        })
    }
}

impl Outside {
    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|address: IpAddr| address.to_canonical())
    }

    pub(crate) fn most_addresses(&self) -> usize {
        if self.address().is_some() { 1 } else { MOST_ADDRESSES }
    }
}
