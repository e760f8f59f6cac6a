//! Collects the manifests of a migration, names them, puts them in a safe order and checks them.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::input::{Input, Source};
use crate::{
    api::{Kind, route},
    base::{digest::digest, key::ObjectKey},
    tools::files::{Assume, Document, Loaded, Problem},
    translate::Settings,
};

/// Names become label values and parts of other names.
const MAX_NAME: usize = 63;

pub(crate) struct Migration {
    /// In the order in which to apply them.
    pub manifests: Vec<Value>,
    pub problems: Vec<Problem>,
}

pub(crate) struct Output {
    pub(super) suffix: String,
    pub(super) problems: Vec<Problem>,
    manifests: BTreeMap<(u8, Kind, ObjectKey), Document>,
    taken: HashSet<ObjectKey>,
}

/// A route is open until its policy exists, so policies come before routes, and Gateways last.
fn stage(kind: Kind) -> u8 {
    match kind {
        Kind::EnvoyProxy => 0,
        Kind::ListenerSet | Kind::Gateway => 3,
        _ if route::KINDS.contains(&kind) => 2,
        _ => 1,
    }
}

/// `stem` and `suffix` as a name. One that had to be changed has a digest of the whole, so two stems never give one.
pub(super) fn fitted(stem: &str, suffix: &str) -> String {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-' || it == '.';
    if stem.len() + suffix.len() <= MAX_NAME && stem.chars().all(is_plain) {
        return format!("{stem}{suffix}");
    }
    let plain = stem.chars().map(|it| if is_plain(it) && it != '.' { it } else { '-' });
    let start: String = plain.take(MAX_NAME - suffix.len() - 9).collect();
    format!("{}-{:08x}{suffix}", start.trim_matches('-'), digest([stem]) as u32)
}

/// A `targetRefs` of one object.
pub(super) fn target(kind: Kind, name: &str) -> Value {
    json!([{"group": kind.group(), "kind": kind.name(), "name": name}])
}

/// The part of a SecurityPolicy that closes its targets.
pub(super) fn deny_all() -> Value {
    json!({"authorization": {"defaultAction": "Deny"}})
}

/// The spec of a SecurityPolicy that closes the targets of `policy`.
pub(super) fn denying(policy: &Value) -> Value {
    let mut spec = deny_all();
    for field in ["targetRefs", "targetSelectors"].into_iter().filter(|field| !policy[field].is_null()) {
        spec[field] = policy[field].clone();
    }
    spec
}

/// As a problem names its object.
fn label(kind: Kind, key: &ObjectKey) -> String {
    format!("{} {key}", kind.name())
}

impl Output {
    /// `suffix` ends the name of each object that could otherwise replace one which is in use.
    pub(crate) fn new(suffix: String) -> Self {
        Self { suffix, problems: Vec::new(), manifests: BTreeMap::new(), taken: HashSet::new() }
    }

    /// A name that no earlier call has given in the namespace.
    pub(super) fn new_key(&mut self, namespace: &str, stem: &str) -> ObjectKey {
        let numbered = (1..).map(|n| if n == 1 { stem.to_owned() } else { format!("{stem}-{n}") });
        let mut keys = numbered.map(|stem| ObjectKey::new(namespace, fitted(&stem, &self.suffix)));
        keys.find(|key| self.taken.insert(key.clone())).expect("the numbers have no end")
    }

    /// Replaces an earlier object of that name. Its problems are reported at `source`.
    pub(super) fn add(&mut self, source: &Source, kind: Kind, key: &ObjectKey, spec: Value) -> &mut Value {
        let metadata =
            json!({"name": key.name, "namespace": Some(&key.namespace).filter(|it| !it.is_empty())});
        let mut value = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata});
        value["spec"] = spec;
        let entry = self.manifests.entry((stage(kind), kind, key.clone()));
        let document =
            entry.or_insert_with(|| Document { value: Value::Null, origin: source.origin.clone() });
        document.value = value;
        &mut document.value
    }

    /// Lets the objects of a kind in `namespace` refer to one object, if that is elsewhere.
    pub(super) fn grant(&mut self, source: &Source, from: Kind, namespace: &str, to: Kind, key: &ObjectKey) {
        if *namespace == *key.namespace {
            return;
        }
        let stem = format!("{}.{namespace}.{}", from.plural(), key.name);
        let grant = ObjectKey::new(key.namespace.clone(), fitted(&stem, &self.suffix));
        let from = json!([{"group": from.group(), "kind": from.name(), "namespace": namespace}]);
        let added = self.add(
            source,
            Kind::ReferenceGrant,
            &grant,
            json!({"from": from, "to": target(to, &key.name)}),
        );
        // Gateway API v1.5 to v1.7 all serve this version.
        added["apiVersion"] = format!("{}/v1beta1", Kind::ReferenceGrant.group()).into();
        let message =
            format!("the output has the ReferenceGrant {grant}, which lets it use {} {key}", to.name());
        self.problems.push(source.note("", message));
    }

    /// Adds what `berth check` finds wrong with the manifests, beside those inputs that they may refer to.
    pub(crate) fn finish(mut self, input: &Input, settings: Settings) -> Migration {
        self.manifests.values_mut().for_each(|document| drop_nulls(&mut document.value));
        let is_context = |source: &&Source| match source.known_kind() {
            Some(kind) if self.manifests.contains_key(&(stage(kind), kind, source.key.clone())) => false,
            Some(Kind::GatewayClass) => source.value["spec"]["controllerName"] == *settings.controller_name,
            Some(Kind::EnvoyProxy | Kind::ReferenceGrant | Kind::BackendTlsPolicy) => true,
            Some(Kind::Namespace | Kind::Service | Kind::Secret | Kind::ConfigMap) => true,
            _ => false,
        };
        let context = input.all().filter(is_context);
        let context = context.map(|it| Document { value: it.value.clone(), origin: it.origin.clone() });
        let documents = context.chain(self.manifests.values().cloned()).collect();
        let printed: HashSet<_> = self.manifests.keys().map(|(_, kind, key)| label(*kind, key)).collect();
        let checked = Loaded::new(documents, "default", settings, Assume::All).problems;
        let errors: Vec<_> =
            checked.into_iter().filter(|it| it.is_error() && printed.contains(&it.object)).collect();
        // Only what a status would report has a reason. A policy that the API server refuses guards nothing.
        let refused: HashSet<_> =
            errors.iter().filter(|it| it.reason.is_empty()).map(|it| it.object.clone()).collect();
        for ((_, kind, key), Document { value, origin }) in &mut self.manifests {
            let label = label(*kind, key);
            if *kind == Kind::SecurityPolicy && refused.contains(&label) {
                value["spec"] = denying(&value["spec"]);
                let message = "would be refused as it was, so it denies every request instead";
                self.problems.push(origin.error(format_args!("the output's {label}"), "", message));
            }
        }
        self.problems.extend(
            errors.into_iter().map(|it| Problem { object: format!("the output's {}", it.object), ..it }),
        );
        self.problems.sort();
        self.problems.dedup();
        Migration {
            manifests: self.manifests.into_values().map(|it| it.value).collect(),
            problems: self.problems,
        }
    }
}

/// Lets a manifest be built with `None` for a field that it lacks. In a patch, a null means something.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.iter_mut().filter(|(name, _)| *name != "patch").for_each(|(_, value)| drop_nulls(value));
        }
        _ => {}
    }
}
