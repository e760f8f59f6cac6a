//! Namespace, of which only the labels are read.

use serde_json::Value;

use super::{DecodeError, Spec};

#[derive(Debug, Clone, PartialEq)]
pub struct Namespace;

impl Spec for Namespace {
    const KEEPS_LABELS: bool = true;

    fn decode(_object: &Value) -> Result<Self, DecodeError> {
        Ok(Self)
    }
}
