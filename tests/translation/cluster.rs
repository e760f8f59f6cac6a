//! The product's simulated cluster, with shorthands for writing objects and reading their status.

use std::ops::{Deref, DerefMut};

use berth::{
    api::{Kind, ObjectRef},
    tools::files,
    translate::{Effects, Settings, envoy::GatewayConfig},
};
use serde_json::{Value, json};

pub(crate) const CONTROLLER: &str = berth::base::names::CONTROLLER;
pub(crate) const NOW: &str = "2030-01-01T00:00:00Z";

pub(crate) struct Cluster(files::Cluster);

impl Deref for Cluster {
    type Target = files::Cluster;

    fn deref(&self) -> &files::Cluster {
        &self.0
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut files::Cluster {
        &mut self.0
    }
}

/// From `KIND NAMESPACE/NAME`.
pub(crate) fn reference(text: &str) -> ObjectRef {
    let (kind, key) = text.split_once(' ').unwrap();
    ObjectRef::new(kind_named(kind), key.parse().unwrap())
}

fn kind_named(name: &str) -> Kind {
    let kind = Kind::ALL.iter().find_map(|kind| Kind::named(kind.group(), name));
    kind.unwrap_or_else(|| panic!("no kind {name}"))
}

/// The `apiVersion` is needed only for Envoy Gateway's kinds, which have the names of Berth's.
fn kind_of(object: &Value) -> Kind {
    let name = object["kind"].as_str().unwrap();
    let group = object["apiVersion"].as_str().and_then(|version| version.split_once('/'));
    group.and_then(|(group, _)| Kind::named(group, name)).unwrap_or_else(|| kind_named(name))
}

impl Cluster {
    pub(crate) fn empty() -> Self {
        let settings = Settings {
            controller_name: CONTROLLER.into(),
            namespace: "berth".into(),
            cluster_domain: berth::base::names::CLUSTER_DOMAIN.into(),
            rate_limit_service: None,
            external_name_backends: true,
            local: None,
        };
        Self::with(settings)
    }

    pub(crate) fn with(settings: Settings) -> Self {
        Self(files::Cluster::new(settings, NOW.into()))
    }

    /// With a class `berth`, whose parameters are the EnvoyProxy `berth/berth` and turn access logs off.
    pub(crate) fn new() -> Self {
        let mut cluster = Self::empty();
        cluster.add_class();
        cluster
    }

    pub(crate) fn add_class(&mut self) {
        self.parameters(json!({"telemetry": {"accessLog": {"disable": true}}}));
        let parameters =
            json!({"group": "berth.dev", "kind": "EnvoyProxy", "namespace": "berth", "name": "berth"});
        self.put("GatewayClass berth", json!({"controllerName": CONTROLLER, "parametersRef": parameters}));
    }

    pub(crate) fn parameters(&mut self, spec: Value) -> Effects {
        self.put("EnvoyProxy berth/berth", spec)
    }

    /// Applies an object, given as `KIND NAMESPACE/NAME`, with this spec.
    pub(crate) fn put(&mut self, name: &str, spec: Value) -> Effects {
        let ObjectRef { kind, key } = reference(name);
        let metadata = json!({"namespace": key.namespace, "name": key.name});
        self.apply(json!({"kind": kind.name(), "metadata": metadata, "spec": spec}))
    }

    pub(crate) fn apply_yaml(&mut self, text: &str) {
        for object in serde_saphyr::from_multiple::<Value>(text).unwrap() {
            self.apply(object);
        }
    }

    pub(crate) fn apply(&mut self, object: Value) -> Effects {
        self.0.apply(kind_of(&object), object).unwrap()
    }

    pub(crate) fn store(&mut self, object: Value) -> Effects {
        self.0.store(kind_of(&object), object).unwrap()
    }

    pub(crate) fn settle(&mut self) -> &mut Self {
        assert!((0..100_000).any(|_| !self.step(|_| 0)), "the effects never end");
        self
    }

    pub(crate) fn status(&self, name: &str) -> &Value {
        &self.objects[&reference(name)]["status"]
    }

    /// A condition as `STATUS REASON: MESSAGE`, or empty. `within` is a JSON pointer into the status.
    pub(crate) fn condition(&self, name: &str, within: &str, r#type: &str) -> String {
        let part = self.status(name).pointer(within).unwrap_or(&Value::Null);
        berth::api::condition::find(&part["conditions"], r#type).map(summary).unwrap_or_default()
    }

    pub(crate) fn config(&self, gateway: &str) -> &GatewayConfig {
        &self.configs[&gateway.parse().unwrap()]
    }
}

pub(crate) fn summary(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().unwrap();
    format!("{} {}: {}", text("status"), text("reason"), text("message"))
}

pub(crate) fn gateway(listeners: Value) -> Value {
    json!({"gatewayClassName": "berth", "listeners": listeners})
}

/// A cluster with Gateway `a/web` on port 80, and Service `a/app` with ports 80 and 443.
pub(crate) fn with_web() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put("Gateway a/web", gateway(json!([{"name": "http", "port": 80, "protocol": "HTTP"}])));
    cluster.put(
        "Service a/app",
        json!({"ports": [{"name": "http", "port": 80}, {"name": "https", "port": 443}]}),
    );
    cluster
}

/// The spec of a route of Gateway `web`.
pub(crate) fn route(rules: Value) -> Value {
    json!({"parentRefs": [{"name": "web"}], "rules": rules})
}

pub(crate) fn to_app() -> Value {
    json!([{"backendRefs": [{"name": "app", "port": 80}]}])
}
