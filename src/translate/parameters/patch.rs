//! Applies a `patch` to an object that Berth creates.
//!
//! The strategic merge knows the lists of the few kinds that Berth creates, and the directives
//! `$patch: replace`, `$patch: delete` and `$retainKeys`.

use serde_json::{Map, Value};

use crate::api::envoy_proxy::{Patch, PatchType};

/// The field that identifies an item of the list called `list`, if Kubernetes merges that list by key.
pub(crate) fn merge_key(list: &str, item: &Value) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "schedulingGates"
        | "resourceClaims" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "volumeDevices" => Some("devicePath"),
        "hostAliases" => Some("ip"),
        "topologySpreadConstraints" => Some("topologyKey"),
        "ownerReferences" => Some("uid"),
        "ports" if item.get("containerPort").is_some() => Some("containerPort"),
        "ports" => Some("port"),
        _ => None,
    }
}

/// Whether `held` is the item that `named` names. TCP and UDP can share a port's number.
pub(crate) fn is_same_item(key: &str, held: &Value, named: &Value) -> bool {
    let protocol = |item: &Value| item["protocol"].as_str().unwrap_or("TCP").to_owned();
    held[key] == named[key] && (named.get("protocol").is_none() || protocol(held) == protocol(named))
}

pub(crate) fn apply(object: &mut Value, patch: &Patch) {
    if let Some(first) = &patch.over {
        apply(object, first);
    }
    let Some(value) = &patch.value else { return };
    match patch.r#type.unwrap_or(PatchType::StrategicMerge) {
        PatchType::StrategicMerge => merge_object(object, value),
        PatchType::JSONMerge => json_patch::merge(object, &Value::Object(value.clone())),
    }
}

/// Patches a Gateway's Service, but never where its traffic goes: the selector and the set of ports with
/// their targets stay Berth's. A port that is not the Gateway's could lead to another's listener.
pub(crate) fn apply_to_service(service: &mut Value, patch: &Patch) {
    let before = service.clone();
    apply_keeping_identity(service, patch);
    if !service["spec"].is_object() {
        service["spec"] = before["spec"].clone();
    }
    let patched = service["spec"]["ports"].as_array().cloned().unwrap_or_default();
    let mut ports = before["spec"]["ports"].clone();
    for port in ports.as_array_mut().into_iter().flatten() {
        let Some(twin) = patched.iter().find(|twin| is_same_item("port", twin, port)) else { continue };
        for field in ["nodePort", "appProtocol", "name"] {
            if let Some(value) = twin.get(field) {
                port[field] = value.clone();
            }
        }
    }
    restore(&mut service["spec"], "ports", &ports);
    restore(&mut service["spec"], "selector", &before["spec"]["selector"]);
}

/// Patches an object, but not its kind, name, owners, nor the labels and annotations that are Berth's.
pub(crate) fn apply_keeping_identity(object: &mut Value, patch: &Patch) {
    let before = object.clone();
    apply(object, patch);
    restore(object, "apiVersion", &before["apiVersion"]);
    restore(object, "kind", &before["kind"]);
    restore(object, "status", &Value::Null);
    restore_metadata(object, &before);
}

/// Undoes whatever was done to the parts of `object.metadata` that Berth relies on.
pub(crate) fn restore_metadata(object: &mut Value, before: &Value) {
    let mut metadata = Value::Object(object["metadata"].as_object().cloned().unwrap_or_default());
    for field in ["name", "namespace", "ownerReferences", "finalizers", "resourceVersion", "uid"] {
        restore(&mut metadata, field, &before["metadata"][field]);
    }
    for field in ["labels", "annotations"] {
        let mut entries = metadata[field].as_object().cloned().unwrap_or_default();
        entries.retain(|key, _| !super::metadata::is_ours(key));
        let ours = before["metadata"][field].as_object().into_iter().flatten();
        entries.extend(
            ours.filter(|(key, _)| super::metadata::is_ours(key)).map(|(k, v)| (k.clone(), v.clone())),
        );
        restore(&mut metadata, field, &if entries.is_empty() { Value::Null } else { entries.into() });
    }
    restore(object, "metadata", &metadata);
}

fn restore(object: &mut Value, field: &str, value: &Value) {
    let Some(object) = object.as_object_mut() else { return };
    if value.is_null() {
        object.remove(field);
    } else {
        object.insert(field.to_owned(), value.clone());
    }
}

fn directive(value: &Value) -> Option<&str> {
    value.get("$patch")?.as_str()
}

