//! A status condition, before the writer gives it a time.

use serde::Serialize;
use serde_json::{Value, json};

/// What the schema allows.
const MESSAGE_LENGTH: usize = 32_768;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: &'static str,
    pub status: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    pub fn new(r#type: &'static str, status: bool, reason: &'static str, message: impl Into<String>) -> Self {
        Self { r#type, status, reason, message: message.into() }
    }

    /// The condition as it is written. It keeps the transition time of the one of its type among
    /// `previous`, a JSON array, if the status is the same.
    pub(crate) fn to_json(&self, generation: i64, previous: &Value, now: &str) -> Value {
        let status = if self.status { "True" } else { "False" };
        let since = find(previous, self.r#type)
            .filter(|old| old["status"] == status)
            .and_then(|old| old["lastTransitionTime"].as_str())
            .unwrap_or(now);
        json!({
            "type": self.r#type,
            "status": status,
            "reason": self.reason,
            "message": &self.message[..self.message.floor_char_boundary(MESSAGE_LENGTH)],
            "observedGeneration": generation,
            "lastTransitionTime": since,
        })
    }
}

/// The condition of a type in a JSON array of conditions.
pub fn find<'a>(conditions: &'a Value, r#type: &str) -> Option<&'a Value> {
    conditions.as_array()?.iter().find(|condition| condition["type"] == r#type)
}
