//! No spelling of a request passes a guard, and no valid edit refuses a valid request.

mod addresses;
mod edits;
mod ordinary;
mod spellings;
mod unknown_fields;

use berth_testbed::{Objects, Value, http_route, json};

/// A route of the Gateway `web` with one rule that matches each path.
fn route(key: &str, hostname: &str, paths: &[(&str, &str)]) -> Value {
    let mut route = http_route(key, "web", "web");
    let matches = paths.iter().map(|(r#type, value)| json!({"path": {"type": r#type, "value": value}}));
    route["spec"]["rules"][0]["matches"] = matches.collect();
    route["spec"]["hostnames"] = json!([hostname]);
    route
}

/// Applies an object, and waits until it is accepted.
async fn accepted(tenant: &Objects, object: Value) {
    let stored = tenant.apply(object).await;
    let text = |pointer| stored.pointer(pointer).and_then(Value::as_str).unwrap();
    let key = format!("{}/{}", text("/metadata/namespace"), text("/metadata/name"));
    tenant.condition(text("/kind"), &key, "Accepted", "True").await;
}
