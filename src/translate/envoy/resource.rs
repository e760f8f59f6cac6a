//! An encoded Envoy resource, which is all that `xds` knows of translation.

use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::zones::Zoned;
use crate::base::{
    digest::digest,
    key::{ContainerPort, ObjectKey},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ResourceKind {
    Cluster,
    Endpoints,
    Secret,
    /// The configuration of an HTTP filter, which can change without draining its listeners.
    Filter,
    Listener,
    Routes,
}

impl ResourceKind {
    pub const ALL: [Self; 6] =
        [Self::Cluster, Self::Endpoints, Self::Secret, Self::Filter, Self::Listener, Self::Routes];

    pub fn type_url(self) -> &'static str {
        match self {
            Self::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Self::Endpoints => "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
            Self::Secret => "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret",
            Self::Filter => "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig",
            Self::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
            Self::Routes => "type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
        }
    }
}

/// A hash of a resource's bytes, and so the same on every replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version(pub u64);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Its name starts with its Gateway's `NAMESPACE/NAME/`. A cluster's endpoints have the cluster's name.
#[derive(Clone, PartialEq, Eq)]
pub struct Resource {
    pub kind: ResourceKind,
    pub name: Arc<str>,
    pub version: Version,
    pub body: Bytes,
    /// For endpoints that each Envoy gets in an order of its own. The version covers it.
    pub zoned: Option<Arc<Zoned>>,
}

impl Resource {
    /// `body` must be in canonical form, or replicas would disagree on the version.
    pub fn new(kind: ResourceKind, name: impl Into<Arc<str>>, body: impl Into<Bytes>) -> Self {
        let body = body.into();
        Self { kind, name: name.into(), version: Version(digest([&body])), body, zoned: None }
    }

    pub(super) fn with_zones(self, zoned: Zoned) -> Self {
        if !zoned.needs_place() {
            return Self::new(self.kind, self.name, zoned.arrange(&self.body, &Default::default()));
        }
        let version = Version(digest([&self.body[..], serde_json::json!(zoned).to_string().as_bytes()]));
        Self { version, zoned: Some(Arc::new(zoned)), ..self }
    }

    /// What a Gateway's resources are sorted by.
    pub(crate) fn place(&self) -> (ResourceKind, &str) {
        (self.kind, &self.name)
    }
}

/// Leaves out the body, which may hold a private key.
impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} at {}", self.kind, self.name, self.version)
    }
}

/// The Gateway that a resource's name says it belongs to.
pub fn owner_of(resource_name: &str) -> Option<ObjectKey> {
    let mut parts = resource_name.splitn(3, '/');
    let (namespace, name, _rest) = (parts.next()?, parts.next()?, parts.next()?);
    Some(ObjectKey::new(namespace, name))
}

/// All of one Gateway's resources, complete in themselves: none refers to anything outside the set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GatewayConfig {
    /// Stands for the Gateway's generation and the listeners that are served. Envoys' reports repeat it, so
    /// the leader can tell what they accepted without building it. Routes and endpoints do not change it.
    pub stamp: u64,
    /// The container port of each listener resource.
    pub ports: BTreeMap<Arc<str>, ContainerPort>,
    pub resources: Vec<Resource>,
}
