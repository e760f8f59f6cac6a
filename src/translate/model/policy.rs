//! The policies in force at one place, and the values that several kinds of policy hold.

use std::{ops::Deref, sync::Arc};

use super::{http::Regex, security::Security, traffic::Traffic};

/// One policy, or several merged.
#[derive(Debug, Clone)]
pub struct Applied<T> {
    /// `NAMESPACE/NAME`. Those of several policies on one target are joined by `,`, and those of a merge by `+`, the
    /// most specific first. Within a Gateway, equal names mean equal values.
    pub name: Arc<str>,
    /// More specific policies apply as well as it, not in its place.
    pub enforced: bool,
    pub value: T,
}

impl<T> Applied<T> {
    /// Whether every policy in it is of this namespace.
    pub(crate) fn is_from(&self, namespace: &str) -> bool {
        self.name.split([',', '+']).all(|name| name.split('/').next() == Some(namespace))
    }
}

impl<T: PartialEq> PartialEq for Applied<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.name == other.name && self.enforced == other.enforced && self.value == other.value)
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
}

impl Policies {
    pub fn is_empty(&self) -> bool {
        self.traffic.is_none() && self.security.is_empty()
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
