//! The CEL rules that several features have.

use serde_json::{Value, json};

/// The field is required with that `type`, and refused with any other.
pub(super) fn exactly_for(r#type: &str, field: &str) -> Value {
    json!({
        "rule": format!("(self.type == '{type}') == has(self.{field})"),
        "message": format!("{field} must be set if type is {type}, and only then"),
    })
}

/// The field is refused with any other `type`.
pub(crate) fn only_for(r#type: &str, field: &str) -> Value {
    json!({
        "rule": format!("self.type == '{type}' || !has(self.{field})"),
        "message": format!("{field} is only for type {type}"),
    })
}
