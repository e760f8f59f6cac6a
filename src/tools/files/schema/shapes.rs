//! Shorthands for writing an OpenAPI schema.

use serde_json::{Map, Value, json};

pub(super) fn with(mut schema: Value, keyword: &str, value: impl Into<Value>) -> Value {
    schema[keyword] = value.into();
    schema
}

pub(crate) fn or(schema: Value, default: impl Into<Value>) -> Value {
    with(schema, "default", default)
}

/// By default it is there, with the defaults of its fields. A list then has one such item.
pub(super) fn implied(schema: Value) -> Value {
    let defaults = |object: &Value| -> Map<_, _> {
        let fields = object["properties"].as_object().into_iter().flatten();
        fields.filter_map(|(name, field)| Some((name.clone(), field.get("default")?.clone()))).collect()
    };
    let default =
        schema.get("items").map_or_else(|| json!(defaults(&schema)), |item| json!([defaults(item)]));
    or(schema, default)
}

pub(crate) fn string() -> Value {
    json!({"type": "string"})
}

pub(super) fn text(shortest: u32, longest: u32) -> Value {
    json!({"type": "string", "minLength": shortest, "maxLength": longest})
}

/// One of the words, which are separated by spaces.
pub(super) fn words(words: &str) -> Value {
    json!({"type": "string", "enum": words.split(' ').collect::<Vec<_>>()})
}

/// The same, with the first as the default.
pub(super) fn first_of(all: &str) -> Value {
    or(words(all), all.split(' ').next())
}

pub(super) fn number(least: u32, most: Option<u32>) -> Value {
    json!({"type": "integer", "minimum": least, "maximum": most})
}

pub(super) fn list(item: Value, fewest: u32, most: u32) -> Value {
    json!({"type": "array", "items": item, "minItems": fewest, "maxItems": most})
}

/// No two items are equal.
pub(super) fn set(list: Value) -> Value {
    with(list, "x-kubernetes-list-type", "set")
}

/// No two items have the same value of this field.
pub(crate) fn keyed(list: Value, field: &str) -> Value {
    with(list, "x-kubernetes-list-map-keys", [field])
}

/// Of text to text.
pub(super) fn map(most: u32) -> Value {
    json!({"type": "object", "additionalProperties": string(), "maxProperties": most})
}

/// A name that ends in `!` is that of a required field.
pub(super) fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    extended(json!({"type": "object", "properties": {}, "required": []}), fields)
}

pub(super) fn extended<const N: usize>(mut object: Value, fields: [(&str, Value); N]) -> Value {
    for (name, field) in fields {
        if let (Some(name), Some(required)) = (name.strip_suffix('!'), object["required"].as_array_mut()) {
            required.push(name.into());
        }
        object["properties"][name.trim_end_matches('!')] = field;
    }
    object
}
