//! Prints an encoded resource as the JSON that Envoy's own documentation and dumps use.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor, SerializeOptions};
use serde_json::{Value, json};

use super::resource::Resource;
use crate::translate::model::edge::EdgeSecret;

/// What stands in place of a private key or a credential.
pub(crate) const REDACTED: &str = "(redacted)";

/// These may hold shared secrets, though Envoy does not mark them as sensitive.
const UNMARKED: [&str; 2] = [
    "envoy.extensions.filters.http.jwt_authn.v3.JwtProvider.local_jwks",
    "envoy.extensions.filters.http.ext_authz.v3.CheckSettings.context_extensions",
];
/// What is sent to a collector is there to authenticate, whatever its name.
const COLLECTOR_HEADERS: &str = "envoy.config.core.v3.GrpcService.initial_metadata";
/// The messages that pair a header or a query parameter with a value, and the field that has its name.
const NAMED_VALUES: [(&str, &str); 3] = [
    ("envoy.config.core.v3.HeaderValue", "key"),
    ("envoy.config.route.v3.HeaderMatcher", "name"),
    ("envoy.config.route.v3.QueryParameterMatcher", "name"),
];

/// Whether to hide the value of a header or a query parameter, by its name.
type Hides = fn(&str) -> bool;

static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let set: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/envoy-descriptors.bin"));
    DescriptorPool::decode(set).expect("Envoy's types were generated from these descriptors")
});

/// With [`REDACTED`] for every private key, password hash, API key, local key set and collector's token, and for the
/// headers that are named like credentials. It is for whoever has the manifests.
pub fn redacted(resource: &Resource) -> Value {
    hiding(resource, is_named_like_a_credential)
}

/// The same, without any value of a header or a query parameter. It is for someone other than their author.
pub(crate) fn without_header_values(resource: &Resource) -> Value {
    hiding(resource, |name| !name.starts_with(':'))
}

pub(crate) fn is_named_like_a_credential(name: &str) -> bool {
    const WORDS: [&str; 10] =
        ["auth", "cookie", "credential", "jwt", "key", "pass", "secret", "session", "signature", "token"];
    let name = name.to_ascii_lowercase();
    !name.starts_with(':') && WORDS.iter().any(|word| name.contains(word))
}

fn hiding(resource: &Resource, hides: Hides) -> Value {
    let mut value = revealed(resource);
    redact(&mut value, described(resource.kind.type_url()), hides);
    redact_edge_secrets(&mut value);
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
    field.options().get_extension(&mark).as_bool() == Some(true) || UNMARKED.contains(&field.full_name())
}

/// `value` is a message of this type, or a list of them.
fn redact(value: &mut Value, message: Option<MessageDescriptor>, hides: Hides) {
    let Some(message) = message else { return };
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, Some(message.clone()), hides)),
        Value::Object(fields) if message.full_name() == "google.protobuf.Any" => {
            let packed = fields.get("@type").and_then(Value::as_str).and_then(described);
            redact(value, packed.filter(|packed| *packed != message), hides);
        }
        Value::Object(fields) => {
            let naming = NAMED_VALUES.iter().find(|(name, _)| *name == message.full_name());
            let naming = naming.map(|(_, field)| *field);
            let hidden = naming.filter(|field| fields.get(*field).and_then(Value::as_str).is_some_and(hides));
            for (name, value) in fields {
                let Some(field) = message.get_field_by_name(name) else { continue };
                let inner = field.kind().as_message().cloned();
                let hides: Hides = if field.full_name() == COLLECTOR_HEADERS { |_| true } else { hides };
                if is_sensitive(&field) || hidden.is_some_and(|naming| naming != name) {
                    blank(value);
                } else if let (true, Some(entry), Value::Object(map)) = (field.is_map(), &inner, &mut *value)
                {
                    let inner = entry.map_entry_value_field().kind().as_message().cloned();
                    map.values_mut().for_each(|value| redact(value, inner.clone(), hides));
                } else {
                    redact(value, inner, hides);
                }
            }
        }
        _ => {}
    }
}

/// They are within names and expressions, so no field tells where they are.
fn redact_edge_secrets(value: &mut Value) {
    static SECRET: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(&format!("{}[-_0-9A-Za-z]+", EdgeSecret::PREFIX)).expect("the prefix is plain text")
    });
    match value {
        Value::String(text) if text.contains(EdgeSecret::PREFIX) => {
            *text = SECRET.replace_all(text, REDACTED).into()
        }
        Value::Array(items) => items.iter_mut().for_each(redact_edge_secrets),
        Value::Object(fields) => fields.values_mut().for_each(redact_edge_secrets),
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
