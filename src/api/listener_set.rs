//! The fields of a ListenerSet that Berth reads.

use serde::Deserialize;
use serde_json::Value;

use super::{
    DecodeError, Kind, Meta, ObjectRef, Spec, StatusShape, field,
    listener::{self, Listener},
    reference::ParentRef,
};
use crate::base::key::ObjectKey;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerSet {
    pub parent_ref: ParentRef,
    pub listeners: Vec<Listener>,
}

impl ListenerSet {
    pub fn gateway(&self, meta: &Meta) -> Option<ObjectKey> {
        let parent = self.parent_ref.target(&meta.key.namespace)?;
        (parent.kind == Kind::Gateway).then_some(parent.key)
    }
}

impl Spec for ListenerSet {
    const KEEPS_LABELS: bool = true;
    const STATUS: Option<StatusShape> = Some(StatusShape::ListenerSet);

    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let mut set: Self = field(object, "spec")?;
        listener::note_unknown_fields(&mut set.listeners, object);
        Ok(set)
    }

    fn links(&self, meta: &Meta) -> Vec<ObjectRef> {
        self.gateway(meta).map(|key| ObjectRef::new(Kind::Gateway, key)).into_iter().collect()
    }
}
