//! Decides whose routes a default Gateway takes.
//!
//! A route that asks for default Gateways does not know who owns them, and whoever does gets to reach its backends.
//! So a Gateway is a default only for its own namespace, unless its class names it.

use crate::{
    api::{ObjectRef, View, condition::Condition, gateway::Gateway, route::default_parent},
    translate::parameters::Parameters,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DefaultScope {
    OwnNamespace,
    Cluster,
}

impl DefaultScope {
    /// `None` for a Gateway that is no default.
    pub(super) fn of(gateway: View<Gateway>, parameters: &Parameters) -> Option<Self> {
        let is_named = || parameters.names_default_gateway(&gateway.meta.key);
        (gateway.default_scope == "All").then(|| if is_named() { Self::Cluster } else { Self::OwnNamespace })
    }

    /// Where the index lists the routes that it may take.
    pub(super) fn parent(self, gateway: &ObjectRef) -> ObjectRef {
        default_parent((self == Self::OwnNamespace).then_some(&gateway.key.namespace))
    }

    pub(crate) fn condition(self, r#type: &'static str) -> Condition {
        match self {
            Self::Cluster => {
                Condition::new(r#type, true, "AllNamespaces", "The Gateway has the default scope All")
            }
            Self::OwnNamespace => {
                let message = "The Gateway has the default scope All, but only for its own namespace's routes, since \
                    its class's tenants.defaultGateways does not name it";
                Condition::new(r#type, true, "OwnNamespace", message)
            }
        }
    }
}
