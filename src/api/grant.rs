//! The fields of a ReferenceGrant that Berth reads.

use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Kind, Meta, ObjectRef, Spec, field};
use crate::base::key::ObjectKey;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ReferenceGrant {
    pub from: Vec<Referrer>,
    pub to: Vec<Referent>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Referrer {
    pub group: String,
    pub kind: String,
    pub namespace: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Referent {
    pub group: String,
    pub kind: String,
    /// Every object of the kind if absent.
    pub name: Option<String>,
}

impl Spec for ReferenceGrant {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        field(object, "spec")
    }

    /// Grants are listed under the namespace that they open.
    fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
        vec![ObjectRef::new(Kind::Namespace, ObjectKey::cluster_scoped(meta.key.namespace.clone()))]
    }
}
