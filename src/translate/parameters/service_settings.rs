//! Lists each label, annotation and field that the parameters and a Gateway's `infrastructure` ask of its
//! Service.

use std::{collections::BTreeMap, fmt};

use serde_json::{Value, json};

use super::{Parameters, metadata, patch};
use crate::api::{envoy_proxy::Permission, gateway::Infrastructure};

pub(super) const TYPE: Setting = Setting::Field("type");
pub(super) const FAMILIES: Setting = Setting::Field("ipFamilies");

/// The fields of a Service's spec that `envoyService` has too, and the permission to change each.
pub(super) const FIELDS: [(&str, Permission); 7] = [
    ("type", Permission::ServiceTypes),
    ("loadBalancerClass", Permission::LoadBalancerClasses),
    ("loadBalancerSourceRanges", Permission::SourceRanges),
    ("allocateLoadBalancerNodePorts", Permission::ServiceNetworking),
    ("externalTrafficPolicy", Permission::ServiceNetworking),
    ("ipFamilies", Permission::ServiceNetworking),
    ("ipFamilyPolicy", Permission::ServiceNetworking),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    /// Of the spec.
    Field(&'static str),
    Label(String),
    Annotation(String),
}

/// Its path below `envoyService`. This form is stored on Services.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(name) => f.write_str(name),
            Self::Label(key) => write!(f, "labels[{key}]"),
            Self::Annotation(key) => write!(f, "annotations[{key}]"),
        }
    }
}

impl Setting {
    /// Null removes it.
    pub fn write(&self, service: &mut Value, value: &Value) {
        let change = match self {
            Self::Field(name) => json!({"spec": {*name: value}}),
            Self::Label(key) => json!({"metadata": {"labels": {key: value}}}),
            Self::Annotation(key) => json!({"metadata": {"annotations": {key: value}}}),
        };
        json_patch::merge(service, &change);
    }
}

/// The settings of one Service. None is null.
#[derive(Debug, Clone, Default)]
pub(super) struct Settings(BTreeMap<Setting, Value>);

impl Settings {
    pub(super) fn read(service: &Value) -> Self {
        let entries = |name: &str, setting: fn(String) -> Setting| {
            let entries = service["metadata"][name].as_object().into_iter().flatten();
            entries.map(move |(key, value)| (setting(key.clone()), value.clone()))
        };
        let fields = FIELDS.map(|(name, _)| (Setting::Field(name), service["spec"][name].clone()));
        let all = entries("labels", Setting::Label).chain(entries("annotations", Setting::Annotation));
        let is_set = |value: &Value| !value.is_null() && value.as_array().is_none_or(|it| !it.is_empty());
        Self(all.chain(fields).filter(|(_, value)| is_set(value)).collect())
    }

    /// Those that a Service would have, after the patches.
    pub(super) fn asked(parameters: &Parameters, infrastructure: &Infrastructure) -> Self {
        let mut service = draft_service(parameters, infrastructure);
        if let Some(patch) = &parameters.service().patch {
            patch::apply_to_service(&mut service, patch);
        }
        Self::read(&service)
    }

    pub(super) fn get(&self, setting: &Setting) -> &Value {
        self.0.get(setting).unwrap_or(&Value::Null)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Setting> {
        self.0.keys()
    }

    /// Adds what the API server would, so that to name a default is no change.
    pub(super) fn with_defaults(mut self) -> Self {
        let kind = self.0.entry(TYPE).or_insert("ClusterIP".into()).clone();
        let has_one_family = self.get(&FAMILIES).as_array().is_none_or(|families| families.len() == 1);
        for (name, applies, value) in [
            ("allocateLoadBalancerNodePorts", kind == "LoadBalancer", json!(true)),
            ("externalTrafficPolicy", kind != "ClusterIP", json!("Cluster")),
            ("ipFamilyPolicy", has_one_family, json!("SingleStack")),
        ] {
            if applies {
                self.0.entry(Setting::Field(name)).or_insert(value);
            }
        }
        self
    }
}

/// A Service's metadata and spec, without what is Berth's own and before any patch.
pub(crate) fn draft_service(parameters: &Parameters, infrastructure: &Infrastructure) -> Value {
    let options = parameters.service();
    let written = json!(options);
    let fields = FIELDS.iter().filter_map(|(name, _)| Some((*name, written.get(name)?)));
    let asked = metadata::well_formed(infrastructure);
    let mut labels = asked.labels;
    labels.extend(options.labels.unwrap_or_default());
    let mut annotations = options.annotations.unwrap_or_default();
    annotations.extend(asked.annotations);
    json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": fields.collect::<BTreeMap<_, _>>(),
    })
}
