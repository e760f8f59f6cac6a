//! Takes from a spec whatever Berth's schema of the same kind refuses.

use serde_json::{Value, json};

use crate::{
    api::Kind,
    tools::{
        files::{envoy_gateway::lacking_field, schema::Schemas},
        migrate::input::Source,
    },
};

pub(super) struct Carried {
    /// `None` if nothing valid is left.
    pub spec: Option<Value>,
    /// Each field, and why.
    pub dropped: Vec<(String, String)>,
}

pub(super) fn carry(schemas: &mut Schemas, kind: Kind, source: &Source, spec: Value) -> Carried {
    let metadata = json!({"name": source.key.name});
    let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata});
    object["spec"] = if spec.is_null() { json!({}) } else { spec };
    super::references::regroup(&mut object);
    let mut dropped: Vec<(String, String)> = Vec::new();
    // Each round removes something. What held a field may be invalid without it, and goes in the next.
    loop {
        let mut flaws = schemas.admit(kind, &mut object.clone());
        // Removing these moves no item of a list, so one round takes all of them.
        let unknown = flaws.iter().filter(|flaw| flaw.is_unknown);
        let removed: Vec<_> = unknown.filter_map(|flaw| remove(&mut object, &flaw.field)).collect();
        for (field, value) in &removed {
            if !respell(&mut object["spec"], field, value.clone()) {
                dropped.push((field.clone(), lacking_field(field)));
            }
        }
        if !removed.is_empty() {
            continue;
        }
        let Some(last) = flaws.pop() else {
            return Carried { spec: Some(object["spec"].take()), dropped };
        };
        let field = remove(&mut object, &last.field).map_or_else(|| "spec".to_owned(), |(field, _)| field);
        let inner = last.field.strip_prefix(&field).unwrap_or_default().trim_start_matches('.');
        let is_whole = !field.starts_with("spec.");
        dropped
            .push((field, format!("cannot be carried: {}", format!("{inner} {}", last.cause).trim_start())));
        if is_whole {
            return Carried { spec: None, dropped };
        }
    }
}

/// Says the same in Berth's fields, if they can.
fn respell(spec: &mut Value, field: &str, value: Value) -> bool {
    match field {
        "spec.enableProxyProtocol" if value == true && spec.get("proxyProtocol").is_none() => {
            spec["proxyProtocol"] = json!({});
        }
        "spec.enableProxyProtocol" | "spec.mergeGateways" => {}
        "spec.clientIPDetection.directSourceIP" => {
            _ = spec.as_object_mut().map(|it| it.remove("clientIPDetection"))
        }
        _ => return is_default(field, &value),
    }
    true
}

/// What Envoy Gateway's CRDs fill in, and what asks for nothing.
fn is_default(field: &str, value: &Value) -> bool {
    match field.rsplit('.').next().unwrap_or_default() {
        "weight" | "maxAcceptPerSocketEvent" => *value == 1,
        "invert" => *value == false,
        "namespaces" => *value == json!({"from": "Same"}),
        _ => false,
    }
}

/// Removes a field such as `spec.rules[0].name`, or else the innermost one that would hold it. Returns which.
fn remove(holder: &mut Value, path: &str) -> Option<(String, Value)> {
    match holder {
        Value::Array(items) => {
            let (position, rest) = path.strip_prefix('[')?.split_once(']')?;
            let at: usize = position.parse().ok()?;
            let (inner, value) =
                remove(items.get_mut(at)?, rest).unwrap_or_else(|| (String::new(), items.remove(at)));
            Some((format!("[{position}]{inner}"), value))
        }
        Value::Object(fields) => {
            let start = path.len() - path.trim_start_matches('.').len();
            // A key may have dots of its own, so the longest that fits is meant.
            let fits = |name: &&String| {
                path[start..]
                    .strip_prefix(*name)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            };
            let name = fields.keys().filter(fits).max_by_key(|name| name.len())?.clone();
            let (own, rest) = path.split_at(start + name.len());
            let within = remove(fields.get_mut(&name)?, rest);
            let (inner, value) = within.or_else(|| Some((String::new(), fields.remove(&name)?)))?;
            Some((format!("{own}{inner}"), value))
        }
        _ => None,
    }
}
