//! `EnvoyProxy`, the parameters of a class or a Gateway.

use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Spec, field};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct EnvoyProxySpec {}

impl Spec for EnvoyProxySpec {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        field(object, "spec")
    }
}
