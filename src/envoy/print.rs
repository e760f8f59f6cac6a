//! An encoded resource in; the JSON that Envoy's own documentation and dumps use for it out.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor, SerializeOptions};
use serde_json::{Value, json};

use super::Resource;

/// What stands in place of a private key or a credential.
pub const REDACTED: &str = "(redacted)";

/// A key set may hold shared secrets, though Envoy does not mark it as sensitive.
const LOCAL_KEY_SET: &str = "envoy.extensions.filters.http.jwt_authn.v3.JwtProvider.local_jwks";

static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let set: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/envoy-descriptors.bin"));
    DescriptorPool::decode(set).expect("Envoy's types were generated from these descriptors")
});

/// With [`REDACTED`] for every private key, password hash, API key and local key set.
pub fn redacted(resource: &Resource) -> Value {
    let mut value = revealed(resource);
    redact(&mut value, described(resource.kind.type_url()));
    value
}

/// With its keys and credentials, for an Envoy to run.
pub(super) fn revealed(resource: &Resource) -> Value {
    let options = SerializeOptions::new().use_proto_field_name(true);
    described(resource.kind.type_url())
        .and_then(|descriptor| DynamicMessage::decode(descriptor, &resource.body[..]).ok())
        .and_then(|message| message.serialize_with_options(serde_json::value::Serializer, &options).ok())
        .unwrap_or_else(|| json!({"name": resource.name, "error": "this release of Berth cannot decode it"}))
}

fn described(type_url: &str) -> Option<MessageDescriptor> {
    DESCRIPTORS.get_message_by_name(type_url.rsplit('/').next()?)
}

fn is_sensitive(field: &FieldDescriptor) -> bool {
    let mark = DESCRIPTORS.get_extension_by_name("udpa.annotations.sensitive");
    let mark = mark.expect("Envoy's descriptors define their own annotations");
    field.options().get_extension(&mark).as_bool() == Some(true) || field.full_name() == LOCAL_KEY_SET
}

/// `value` is a message of this type, or a list of them.
fn redact(value: &mut Value, message: Option<MessageDescriptor>) {
    let Some(message) = message else { return };
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, Some(message.clone()))),
        Value::Object(fields) if message.full_name() == "google.protobuf.Any" => {
            let packed = fields.get("@type").and_then(Value::as_str).and_then(described);
            redact(value, packed.filter(|packed| *packed != message));
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                let Some(field) = message.get_field_by_name(name) else { continue };
                let inner = field.kind().as_message().cloned();
                if is_sensitive(&field) {
                    blank(value);
                } else if let (true, Some(entry), Value::Object(map)) = (field.is_map(), &inner, &mut *value)
                {
                    let inner = entry.map_entry_value_field().kind().as_message().cloned();
                    map.values_mut().for_each(|value| redact(value, inner.clone()));
                } else {
                    redact(value, inner);
                }
            }
        }
        _ => {}
    }
}

fn blank(value: &mut Value) {
    match value {
        Value::String(text) => *text = REDACTED.into(),
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::Object(fields) => fields.values_mut().for_each(blank),
        _ => {}
    }
}
