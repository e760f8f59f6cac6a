//! Envoy resources and status as text that a reviewer can read, with no key in it.

use std::{path::Path, process::Command, sync::LazyLock};

use berth::envoy::{GatewayConfig, Resource};
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;

const WIDTH: usize = 130;

/// The crate `envoy-types` has the descriptors among its sources, but does not export them.
static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let arguments =
        ["metadata", "--format-version=1", "--locked", "--offline", "--filter-platform=host-tuple"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let package =
        metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "envoy-types");
    let manifest = Path::new(package.unwrap()["manifest_path"].as_str().unwrap());
    DescriptorPool::decode(&std::fs::read(manifest.with_file_name("src/generated/types.bin")).unwrap()[..])
        .unwrap()
});

pub fn resource(resource: &Resource) -> Value {
    let name = resource.kind.type_url().rsplit('/').next().unwrap();
    let message =
        DynamicMessage::decode(DESCRIPTORS.get_message_by_name(name).unwrap(), &resource.body[..]).unwrap();
    let options = SerializeOptions::new().use_proto_field_name(true);
    let mut value = message.serialize_with_options(serde_json::value::Serializer, &options).unwrap();
    redact(&mut value);
    value
}

/// All of a Gateway's resources as one line of JSON.
pub fn config(config: &GatewayConfig) -> String {
    config.resources.iter().map(resource).collect::<Value>().to_string()
}

fn redact(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("PRIVATE KEY") => *text = "(a private key)".into(),
        Value::String(text) if text.contains("BEGIN CERTIFICATE") => {
            *text = format!("(certificates: {})", text.matches("BEGIN").count());
        }
        Value::String(text) => {
            *text = text.trim_start_matches("type.googleapis.com/envoy.extensions.").into()
        }
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(fields) => fields.values_mut().for_each(redact),
        _ => {}
    }
}

/// YAML that puts on one line whatever fits.
pub fn yaml(value: &Value) -> String {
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
