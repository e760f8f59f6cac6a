//! Parses an object's JSON without `metadata.managedFields`, which is often half of it and which nothing reads.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};

pub(super) struct Manifest(pub Value);

struct Metadata(Value);

impl<'de> Deserialize<'de> for Manifest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields { is_metadata: false }).map(Self)
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields { is_metadata: true }).map(Self)
    }
}

struct Fields {
    is_metadata: bool,
}

impl<'de> Visitor<'de> for Fields {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = map.next_key::<String>()? {
            let value = match (self.is_metadata, name.as_str()) {
                (false, "metadata") => map.next_value::<Option<Metadata>>()?.map(|metadata| metadata.0),
                (true, "managedFields") => map.next_value::<IgnoredAny>().map(|_| None)?,
                _ => Some(map.next_value()?),
            };
            fields.extend(value.map(|value| (name, value)));
        }
        Ok(Value::Object(fields))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_objects_own_managed_fields_are_left_out() {
        let spec = json!({"metadata": {"managedFields": 1}});
        let whole =
            json!({"metadata": {"name": "a", "managedFields": [{}]}, "managedFields": 2, "spec": spec});
        let Manifest(kept) = serde_json::from_str(&whole.to_string()).unwrap();
        assert_eq!(kept, json!({"metadata": {"name": "a"}, "managedFields": 2, "spec": spec}));
    }
}
