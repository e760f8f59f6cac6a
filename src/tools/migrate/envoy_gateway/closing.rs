//! Closes what a guard that cannot be carried was for, in ways that no other policy can undo.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Conversion, own, references};
use crate::{
    api::{Kind, ObjectRef, policy::envoy_gateway::GROUP, route},
    base::key::ObjectKey,
    tools::migrate::{
        input::{Source, items},
        output::{deny_all, fitted, target},
    },
};

/// The listeners or rules of each object. `None` stands for all.
pub(super) type Closed = BTreeMap<ObjectRef, BTreeSet<Option<String>>>;

/// Whether requests that Envoy Gateway refuses, or sends elsewhere, could be served without this field.
pub(super) fn is_guard(kind: &str, field: &str) -> bool {
    let is_in = |outer: &[&str]| outer.iter().any(|it| field.starts_with(it) || it.starts_with(field));
    match kind {
        "BackendTrafficPolicy" => false,
        "ClientTrafficPolicy" => is_in(&[
            "spec.tls.clientValidation",
            "spec.clientIPDetection",
            "spec.headers.earlyRequestHeaders",
            "spec.target",
        ]),
        "SecurityPolicy" => !field.starts_with("spec.cors"),
        _ => true,
    }
}

impl Conversion<'_> {
    /// Returns whether the object has targets, as a policy does.
    pub(super) fn close_targets(&mut self, policy: &Source) -> bool {
        let spec = &policy.value["spec"];
        let mut close = |object: &ObjectRef, section: &Value| {
            self.closed.entry(object.clone()).or_default().insert(section.as_str().map(str::to_owned));
        };
        let named: Vec<_> = items(&spec["targetRefs"]).iter().chain(spec.get("targetRef")).collect();
        for reference in &named {
            let Some(object) = references::object(policy, reference) else { continue };
            if object.kind == Kind::GatewayClass {
                let members = self
                    .moving
                    .iter()
                    .filter(|(_, it)| it.value["spec"]["gatewayClassName"] == *object.key.name);
                members.for_each(|(gateway, _)| close(gateway, &Value::Null));
            } else if self.moving.contains_key(&object) {
                close(&object, &reference["sectionName"]);
            } else if self.input.get(object.kind, &object.key).is_none() {
                let message =
                    format!("{object} is not in the input, so it is not closed: convert the two together");
                self.output.problems.push(policy.error("spec", message));
            }
        }
        for selector in items(&spec["targetSelectors"]) {
            // What cannot be understood of a selector only makes it select more.
            let labels = LabelSelector::deserialize(selector).ok().and_then(|it| Selector::try_from(it).ok());
            let labels = labels.unwrap_or_default();
            let is_far = selector["namespaces"]["from"].as_str().is_some_and(|from| from != "Same");
            for (object, source) in self.moving.iter().filter(|(it, _)| selector["kind"] == it.kind.name()) {
                let own = BTreeMap::deserialize(&source.value["metadata"]["labels"]).unwrap_or_default();
                if (is_far || object.key.namespace == policy.key.namespace) && labels.matches(&own) {
                    close(object, &Value::Null);
                }
            }
        }
        !named.is_empty() || spec.get("targetSelectors").is_some()
    }

    /// A closed rule keeps its matches, so that its requests do not fall to a broader one.
    pub(super) fn close_rules(&mut self, kind: Kind, route: &Source, spec: &mut Value) {
        let sections = self.closed.get(&ObjectRef::new(kind, route.key.clone()));
        let rules = spec.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten();
        for (at, rule) in rules.enumerate().filter(|(_, rule)| rule.is_object()) {
            let name = rule["name"].as_str().map(str::to_owned);
            let cause = match self.lost_reference(route, rule) {
                Some(lost) => format!("{lost} cannot be carried"),
                None if sections.is_some_and(|it| it.contains(&None) || it.contains(&name)) => {
                    "a policy that guards it cannot be carried".to_owned()
                }
                None => continue,
            };
            self.output
                .problems
                .push(route.error(&format!("spec.rules[{at}]"), format!("is closed, since {cause}")));
            rule["filters"].take();
            let backends = rule["backendRefs"].take();
            // The other kinds of route must name a backend.
            if !matches!(kind, Kind::HttpRoute | Kind::GrpcRoute) {
                let weightless =
                    items(&backends).iter().filter(|it| it.is_object()).cloned().map(|mut backend| {
                        backend["weight"] = 0.into();
                        backend
                    });
                rule["backendRefs"] = weightless.collect();
            }
        }
    }

    /// The first filter or backend within `value` that has no copy.
    fn lost_reference(&self, route: &Source, value: &Value) -> Option<String> {
        let Value::Object(fields) = value else {
            return items(value).iter().find_map(|item| self.lost_reference(route, item));
        };
        let reference = value.get("extensionRef").unwrap_or(value);
        if let (Some(kind), Some(key)) = (reference["kind"].as_str(), references::key(route, reference)) {
            let is_lost = if reference["group"] == GROUP {
                own(kind).is_none() || self.lost.contains(&(kind, &key))
            } else {
                fields.contains_key("extensionRef") && reference["group"] != Kind::EnvoyProxy.group()
            };
            if is_lost {
                return Some(format!("{kind} {key}"));
            }
        }
        fields.values().find_map(|inner| self.lost_reference(route, inner))
    }

    pub(super) fn close_listeners(&mut self) {
        for (object, sections) in self.closed.iter().filter(|(it, _)| !route::KINDS.contains(&it.kind)) {
            let (source, name) = (self.moving[object], self.renamed(&object.key.name));
            for section in sections.iter().filter(|it| it.is_none() || !sections.contains(&None)) {
                let mut spec = deny_all();
                (spec["enforced"], spec["targetRefs"]) = (true.into(), target(object.kind, &name));
                spec["targetRefs"][0]["sectionName"] = json!(section);
                let kind = object.kind.name().to_lowercase();
                let stem = format!(
                    "closed-{kind}-{name}{}",
                    section.iter().map(|it| format!(".{it}")).collect::<String>()
                );
                let key = ObjectKey::new(object.key.namespace.clone(), fitted(&stem, ""));
                self.output.add(source, Kind::SecurityPolicy, &key, spec);
                let message =
                    format!("is closed by the output's SecurityPolicy {key}: delete that to open it");
                self.output.problems.push(source.error("", message));
            }
        }
    }
}
