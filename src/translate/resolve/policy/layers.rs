//! Lays the settings of a traffic policy over defaults, and enforced values over both.
//!
//! The authors do not know each other's policies. So unlike in a merge that a policy asks for, a list of headers
//! keeps the entries for other names, and a setting cannot be reached under a second name.

use serde_json::Value;

use super::merge::{Rules, merge};

/// The fields of each group make one setting, which comes whole from one layer.
const ONE_SETTING: [&[&str]; 2] =
    [&["/proxyProtocol", "/enableProxyProtocol"], &["/headers/requestID", "/headers/preserveXRequestID"]];
pub(super) const HEADER_EDITS: [&str; 2] = ["/headers/earlyRequestHeaders", "/headers/lateResponseHeaders"];
const EDIT_LISTS: [&str; 4] = ["set", "add", "addIfAbsent", "remove"];
const MIN_VERSION: &str = "/tls/minVersion";
pub(crate) const CLIENT_VALIDATION: &str = "/tls/clientValidation";

pub(super) fn at<'v>(settings: &'v Value, pointer: &str) -> Option<&'v Value> {
    settings.pointer(pointer).filter(|value| !value.is_null())
}

fn take(settings: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, name) = pointer.rsplit_once('/')?;
    settings.pointer_mut(parent)?.as_object_mut()?.remove(name).filter(|value| !value.is_null())
}

/// Returns whether any value of `lower` was changed or lost.
pub(super) fn lay_over(lower: &mut Value, upper: &Value, rules: &Rules) -> bool {
    let (mut upper, mut changed) = (upper.clone(), false);
    for group in ONE_SETTING.iter().filter(|group| group.iter().any(|field| at(&upper, field).is_some())) {
        for field in *group {
            changed |= take(lower, field).is_some_and(|old| Some(&old) != at(&upper, field));
        }
    }
    for field in HEADER_EDITS {
        if let Some(Value::Object(own)) = upper.pointer_mut(field)
            && let Some(inherited) = take(lower, field)
        {
            let edits = EDIT_LISTS.iter().filter_map(|list| own.get(*list)?.as_array()).flatten();
            let names: Vec<_> = edits.map(|edit| header_name(edit).to_ascii_lowercase()).collect();
            for (list, edits) in inherited.as_object().into_iter().flatten() {
                let own = own.entry(list).or_insert(Value::Null);
                let (Some(edits), true) = (edits.as_array(), own.is_null() || own.is_array()) else {
                    continue;
                };
                let written = own.as_array().cloned().unwrap_or_default();
                let (lost, kept): (Vec<_>, Vec<_>) =
                    edits.iter().partition(|edit| names.contains(&header_name(edit).to_ascii_lowercase()));
                changed |= lost.iter().any(|edit| !written.contains(edit));
                *own = kept.into_iter().cloned().chain(written).collect();
            }
        }
    }
    changed | merge(lower, &upper, rules)
}

/// The same, but a minimum version of TLS is only ever raised.
pub(super) fn enforce(lower: &mut Value, enforced: &Value, rules: &Rules) -> bool {
    fn version(settings: &Value) -> Option<&str> {
        at(settings, MIN_VERSION)?.as_str().filter(|version| *version != "Auto")
    }
    let mut enforced = enforced.clone();
    if version(lower) > version(&enforced) && version(&enforced).is_some() {
        take(&mut enforced, MIN_VERSION);
    }
    lay_over(lower, &enforced, rules)
}

/// Removes a top-level field, but for the check of clients' certificates that may be in it.
pub(super) fn give_way(settings: &mut Value, field: &str) {
    let validation = take(settings, CLIENT_VALIDATION);
    take(settings, &format!("/{field}"));
    if let Some(validation) = validation {
        settings["tls"]["clientValidation"] = validation;
    }
}

pub(super) fn header_name(edit: &Value) -> &str {
    edit.as_str().or(edit["name"].as_str()).unwrap_or_default()
}
