//! Decides whether a live object already has what Berth would apply, so that no write is needed.
//!
//! A digest of the manifest, kept in an annotation, shows a field that Berth no longer wants. Comparing
//! the fields that it does want shows drift. Fields that others have added count for nothing, as they
//! would in a server-side apply.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde_json::Value;

use crate::{
    base::{digest::digest, names},
    translate::parameters::{
        patch::{is_same_item, merge_key},
        quantity,
    },
};

const APPLIED_ANNOTATION: &str = "berth.dev/applied";

/// Maps that the API server replaces whole, so that an added entry is drift.
const ATOMIC_MAPS: [&str; 2] = ["selector", "nodeSelector"];

/// The body of a server-side apply. It is JSON, since a user's patch may set fields that k8s-openapi lacks.
#[derive(Debug, Clone, PartialEq)]
pub struct Manifest(Value);

impl Manifest {
    /// `object` is final, patches included, and has no `resourceVersion`.
    pub fn new(mut object: Value) -> Self {
        let stamp = format!("v1:{:016x}", digest_of(&object));
        object["metadata"]["annotations"][APPLIED_ANNOTATION] = stamp.into();
        Self(object)
    }

    /// Sets a field that the digest leaves out, so that dropping it later is no reason to write.
    pub fn with(mut self, path: &[&str], value: Value) -> Self {
        json_patch::merge(
            &mut self.0,
            &path.iter().rfold(value, |inner, name| serde_json::json!({*name: inner})),
        );
        self
    }

    pub fn json(&self) -> &Value {
        &self.0
    }

    /// Whether applying this would change nothing. Only `metadata`'s labels, annotations and owners, and
    /// the manifest's other top-level fields, are read from `live`.
    pub(crate) fn is_carried_by(&self, live: &Value) -> bool {
        let metadata = ["labels", "annotations", "ownerReferences"];
        let mut rest = self.0.as_object().into_iter().flatten();
        metadata.iter().all(|name| carries(name, &live["metadata"][name], &self.0["metadata"][name]))
            && rest.all(|(name, wanted)| {
                matches!(name.as_str(), "apiVersion" | "kind" | "metadata")
                    || carries(name, &live[name], wanted)
            })
    }
}

/// The API server's record of Berth's applies to an object, if there have been any.
pub(crate) fn applied_by_berth(metadata: &ObjectMeta) -> Option<&ManagedFieldsEntry> {
    metadata.managed_fields.iter().flatten().find(|entry| {
        entry.manager.as_deref() == Some(names::FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
    })
}

pub(crate) fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(name).map(String::as_str)
}

/// The same for equal values, whatever the order of their keys.
pub(super) fn digest_of(value: &Value) -> u64 {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    digest([sorted.to_string()])
}

fn carries(name: &str, live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Null) => true,
        (Value::Object(live), Value::Object(wanted))
            if ATOMIC_MAPS.contains(&name) && live.len() > wanted.len() =>
        {
            false
        }
        (Value::Object(_) | Value::Null, Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| {
            // An empty label is not an absent one, and no label is a quantity.
            if matches!(name, "labels" | "annotations" | "selector" | "nodeSelector" | "data")
                && wanted.is_string()
            {
                return live[key] == *wanted;
            }
            let is_quantity =
                matches!(name, "limits" | "requests" | "target") || key == "sizeLimit" || key == "divisor";
            carries(key, &live[key], wanted) || is_quantity && is_same_quantity(&live[key], wanted)
        }),
        (Value::Array(live), Value::Array(wanted)) if merge_key(name, &Value::Null).is_some() => {
            wanted.iter().all(|item| {
                let key = merge_key(name, item).unwrap_or_default();
                live.iter().any(|held| is_same_item(key, held, item) && carries("", held, item))
            })
        }
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(held, item)| carries("", held, item))
        }
        // The API server leaves out zero values, but keeps those of fields for which absence means more.
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Null, Value::String(wanted)) => wanted.is_empty(),
        (Value::Null, Value::Bool(false)) => {
            matches!(
                name,
                "hostNetwork"
                    | "hostPID"
                    | "hostIPC"
                    | "readOnly"
                    | "publishNotReadyAddresses"
                    | "paused"
                    | "stdin"
                    | "tty"
            )
        }
        (Value::Null, Value::Number(wanted)) => {
            wanted.as_i64() == Some(0)
                && matches!(name, "minReadySeconds" | "initialDelaySeconds" | "nodePort")
        }
        _ => live == wanted,
    }
}

/// The API server rewrites `0.5` as `500m`.
fn is_same_quantity(live: &Value, wanted: &Value) -> bool {
    let read = |value: &Value| value.as_f64().or_else(|| quantity(value.as_str()?));
    read(live).zip(read(wanted)).is_some_and(|(live, wanted)| (live - wanted).abs() <= wanted.abs() * 1e-12)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn wanted() -> Value {
        json!({
            "metadata": {"name": "a", "labels": {"ours": "1"}},
            "spec": {
                "selector": {"fleet": "a"},
                "hostNetwork": false,
                "containers": [{"name": "envoy", "args": ["a"], "resources": {"limits": {"cpu": "0.5", "memory": "1024Mi"}}}],
            },
        })
    }

    fn after(edit: Value) -> bool {
        let manifest = Manifest::new(wanted());
        let mut live = manifest.json().clone();
        crate::translate::parameters::patch::apply(
            &mut live,
            &serde_json::from_value(json!({"value": edit})).unwrap(),
        );
        manifest.is_carried_by(&live)
    }

    #[test]
    fn defaults_rewritten_quantities_and_the_fields_of_others_need_no_write() {
        for edit in [
            json!({"metadata": {"labels": {"theirs": "1"}}, "spec": {"replicas": 7, "hostNetwork": null}}),
            json!({"spec": {"containers": [{"name": "sidecar"}]}}),
            json!({"spec": {"containers": [{"name": "envoy", "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}}]}}),
        ] {
            assert!(after(edit.clone()), "{edit}");
        }
    }

    #[test]
    fn drift_needs_a_write() {
        for edit in [
            json!({"metadata": {"labels": null}}),
            json!({"spec": {"selector": {"more": "1"}}}),
            json!({"spec": {"hostNetwork": true}}),
            json!({"spec": {"containers": [{"name": "envoy", "args": ["a", "b"]}]}}),
            json!({"spec": {"containers": [{"name": "envoy", "resources": {"limits": {"cpu": "501m"}}}]}}),
            json!({"spec": {"containers": [{"name": "envoy", "$patch": "delete"}]}}),
        ] {
            assert!(!after(edit.clone()), "{edit}");
        }
    }

    #[test]
    fn a_field_that_is_no_longer_wanted_needs_a_write() {
        let live = Manifest::new(wanted());
        let mut less = wanted();
        less["metadata"]["labels"] = json!({});
        assert!(!Manifest::new(less).is_carried_by(live.json()));
    }
}
