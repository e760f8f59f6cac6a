//! The identities of fleets and of the Envoys in them.

use std::{
    fmt,
    ops::{Range, RangeInclusive},
    str::FromStr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::key::{NameError, ObjectKey, is_object_name, serde_as_text};

/// The ports that every Envoy keeps for itself, such as those for readiness and metrics.
pub(crate) const RESERVED_PORTS: RangeInclusive<u16> = 19_000..=19_009;

/// The indexes of shared fleets that take one Gateway each, which an operator has moved there.
pub(crate) const ALONE_INDEXES: Range<u32> = 1_000_000..10_000_000;

/// A set of identical Envoys with one configuration.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum FleetId {
    /// Written `CLASS:INDEX`.
    Shared { class: Arc<str>, index: u32 },
    /// Written as its Gateway's `NAMESPACE/NAME`.
    Dedicated(ObjectKey),
    /// A class's edge, on which no Gateway is placed. Written `CLASS:edge`.
    Edge(Arc<str>),
}

impl FleetId {
    /// `None` unless it is a shared fleet.
    pub fn shared_class(&self) -> Option<&str> {
        if let Self::Shared { class, .. } = self { Some(class) } else { None }
    }

    pub fn is_alone(&self) -> bool {
        matches!(self, Self::Shared { index, .. } if *index >= ALONE_INDEXES.start)
    }

    /// Where the fleet's pods and Services live, given Berth's own namespace.
    pub fn namespace<'a>(&'a self, own: &'a str) -> &'a str {
        match self {
            Self::Shared { .. } | Self::Edge(_) => own,
            Self::Dedicated(gateway) => &gateway.namespace,
        }
    }
}

impl fmt::Display for FleetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared { class, index } => write!(f, "{class}:{index}"),
            Self::Dedicated(gateway) => write!(f, "{gateway}"),
            Self::Edge(class) => write!(f, "{class}:edge"),
        }
    }
}

impl fmt::Debug for FleetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for FleetId {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let fleet = match text.split_once(':') {
            Some((class, "edge")) if is_object_name(class) => Some(Self::Edge(class.into())),
            Some((class, index)) if is_object_name(class) => {
                index.parse().ok().map(|index| Self::Shared { class: class.into(), index })
            }
            None if text.contains('/') => text.parse().ok().map(Self::Dedicated),
            _ => None,
        };
        fleet.ok_or_else(|| NameError::new(text, "a fleet: CLASS:INDEX, CLASS:edge, or NAMESPACE/GATEWAY"))
    }
}

serde_as_text!(FleetId);

/// One Envoy, written `FLEET/POD`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct NodeId {
    pub fleet: FleetId,
    pub pod: Arc<str>,
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.fleet, self.pod)
    }
}

impl FromStr for NodeId {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        match text.rsplit_once('/') {
            Some((fleet, pod)) if is_object_name(pod) => Ok(Self { fleet: fleet.parse()?, pod: pod.into() }),
            _ => Err(NameError::new(text, "a node ID: FLEET/POD")),
        }
    }
}

serde_as_text!(NodeId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_ids_read_back_as_written() {
        for text in ["berth:0/envoy-1", "team-a/web/envoy-1", "a.b:12/x", "berth-edge:edge/x"] {
            assert_eq!(text.parse::<NodeId>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_node_ids_are_refused() {
        for text in ["", "berth/envoy", "berth:x/envoy", "berth:0/", "a/b/c/d", "a/b:0/c"] {
            assert!(text.parse::<NodeId>().is_err(), "{text}");
        }
    }
}
