//! `HostnameClaim`, which says which namespace owns a hostname or a port of a shared address.
//!
//! The CRD is generated from these types, and their comments are its descriptions.

use std::{cmp::Ordering, fmt, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{DecodeError, Spec, field};
use crate::base::{
    key::{ListenerPort, ObjectKey, is_dns_name},
    names,
};

/// A name or a wildcard in lower case.
pub(crate) const HOSTNAME: &str = r"^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

section! {
    /// Gives a hostname or a port of one shared address to a namespace. Berth makes one on first use. An operator's
    /// comes before Berth's, and may have any name.
    #[schemars(extend("required" = ["scope"], "x-kubernetes-validations" = [
        {"rule": "has(self.hostname) != has(self.port)", "message": "set either hostname or port"},
        {"rule": "has(self.port) || !has(self.protocol)", "message": "protocol needs port"},
    ]))]
    HostnameClaimSpec {
        /// The shared address: the name of an edge's GatewayClass, or NAMESPACE/NAME of a Gateway.
        #[schemars(regex(pattern = r"^([-a-z0-9]+/)?[-.a-z0-9]+$"), length(max = 317))]
        scope: String,
        /// A name, or a wildcard such as *.team-a.example.com, which covers every name below it. A lone * covers no name,
        /// and lets a ListenerSet have listeners without a hostname.
        #[schemars(regex(pattern = r"^(\*|(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$"), length(max = 253))]
        hostname: String,
        /// A port, such as TCP/5432 or UDP/53.
        #[schemars(regex(pattern = r"^(TCP|UDP)/[1-9][0-9]{0,4}$"), length(max = 9))]
        port: String,
        /// What the port is for. Every namespace may use a port for HTTP or for TLS, which includes HTTPS. Any other port is
        /// its namespace's alone.
        protocol: PortProtocol,
        /// Other namespaces have used the port too, so its namespace cannot change its protocol.
        shared: bool,
        /// The owner. Without one, no namespace may use the hostname.
        #[schemars(regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"), length(max = 63))]
        namespace: String,
        /// Who made the claim. Berth never releases an Operator's, which is the default. It makes a FirstUse claim when a name
        /// is first used, and a Wildcard claim for a name below an operator's wildcard, which ends with that wildcard.
        origin: Origin,
        /// When the claim was first made, which Berth fills in. Unlike the creation time, it survives a restore.
        #[schemars(extend("format" = "date-time"))]
        since: String,
        /// Berth sets this when nothing uses its claim any more, and deletes the claim at this time.
        #[schemars(extend("format" = "date-time"))]
        quarantined_until: String,
    }
}

section! {
    /// What Berth has seen of the claim.
    HostnameClaimStatus {
        /// The first few objects of other namespaces that are refused because of it.
        refused: Vec<String>,
    }
}

words!(Origin { Operator, FirstUse, Wildcard });
words!(
    #[derive(Hash)]
    PortProtocol { HTTP, TLS, TCP, UDP }
);

impl PortProtocol {
    /// Whether listeners can share the port, and be told apart by hostname.
    pub(crate) fn has_hostnames(self) -> bool {
        matches!(self, Self::HTTP | Self::TLS)
    }
}

/// What can be claimed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Claimable {
    /// An edge's class, or a Gateway.
    pub scope: ObjectKey,
    /// A hostname, a wildcard, `*`, or a port such as `TCP/5432`.
    pub name: Arc<str>,
}

impl Claimable {
    pub(crate) fn new(scope: &ObjectKey, name: impl fmt::Display) -> Self {
        Self { scope: scope.clone(), name: name.to_string().into() }
    }

    pub(crate) fn is_port(&self) -> bool {
        self.name.contains('/')
    }

    /// For a wildcard, the ending of every name that it covers.
    pub(crate) fn ending(&self) -> Option<&str> {
        self.name.strip_prefix('*').filter(|ending| !ending.is_empty())
    }

    /// The wildcards that cover it, but for itself, from the broadest to the narrowest.
    pub(crate) fn wildcards(&self) -> impl Iterator<Item = Self> {
        let name = self.name.strip_prefix("*.").unwrap_or(&self.name);
        name.rmatch_indices('.').map(|(at, _)| Self::new(&self.scope, format_args!("*{}", &name[at..])))
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.scope == other.scope
            && self.ending().map_or(self.name == other.name, |ending| other.name.ends_with(ending))
    }

    /// The name of the HostnameClaim that Berth makes. Two leaders choose the same, so only one can create it.
    pub fn object_name(&self) -> String {
        let readable = self.name.replacen('*', "wildcard", 1).to_ascii_lowercase();
        names::object_name(&readable, &format!("{} {}", self.scope, self.name))
    }
}

/// By the names' text backwards, so that all that a wildcard covers is together.
impl Ord for Claimable {
    fn cmp(&self, other: &Self) -> Ordering {
        self.scope.cmp(&other.scope).then_with(|| self.name.bytes().rev().cmp(other.name.bytes().rev()))
    }
}

impl PartialOrd for Claimable {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// All that decides who owns something.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Ownership {
    pub claimed: Claimable,
    pub namespace: Option<Arc<str>>,
    pub protocol: Option<PortProtocol>,
    pub is_shared: bool,
    pub origin: Origin,
    pub since: Option<Timestamp>,
}

impl Ownership {
    pub(crate) fn is_automatic(&self) -> bool {
        self.origin != Origin::Operator
    }

    pub(crate) fn is_for(&self, namespace: &str) -> bool {
        self.namespace.as_deref() == Some(namespace)
    }

    /// A claim that has no time yet is the newest.
    pub(crate) fn age(&self) -> Timestamp {
        self.since.unwrap_or(Timestamp::MAX)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct HostnameClaim {
    pub(crate) ownership: Arc<Ownership>,
    pub(crate) quarantined_until: Option<Timestamp>,
    pub(crate) refused: Vec<String>,
    /// That of the installation which made it.
    pub(crate) controller: Option<Box<str>>,
}

impl Spec for HostnameClaim {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let spec: HostnameClaimSpec = field(object, "spec")?;
        let invalid =
            |name: &str| DecodeError { field: format!("spec.{name}"), cause: "is not valid".into() };
        let scope = spec.scope.and_then(|text| text.parse().ok()).ok_or_else(|| invalid("scope"))?;
        let claimed = match (spec.hostname, spec.port) {
            (Some(name), None) if name == "*" || is_dns_name(name.strip_prefix("*.").unwrap_or(&name)) => {
                Claimable::new(&scope, name)
            }
            (None, Some(port)) => {
                Claimable::new(&scope, port.parse::<ListenerPort>().map_err(|_| invalid("port"))?)
            }
            _ => return Err(invalid("hostname")),
        };
        let time = |text: Option<String>| text?.parse().ok();
        let ownership = Ownership {
            claimed,
            namespace: spec.namespace.map(Arc::from),
            protocol: spec.protocol,
            is_shared: spec.shared == Some(true),
            origin: spec.origin.unwrap_or(Origin::Operator),
            since: time(spec.since),
        };
        let status: HostnameClaimStatus = field(object, "status").unwrap_or_default();
        Ok(Self {
            ownership: Arc::new(ownership),
            quarantined_until: time(spec.quarantined_until),
            refused: status.refused.unwrap_or_default(),
            controller: object["metadata"]["annotations"][names::CONTROLLER_ANNOTATION]
                .as_str()
                .map(Box::from),
        })
    }
}
