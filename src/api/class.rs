//! The fields of a GatewayClass that Berth reads.

use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Spec, StatusShape, field};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayClass {
    pub controller_name: String,
    pub parameters_ref: Option<ParametersRef>,
}

/// A class's or a Gateway's reference to its parameters. A Gateway's has no namespace.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ParametersRef {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

impl Spec for GatewayClass {
    const STATUS: Option<StatusShape> = Some(StatusShape::GatewayClass);

    fn decode(object: &Value) -> Result<Self, DecodeError> {
        field(object, "spec")
    }
}
