//! Bootstraps for an Envoy that has no cluster: one that asks a local socket, and one that holds everything.

use std::{collections::HashMap, path::Path};

use serde_json::{Map, Value, json};

use super::{
    bootstrap::{self, Bootstrap, LOCAL_KEY, XDS_CLUSTER},
    json::{http2, load_assignment},
    print,
    resource::{Resource, ResourceKind},
};
use crate::base::fleet::NodeId;

/// A fleet's own, less what reaches the network.
fn bare(node: &NodeId, directory: &Path) -> Value {
    let settings = Bootstrap::new(node.fleet.clone(), Some(node.pod.clone()), Vec::new(), directory);
    let mut rendered = bootstrap::render(&settings);
    rendered["node"]["metadata"] = json!({LOCAL_KEY: true});
    rendered["static_resources"] = json!({});
    rendered
}

/// Its admin socket is beside `socket`, and the rights of their folder are all that guards either.
pub(crate) fn served_from(socket: &Path, node: &NodeId) -> Value {
    let mut rendered = bare(node, socket.parent().unwrap_or(socket));
    rendered["static_resources"]["clusters"] = json!([{
        "name": XDS_CLUSTER,
        "type": "STATIC",
        "load_assignment": load_assignment(XDS_CLUSTER, [json!({"pipe": {"path": socket.to_string_lossy()}})]),
        "typed_extension_protocol_options": http2(json!({})),
    }]);
    rendered
}

/// With each resource that would be discovered in the place that refers to it, and no admin interface.
pub(crate) fn holding<'a>(
    resources: impl Iterator<Item = &'a Resource>,
    node: &NodeId,
    reveal_keys: bool,
) -> Value {
    let show = if reveal_keys { print::revealed } else { print::redacted };
    let shown: Vec<_> = resources.map(|resource| (resource, show(resource))).collect();
    let known =
        Known(shown.iter().map(|(resource, value)| ((resource.kind, &*resource.name), value)).collect());
    let all = |kind: ResourceKind| -> Vec<Value> {
        let of_kind = shown.iter().filter(|(resource, _)| resource.kind == kind);
        of_kind.map(|(_, value)| known.inlined(value)).collect()
    };
    let mut rendered = bare(node, Path::new(""));
    if let Some(fields) = rendered.as_object_mut() {
        fields.retain(|name, _| !["admin", "dynamic_resources"].contains(&name.as_str()));
    }
    rendered["static_resources"] = json!({
        "listeners": all(ResourceKind::Listener),
        "clusters": all(ResourceKind::Cluster),
        "secrets": all(ResourceKind::Secret),
    });
    rendered
}

struct Known<'a>(HashMap<(ResourceKind, &'a str), &'a Value>);

impl Known<'_> {
    fn get(&self, kind: ResourceKind, name: Option<&Value>) -> Option<Value> {
        self.0.get(&(kind, name?.as_str()?)).map(|value| (*value).clone())
    }

    fn inlined(&self, value: &Value) -> Value {
        let mut value = value.clone();
        self.walk(&mut value);
        value
    }

    fn walk(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.walk(item)),
            Value::Object(fields) => {
                self.inline(fields);
                fields.values_mut().for_each(|field| self.walk(field));
            }
            _ => {}
        }
    }

    /// A reference is known by its source, so a map whose keys are a tenant's is never taken for one.
    fn inline(&self, fields: &mut Map<String, Value>) {
        let mut take = |field: &str, source: &str| {
            fields.get(field)?.pointer(source)?;
            fields.remove(field)
        };
        // Without its source, a secret's name is that of a static one.
        take("sds_config", "/ads");
        let endpoints = take("eds_cluster_config", "/eds_config/ads");
        let routes = take("rds", "/config_source/ads");
        let filter = take("config_discovery", "/config_source/ads");
        if endpoints.is_some() {
            let assignment = self.get(ResourceKind::Endpoints, fields.get("name"));
            fields.insert("type".into(), "STATIC".into());
            fields.extend(assignment.map(|assignment| ("load_assignment".into(), assignment)));
        }
        if let Some(mut table) =
            routes.and_then(|it| self.get(ResourceKind::Routes, it.get("route_config_name")))
        {
            // An invalid backend's share of the requests goes to a cluster that does not exist.
            table["validate_clusters"] = false.into();
            fields.insert("route_config".into(), table);
        }
        if let Some(mut filter) = filter {
            let own =
                self.get(ResourceKind::Filter, fields.get("name")).map(|mut it| it["typed_config"].take());
            fields.insert("typed_config".into(), own.unwrap_or_else(|| filter["default_config"].take()));
        }
    }
}
