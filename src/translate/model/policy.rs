//! The policies in force at one place, and the values that several kinds of policy hold.

use std::{ops::Deref, sync::Arc};

use super::{
    http::Regex,
    security::{Extensions, Processor, Security},
    traffic::Traffic,
};
use crate::base::key::ObjectKey;

/// One policy, or several merged.
#[derive(Debug, Clone)]
pub struct Applied<T> {
    /// `NAMESPACE/NAME`. Those of several policies on one target are joined by `,`, and those of a merge by `+`, the
    /// most specific first. Within a Gateway, equal names mean equal values. A class's policies are the same for
    /// the whole Gateway, and are named only where it has no other, after [`OF_CLASS`]. So they rename no cluster.
    pub name: Arc<str>,
    /// More specific policies apply as well as it, not in its place.
    pub enforced: bool,
    /// Enforced values that take the place of a rule's own.
    pub(crate) outranks: Outranks,
    /// Every policy that has a part in it, in order of precedence.
    pub(crate) policies: Box<[ObjectKey]>,
    pub(crate) origins: Box<[Origin]>,
    pub value: T,
}

pub(crate) const OF_CLASS: &str = "class:";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Outranks {
    pub request_timeout: bool,
    pub retry: bool,
}

/// A value in force, and the policy that it came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    pub field: Box<str>,
    /// Empty where it is not shown.
    pub value: Box<str>,
    pub policy: ObjectKey,
}

impl<T> Applied<T> {
    /// Settings that Berth itself makes.
    pub(crate) fn unwritten(name: &str, value: T) -> Self {
        let (outranks, policies, origins) = Default::default();
        Self { name: name.into(), enforced: false, outranks, policies, origins, value }
    }

    /// Whether every policy in it is of this namespace, or the class's.
    pub(crate) fn is_from(&self, namespace: &str) -> bool {
        self.name.starts_with(OF_CLASS)
            || self.name.split([',', '+']).all(|name| name.split('/').next() == Some(namespace))
    }
}

impl<T: PartialEq> PartialEq for Applied<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || ((&self.name, self.enforced, self.outranks) == (&other.name, other.enforced, other.outranks)
                && (&self.policies, &self.origins, &self.value)
                    == (&other.policies, &other.origins, &other.value))
    }
}

impl<T> Deref for Applied<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policies {
    pub traffic: Option<Arc<Applied<Traffic>>>,
    /// The enforced ones, outermost first, and then the most specific. A request must pass them all.
    pub security: Vec<Arc<Applied<Security>>>,
    /// In the same order.
    pub extensions: Vec<Arc<Applied<Extensions>>>,
}

impl Policies {
    pub fn is_empty(&self) -> bool {
        self.traffic.is_none() && self.security.is_empty() && self.extensions.is_empty()
    }

    /// In the order in which a request passes them.
    pub(crate) fn processors(&self) -> impl Iterator<Item = &Processor> {
        self.extensions.iter().flat_map(|layer| &layer.processors)
    }

    /// The guard whose providers can be in its route table's own filter, which runs after all that are enforced.
    pub(crate) fn last_verifier(&self) -> Option<&Arc<Applied<Security>>> {
        let mut guards = self.security.iter().rev().filter(|layer| layer.guards());
        guards.find(|layer| layer.jwt.is_some() || layer.enforced).filter(|layer| layer.jwt.is_some())
    }

    /// Tells the combinations of one Gateway apart.
    pub fn names(&self) -> (Option<&str>, Vec<&str>) {
        let traffic = self.traffic.as_ref().map(|traffic| &*traffic.name);
        (traffic, self.security.iter().map(|layer| &*layer.name).collect())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum TextMatch {
    Exact(String),
    Prefix(String),
    Suffix(String),
    Regex(Regex),
}

/// Each is the kernel's if absent. Times are in seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Keepalive {
    pub probes: Option<u32>,
    pub idle_time: Option<u32>,
    pub interval: Option<u32>,
}

/// Each is Berth's default if absent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Http2 {
    pub stream_window: Option<u32>,
    pub connection_window: Option<u32>,
    pub max_streams: Option<u32>,
    /// A malformed message ends only its stream.
    pub spares_connection: bool,
}
