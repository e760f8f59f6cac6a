//! Builds a policy's CRD from its own fields and the targets and status that every policy has.

use schemars::JsonSchema;
use serde_json::{Value, json};

use super::{definition, schema};
use crate::api::{
    Kind,
    policy::{Head, ONLY_CLASSES, target_kinds},
};

pub(super) fn policy_definition<Spec: JsonSchema>(kind: Kind, short_name: &str) -> Value {
    let column = |field| format!(".status.ancestors[0].conditions[?(@.type==\"Accepted\")].{field}");
    let columns = [("Accepted", &*column("status")), ("Reason", &*column("reason"))];
    let mut definition = definition::<Spec>(kind, short_name, &columns);
    let version = &mut definition["spec"]["versions"][0];
    version["subresources"] = json!({"status": {}});
    let root = &mut version["schema"]["openAPIV3Schema"];
    root["required"] = json!(["spec"]);
    root["properties"]["status"] = status();
    let spec = &mut root["properties"]["spec"];
    add_head(kind, spec);
    if matches!(kind, Kind::SecurityPolicy | Kind::EnvoyExtensionPolicy) {
        keep_unknown_fields(spec);
    }
    definition
}

fn add_head(kind: Kind, spec: &mut Value) {
    const RULES: &str = "x-kubernetes-validations";
    let mut head = schema::<Head>()["properties"].take();
    let kinds: Vec<_> = target_kinds(kind).map(Kind::name).collect();
    let group = Kind::Gateway.group();
    let rules = json!([
        {"rule": format!("!has(self.group) || self.group == '{group}'"), "message": format!("group must be {group}")},
        {
            "rule": format!("self.kind in ['{}']", kinds.join("', '")),
            "message": format!("kind must be one of {}", kinds.join(", ")),
        },
    ]);
    let with = |rule: &str, message: &str| -> Value {
        let common = rules.as_array().into_iter().flatten().cloned();
        common.chain([json!({"rule": rule, "message": message})]).collect()
    };
    head["targetRef"][RULES] = with("self.kind != 'GatewayClass' || !has(self.sectionName)", ONLY_CLASSES);
    head["targetRefs"]["items"][RULES] = head["targetRef"][RULES].clone();
    head["targetSelectors"]["items"][RULES] =
        with("self.kind != 'GatewayClass'", "a GatewayClass must be named, and cannot be selected");
    for name in Head::fields(kind) {
        spec["properties"][name] = head[name].take();
    }

    let some = |list| format!("(has(self.{list}) && self.{list}.size() > 0)");
    let mut rules = vec![
        json!({
            "rule": format!("has(self.targetRef) || {} || {}", some("targetRefs"), some("targetSelectors")),
            "message": "one of targetRef, targetRefs and targetSelectors is required",
        }),
        json!({
            "rule": "!(has(self.targetRef) && has(self.targetRefs))",
            "message": "targetRef and targetRefs cannot both be set",
        }),
    ];
    let all_targets = |condition: &str| {
        let all = |list| format!("(!has(self.{list}) || self.{list}.all(target, target.{condition}))");
        let (refs, selectors) = (all("targetRefs"), all("targetSelectors"));
        format!("(!has(self.targetRef) || self.targetRef.{condition}) && {refs} && {selectors}")
    };
    let is_set = |flag| format!("(has(self.{flag}) && self.{flag})");
    let flags: Vec<_> = Head::fields(kind).filter(|name| ["enforced", "defaults"].contains(name)).collect();
    let parents = all_targets("kind in ['GatewayClass', 'Gateway', 'ListenerSet']");
    rules.extend(flags.iter().map(|flag| {
        json!({
            "rule": format!("!{} || ({parents})", is_set(*flag)),
            "message": format!("{flag} cannot be set on a policy that targets a route"),
        })
    }));
    if let [enforced, defaults] = flags[..] {
        let [all, none] = ["kind == 'GatewayClass'", "kind != 'GatewayClass'"].map(all_targets);
        rules.extend([
            json!({
                "rule": format!("!({} && {})", is_set(enforced), is_set(defaults)),
                "message": "defaults cannot be set together with enforced",
            }),
            json!({"rule": format!("({all}) || ({none})"), "message": ONLY_CLASSES}),
        ]);
    }
    rules.extend(spec[RULES].as_array().into_iter().flatten().cloned());
    spec[RULES] = rules.into();
}

/// Were a field that Berth lacks pruned, the routes that it should guard would be open, and nothing would say so.
fn keep_unknown_fields(schema: &mut Value) {
    if schema["type"] == "object" && schema.get("additionalProperties").is_none() {
        schema["x-kubernetes-preserve-unknown-fields"] = true.into();
    }
    for (key, inner) in schema.as_object_mut().into_iter().flatten() {
        match (key.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(keep_unknown_fields),
            ("items" | "additionalProperties", inner) => keep_unknown_fields(inner),
            _ => {}
        }
    }
}

/// Gateway API's `PolicyStatus`.
fn status() -> Value {
    let text = json!({"type": "string"});
    let reference = json!({
        "type": "object",
        "description": "A Gateway under which the policy has a target, its GatewayClass, or a target that does not exist.",
        "required": ["name"],
        "properties": {"group": text, "kind": text, "namespace": text, "name": text, "sectionName": text},
    });
    let condition = json!({
        "type": "object",
        "required": ["type", "status", "reason", "message", "lastTransitionTime"],
        "properties": {
            "type": text,
            "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
            "reason": text,
            "message": {"type": "string", "maxLength": 32768},
            "observedGeneration": {"type": "integer", "format": "int64"},
            "lastTransitionTime": {"type": "string", "format": "date-time"},
        },
    });
    let conditions = json!({
        "type": "array",
        "maxItems": 8,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": condition,
    });
    let ancestor = json!({
        "type": "object",
        "required": ["ancestorRef", "controllerName"],
        "properties": {"ancestorRef": reference, "controllerName": text, "conditions": conditions},
    });
    json!({
        "type": "object",
        "description": "What became of the policy under each Gateway.",
        "properties": {"ancestors": {"type": "array", "maxItems": 16, "items": ancestor}},
    })
}