fn merge_object(target: &mut Value, patch: &Map<String, Value>) {
    let replaces = patch.get("$patch").is_some_and(|directive| directive == "replace");
    let mut fields = match target.take() {
        Value::Object(fields) if !replaces => fields,
        _ => Map::new(),
    };
    if let Some(Value::Array(kept)) = patch.get("$retainKeys") {
        fields.retain(|name, _| kept.iter().any(|kept| kept == name));
    }
    for (name, value) in patch.iter().filter(|(name, _)| !name.starts_with('$')) {
        if value.is_null() || directive(value) == Some("delete") {
            fields.remove(name);
            continue;
        }
        let held = fields.entry(name).or_insert(Value::Null);
        match value {
            Value::Object(patch) => merge_object(held, patch),
            Value::Array(items) => merge_list(name, held, items),
            scalar => *held = scalar.clone(),
        }
    }
    *target = fields.into();
}

fn merge_list(name: &str, target: &mut Value, patch: &[Value]) {
    let is_marker =
        |item: &Value| directive(item) == Some("replace") && item.as_object().is_some_and(|i| i.len() == 1);
    let is_keyed = merge_key(name, &Value::Null).is_some();
    let mut items = match target.take() {
        Value::Array(items) if is_keyed && !patch.iter().any(is_marker) => items,
        _ => Vec::new(),
    };
    for item in patch.iter().filter(|item| !is_marker(item)) {
        let (Some(key), Some(fields)) = (merge_key(name, item), item.as_object()) else {
            items.push(item.clone());
            continue;
        };
        if directive(item) == Some("delete") {
            items.retain(|held| !is_same_item(key, held, item));
        } else if let Some(held) = items.iter_mut().find(|held| is_same_item(key, held, item)) {
            merge_object(held, fields);
        } else {
            let mut added = Value::Null;
            merge_object(&mut added, fields);
            items.push(added);
        }
    }
    *target = items.into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patch(r#type: &str, value: Value) -> Patch {
        serde_json::from_value(json!({"type": r#type, "value": value})).unwrap()
    }

    #[test]
    fn a_strategic_patch_merges_lists_by_key_and_a_json_one_replaces_them() {
        let pod =
            json!({"containers": [{"name": "a", "args": ["1"], "tty": true}, {"name": "b"}], "x": {"y": 1}});
        let cases = [
            (
                "StrategicMerge",
                json!({"containers": [{"name": "a", "args": ["2"], "tty": null}, {"name": "c"}], "x": null}),
                json!({"containers": [{"name": "a", "args": ["2"]}, {"name": "b"}, {"name": "c"}]}),
            ),
            (
                "StrategicMerge",
                json!({"containers": [{"name": "a", "$patch": "delete"}], "x": {"$patch": "replace", "z": 2}}),
                json!({"containers": [{"name": "b"}], "x": {"z": 2}}),
            ),
            (
                "StrategicMerge",
                json!({"containers": [{"name": "c"}, {"$patch": "replace"}], "x": {"$retainKeys": ["z"], "z": 2}}),
                json!({"containers": [{"name": "c"}], "x": {"z": 2}}),
            ),
            (
                "JSONMerge",
                json!({"containers": [{"name": "c"}], "x": {"z": 2}}),
                json!({"containers": [{"name": "c"}], "x": {"y": 1, "z": 2}}),
            ),
        ];
        for (r#type, value, expected) in cases {
            let mut patched = pod.clone();
            apply(&mut patched, &patch(r#type, value));
            assert_eq!(patched, expected);
        }
    }

    #[test]
    fn no_patch_changes_where_a_service_sends_traffic_or_whose_it_is() {
        let service = json!({
            "kind": "Service",
            "metadata": {"name": "a", "labels": {"berth.dev/fleet": "berth-0"}},
            "spec": {"ports": [{"port": 80, "protocol": "TCP", "targetPort": 10080}]},
        });
        let value = json!({
            "metadata": {"name": "b", "labels": {"berth.dev/fleet": "berth-1", "team": "a"}},
            "spec": {
                "selector": {"berth.dev/fleet": "berth-1"},
                "ports": [{"port": 80, "targetPort": 10081, "nodePort": 30080}, {"port": 10082}],
                "sessionAffinity": "ClientIP",
            },
        });
        let mut expected = service.clone();
        expected["metadata"]["labels"]["team"] = "a".into();
        expected["spec"]["ports"][0]["nodePort"] = 30080.into();
        expected["spec"]["sessionAffinity"] = "ClientIP".into();
        for r#type in ["StrategicMerge", "JSONMerge"] {
            let mut patched = service.clone();
            apply_to_service(&mut patched, &patch(r#type, value.clone()));
            assert_eq!(patched, expected);

            let mut patched = service.clone();
            apply_to_service(&mut patched, &patch(r#type, json!({"spec": 1, "metadata": null})));
            assert_eq!(patched, service);
        }
    }
}
