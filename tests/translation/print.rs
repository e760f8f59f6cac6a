//! Envoy resources and status as text that a reviewer can read, with no key in it.

use berth::translate::envoy::{GatewayConfig, Resource, print};
use serde_json::Value;

const WIDTH: usize = 130;

pub(crate) fn resource(resource: &Resource) -> Value {
    let mut value = print::redacted(resource);
    shorten(&mut value);
    value
}

/// All of a Gateway's resources as one line of JSON.
pub(crate) fn config(config: &GatewayConfig) -> String {
    config.resources.iter().map(resource).collect::<Value>().to_string()
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("BEGIN CERTIFICATE") => {
            *text = format!("(certificates: {})", text.matches("BEGIN").count());
        }
        Value::String(text) => {
            *text = text.trim_start_matches("type.googleapis.com/envoy.extensions.").into()
        }
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}

/// YAML that puts on one line whatever fits.
pub(crate) fn yaml(value: &Value) -> String {
    lines(value, WIDTH).join("\n") + "\n"
}

fn lines(value: &Value, width: usize) -> Vec<String> {
    let nested = |value| lines(value, width.saturating_sub(2)).into_iter();
    match value {
        Value::Object(fields) if !fields.is_empty() => (fields.iter())
            .flat_map(|(key, value)| match (scalar(key), flow(value)) {
                (key, flat) if key.len() + flat.len() < width || value.is_string() => {
                    vec![format!("{key}: {flat}")]
                }
                (key, _) => [format!("{key}:")]
                    .into_iter()
                    .chain(nested(value).map(|line| format!("  {line}")))
                    .collect(),
            })
            .collect(),
        Value::Array(items) if !items.is_empty() => (items.iter())
            .flat_map(|item| match flow(item) {
                flat if flat.len() < width => vec![format!("- {flat}")],
                _ => nested(item)
                    .enumerate()
                    .map(|(at, line)| format!("{} {line}", if at == 0 { '-' } else { ' ' }))
                    .collect(),
            })
            .collect(),
        other => vec![flow(other)],
    }
}

fn flow(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                join(fields.iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value))).collect())
            )
        }
        Value::Array(items) => format!("[{}]", join(items.iter().map(flow).collect())),
        Value::String(text) => scalar(text),
        other => other.to_string(),
    }
}

fn scalar(text: &str) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._- ".contains(c));
    if plain { text.to_owned() } else { Value::from(text).to_string() }
}
