//! The Service that Berth creates for a Gateway.

use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Spec, field};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct GatewayService {}

impl Spec for GatewayService {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        field(object, "spec")
    }
}
