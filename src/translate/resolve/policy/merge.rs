//! Merges a policy's own settings over those that it inherits.

use serde_json::Value;

pub(super) struct Rules {
    /// JSON pointers of objects that are replaced whole.
    pub whole: &'static [&'static str],
    /// JSON pointers of lists that are joined.
    pub joined: &'static [&'static str],
}

/// Returns whether any inherited value was changed or lost.
pub(super) fn merge(inherited: &mut Value, own: &Value, rules: &Rules) -> bool {
    merge_at("", inherited, own, rules)
}

/// The same, but each top-level field of `own` is taken whole.
pub(super) fn replace(inherited: &mut Value, own: &Value) -> bool {
    let mut changed = false;
    for (name, value) in own.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let old = std::mem::replace(&mut inherited[name], value.clone());
        changed |= !old.is_null() && old != *value;
    }
    changed
}

fn merge_at(pointer: &str, inherited: &mut Value, own: &Value, rules: &Rules) -> bool {
    let other_type = matches!((inherited.get("type"), own.get("type")), (Some(a), Some(b)) if a != b);
    match (inherited, own) {
        (_, Value::Null) => false,
        (Value::Object(inherited), Value::Object(own)) if !other_type && !rules.whole.contains(&pointer) => {
            let mut changed = false;
            for (name, value) in own {
                let held = inherited.entry(name).or_insert(Value::Null);
                changed |= merge_at(&format!("{pointer}/{name}"), held, value, rules);
            }
            changed
        }
        (Value::Array(inherited), Value::Array(own)) if rules.joined.contains(&pointer) => {
            inherited.extend_from_slice(own);
            false
        }
        (inherited, own) => {
            let changed = !inherited.is_null() && inherited != own;
            *inherited = own.clone();
            changed
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_are_merged_by_field_and_everything_else_is_replaced() {
        let rules = Rules { whole: &["/whole"], joined: &["/a/joined"] };
        for (inherited, own, merged, changed) in [
            (json!({"a": {"x": 1}}), json!({"a": {"y": 2}}), json!({"a": {"x": 1, "y": 2}}), false),
            (json!({"a": {"x": 1}}), json!({"a": {"x": 1}}), json!({"a": {"x": 1}}), false),
            (json!({"a": {"x": 1}}), json!({"a": {"x": 2}}), json!({"a": {"x": 2}}), true),
            (json!({"a": 1}), json!({"a": null}), json!({"a": 1}), false),
            (json!({"a": [1]}), json!({"a": [2]}), json!({"a": [2]}), true),
            (
                json!({"a": {"joined": [1]}}),
                json!({"a": {"joined": [2]}}),
                json!({"a": {"joined": [1, 2]}}),
                false,
            ),
            (json!({"whole": {"x": 1}}), json!({"whole": {"y": 2}}), json!({"whole": {"y": 2}}), true),
            (
                json!({"a": {"type": "A", "x": 1}}),
                json!({"a": {"type": "B"}}),
                json!({"a": {"type": "B"}}),
                true,
            ),
        ] {
            let mut result = inherited.clone();
            assert_eq!(merge(&mut result, &own, &rules), changed, "{own} over {inherited}");
            assert_eq!(result, merged);
        }
    }
}
