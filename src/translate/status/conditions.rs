//! Edits a list of conditions, and leaves the other conditions and their order as they are.

use serde_json::Value;

use crate::api::condition::{Condition, find};

/// What every schema of Gateway API allows.
const MOST_CONDITIONS: usize = 8;

pub(super) struct Conditions<'a> {
    /// An array.
    list: Value,
    generation: i64,
    now: &'a str,
}

impl<'a> Conditions<'a> {
    pub(super) fn new(held: &Value, generation: i64, now: &'a str) -> Self {
        Self { list: held.as_array().cloned().unwrap_or_default().into(), generation, now }
    }

    pub(super) fn get(&self, r#type: &str) -> Option<&Value> {
        find(&self.list, r#type)
    }

    /// A new type is left out of a full list, so the most important must be set first.
    pub(super) fn set(&mut self, condition: &Condition) {
        let written = condition.to_json(self.generation, &self.list, self.now);
        let Value::Array(list) = &mut self.list else { return };
        match list.iter().position(|held| held["type"] == condition.r#type) {
            Some(position) => list[position] = written,
            None if list.len() < MOST_CONDITIONS => list.push(written),
            None => {}
        }
    }

    /// Sets the condition of a type, or removes it.
    pub(super) fn put(&mut self, r#type: &str, condition: Option<&Condition>) {
        match (condition, &mut self.list) {
            (Some(condition), _) => self.set(condition),
            (None, Value::Array(list)) => list.retain(|held| held["type"] != r#type),
            (None, _) => {}
        }
    }

    pub(super) fn into_value(self) -> Value {
        self.list
    }
}
