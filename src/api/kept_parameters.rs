//! The ConfigMap in which the leader keeps the last valid parameters of a class or a Gateway.

use serde::Deserialize;
use serde_json::Value;

use super::{DecodeError, Spec, field};

pub const LABEL: &str = "berth.dev/kept-parameters";

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct KeptParameters {}

impl Spec for KeptParameters {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        field(object, "data")
    }
}
