//! Converts an object written for Envoy Gateway to Berth's equivalent, or says what Berth lacks.

use std::collections::HashSet;

use serde_json::Value;

use super::{Manifest, Problem};
use crate::api::{
    Kind, ObjectRef,
    policy::{NO_CODE, envoy_gateway::GROUP},
};

pub(crate) const CONTROLLER: &str = "gateway.envoyproxy.io/gatewayclass-controller";

/// What to do about a kind of Envoy Gateway's that Berth lacks.
const KINDS: [(&str, &str); 2] = [
    ("EnvoyGateway", "the control plane is set by the chart's values"),
    ("EnvoyPatchPolicy", "Envoy's configuration cannot be patched"),
];

/// What to do about a field that Berth lacks.
const FIELDS: [(&str, &str); 6] = [
    ("spec.wasm", NO_CODE),
    ("spec.lua", NO_CODE),
    ("spec.dynamicModule", NO_CODE),
    ("spec.mergeGateways", "with spec.fleet.mode Shared, which is the default, Gateways share pods"),
    ("spec.enableProxyProtocol", "use spec.proxyProtocol"),
    ("spec.clientIPDetection.directSourceIP", "it is what Berth does without the field"),
];

/// What [`convert`] has hidden.
#[derive(Default)]
pub(super) struct Originals {
    /// The policies that Berth reads in a cluster, as they were written.
    pub policies: Vec<Manifest>,
    /// The classes and policies that are Berth's only by conversion.
    pub converted: HashSet<ObjectRef>,
}

impl Originals {
    /// To be called before [`convert`]. Returns whether the object is Envoy Gateway's.
    pub(super) fn note(&mut self, manifest: &Manifest) -> bool {
        let ObjectRef { kind, key } = &manifest.reference;
        let is_theirs = manifest.object["apiVersion"].as_str().is_some_and(|it| it.starts_with(GROUP));
        if let Some(kind) = Kind::named(GROUP, kind.name()).filter(|_| is_theirs) {
            self.policies.push(Manifest { reference: ObjectRef::new(kind, key.clone()), ..manifest.clone() });
        }
        is_theirs || (*kind == Kind::GatewayClass && manifest.object["spec"]["controllerName"] == CONTROLLER)
    }
}

pub(super) fn group_in_berth(group: &str) -> &str {
    if group == GROUP { Kind::EnvoyProxy.group() } else { group }
}

pub(crate) fn lacking_kind(group: &str, kind: &str) -> Option<String> {
    (group == GROUP).then(|| lacking("kind", &KINDS, kind))
}

pub(crate) fn lacking_field(field: &str) -> String {
    lacking("field", &FIELDS, field)
}

fn lacking(what: &str, remedies: &[(&str, &str)], name: &str) -> String {
    let remedy = remedies.iter().find(|(each, _)| *each == name).map(|(_, remedy)| format!(": {remedy}"));
    format!("Berth lacks this {what} of Envoy Gateway's{}", remedy.unwrap_or_default())
}

/// Adds the field `group` of each reference to a Backend or an HTTPRouteFilter.
fn find_references(value: &Value, field: &str, found: &mut Vec<String>) {
    if [Kind::Backend, Kind::HttpRouteFilter].iter().any(|kind| value["kind"] == kind.name()) {
        found.push(format!("{field}.group"));
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        find_references(inner, &format!("{field}.{name}"), found);
    }
    for (position, item) in value.as_array().into_iter().flatten().enumerate() {
        find_references(item, &format!("{field}[{position}]"), found);
    }
}

/// Makes the edits that a migration needs, and notes each. Returns whether the kind itself is Envoy Gateway's.
pub(crate) fn convert(manifest: &mut Manifest, controller: &str, notes: &mut Vec<Problem>) -> bool {
    let kind = manifest.reference.kind;
    let mut references = Vec::new();
    find_references(&manifest.object["spec"], "spec", &mut references);
    let mut replace = |field: &str, theirs: &str, ours: &str| {
        let value =
            manifest.object.pointer_mut(&format!("/{}", field.replace(['.', '['], "/").replace(']', "")));
        let Some(value) = value.filter(|value| **value == theirs) else { return false };
        *value = ours.into();
        notes.push(manifest.note(field, format!("is Envoy Gateway's, and was read as {ours}")));
        true
    };
    let group = Kind::EnvoyProxy.group();
    references.iter().for_each(|field| _ = replace(field, GROUP, group));
    match kind {
        Kind::GatewayClass => {
            if replace("spec.controllerName", CONTROLLER, controller) {
                replace("spec.parametersRef.group", GROUP, group);
            }
        }
        Kind::Gateway => _ = replace("spec.infrastructure.parametersRef.group", GROUP, group),
        _ => return replace("apiVersion", &format!("{GROUP}/v1alpha1"), &kind.api_version()),
    }
    false
}
