//! Generates the CustomResourceDefinitions of Berth's own kinds from their Rust types.

mod policy;

use schemars::JsonSchema;
use serde_json::{Map, Value, json};

use super::{
    Kind, Scope,
    backend::BackendSpec,
    backend_traffic::BackendTrafficSpec,
    client_traffic::ClientTrafficSpec,
    envoy_proxy::EnvoyProxySpec,
    hostname_claim::{HostnameClaimSpec, HostnameClaimStatus},
    route_filter::RouteFilterSpec,
    security::{ExtensionSpec, SecuritySpec},
};

pub(crate) fn definitions() -> Vec<Value> {
    vec![
        definition::<EnvoyProxySpec>(
            Kind::EnvoyProxy,
            "bproxy",
            &[("Mode", ".spec.fleet.mode"), ("Provider", ".spec.provider.type")],
        ),
        policy::policy_definition::<BackendTrafficSpec>(Kind::BackendTrafficPolicy, "bbtp"),
        policy::policy_definition::<ClientTrafficSpec>(Kind::ClientTrafficPolicy, "bctp"),
        policy::policy_definition::<SecuritySpec>(Kind::SecurityPolicy, "bsp"),
        policy::policy_definition::<ExtensionSpec>(Kind::EnvoyExtensionPolicy, "beep"),
        definition::<RouteFilterSpec>(Kind::HttpRouteFilter, "bhrf", &[]),
        definition::<BackendSpec>(Kind::Backend, "bbe", &[]),
        hostname_claim(),
    ]
}

/// Its status is no subresource, since only those who may write the spec may write it.
fn hostname_claim() -> Value {
    let columns = [
        ("Scope", ".spec.scope"),
        ("Hostname", ".spec.hostname"),
        ("Port", ".spec.port"),
        ("Owner", ".spec.namespace"),
        ("Origin", ".spec.origin"),
        ("Quarantined Until", ".spec.quarantinedUntil"),
        ("Refused", ".status.refused[0]"),
    ];
    let mut definition = definition::<HostnameClaimSpec>(Kind::HostnameClaim, "bhc", &columns);
    let root = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    root["properties"]["status"] = schema::<HostnameClaimStatus>();
    root["required"] = json!(["spec"]);
    definition
}

fn definition<Spec: JsonSchema>(kind: Kind, short_name: &str, columns: &[(&str, &str)]) -> Value {
    let spec = schema::<Spec>();
    let columns =
        columns.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}));
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", kind.plural(), kind.group()),
        },
        "spec": {
            "group": kind.group(),
            "scope": if kind.scope() == Scope::Cluster { "Cluster" } else { "Namespaced" },
            "names": {
                "kind": kind.name(),
                "plural": kind.plural(),
                "singular": kind.name().to_lowercase(),
                "shortNames": [short_name],
                "categories": ["berth"],
            },
            "versions": [{
                "name": kind.versions()[0],
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns.chain([age]).collect::<Vec<_>>(),
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": spec["description"],
                    "properties": {"spec": spec},
                }},
            }],
        },
    })
}

pub fn schema<T: JsonSchema>() -> Value {
    let mut root = schemars::schema_for!(T).to_value();
    let types = root["$defs"].take();
    structural(&root, &types, true)
}

/// The schema as Kubernetes wants it: with no references and no null types. Kubernetes' own types lose their
/// descriptions, which would make the definition too large for a client-side apply.
fn structural(schema: &Value, types: &Value, is_described: bool) -> Value {
    let referenced = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix("#/$defs/"));
    let inner = match (referenced, schema["anyOf"].get(0)) {
        (Some(name), _) => structural(&types[name], types, is_described && !name.starts_with("io.k8s.")),
        (_, Some(unless_null)) => structural(unless_null, types, is_described),
        _ => Value::Null,
    };
    let mut result = inner.as_object().cloned().unwrap_or_default();
    for (key, value) in schema.as_object().into_iter().flatten() {
        let value = match (key.as_str(), value) {
            ("$ref" | "$defs" | "$schema" | "anyOf" | "title", _)
            | ("additionalProperties", Value::Bool(_)) => continue,
            ("description", _) if !is_described => continue,
            ("description", Value::String(text)) => text.replace('\n', " ").into(),
            ("type", Value::Array(or_null)) => or_null[0].clone(),
            ("items" | "additionalProperties", _) => structural(value, types, is_described),
            ("properties", Value::Object(fields)) => {
                let fields =
                    fields.iter().map(|(name, field)| (name.clone(), structural(field, types, is_described)));
                fields.collect::<Map<_, _>>().into()
            }
            _ => value.clone(),
        };
        result.insert(key.clone(), value);
    }
    result.into()
}
