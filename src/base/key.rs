//! The names by which every stage refers to objects and ports.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// A namespace and a name. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ObjectKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectKey {
    pub fn new(namespace: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn cluster_scoped(name: impl Into<Arc<str>>) -> Self {
        Self { namespace: Arc::default(), name: name.into() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that does not have the form of the name it was read as.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct NameError {
    text: String,
    expected: &'static str,
}

impl NameError {
    pub fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), expected }
    }
}

/// Whether `text` has the length and alphabet of a Kubernetes object's name.
pub(crate) fn is_object_name(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-' || b == b'.')
}

impl FromStr for ObjectKey {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        match text.split_once('/') {
            Some((namespace, name)) if is_object_name(namespace) && is_object_name(name) => {
                Ok(Self::new(namespace, name))
            }
            None if is_object_name(text) => Ok(Self::cluster_scoped(text)),
            _ => Err(NameError::new(text, "NAMESPACE/NAME")),
        }
    }
}

/// Lets a type with `Display` and `FromStr` be serialised as that text.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }

        impl TryFrom<String> for $type {
            type Error = <$type as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
    };
}
pub(crate) use serde_as_text;

serde_as_text!(ObjectKey);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    Tcp,
    Udp,
}

impl Transport {
    /// The spelling of a Service port's `protocol`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        }
    }
}

/// A port as a Gateway's owner wrote it, and as clients dial it: `TCP/80`. Listeners that share one
/// share an Envoy listener and a container port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ListenerPort {
    pub transport: Transport,
    pub number: u16,
}

impl ListenerPort {
    pub const fn tcp(number: u16) -> Self {
        Self { transport: Transport::Tcp, number }
    }

    pub const fn udp(number: u16) -> Self {
        Self { transport: Transport::Udp, number }
    }
}

impl fmt::Display for ListenerPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.transport.as_str(), self.number)
    }
}

impl FromStr for ListenerPort {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let parsed = text.split_once('/').map(|(transport, number)| (transport, number.parse::<u16>()));
        match parsed {
            Some(("TCP", Ok(number @ 1..))) => Ok(Self::tcp(number)),
            Some(("UDP", Ok(number @ 1..))) => Ok(Self::udp(number)),
            _ => Err(NameError::new(text, "a port such as TCP/80")),
        }
    }
}

serde_as_text!(ListenerPort);

/// A port that an Envoy binds. On a dedicated fleet, TCP and UDP listeners can have the same number.
pub type ContainerPort = (Transport, u16);

/// The container port behind each of a Gateway's listener ports.
pub type PortMap = std::collections::BTreeMap<ListenerPort, u16>;

pub(crate) fn is_dns_name(text: &str) -> bool {
    is_object_name(text) && text.split('.').all(|label| !label.is_empty())
}
