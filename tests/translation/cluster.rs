//! A stand-in for the API server and the engine: it holds objects, drives a `Translator` by its effects
//! alone, and keeps the status and the resources that result.

use std::collections::{BTreeMap, BTreeSet};

use berth::{
    api::{Change, Kind, Object, ObjectRef, Presence, Scope, condition::Condition},
    envoy::GatewayConfig,
    key::{ObjectKey, PortMap},
    status::{Delivery, PortState},
    translate::{Effects, Settings, Translator},
};
use serde_json::{Value, json};

pub const CONTROLLER: &str = "berth.dev/gateway-controller";
pub const NOW: &str = "2030-01-01T00:00:00Z";

pub struct Cluster {
    pub translator: Translator,
    pub objects: BTreeMap<ObjectRef, Value>,
    /// As an Envoy would hold them.
    pub configs: BTreeMap<ObjectKey, GatewayConfig>,
    pub followed: BTreeSet<ObjectRef>,
    pending: Vec<Task>,
    created: u32,
}

#[derive(PartialEq)]
enum Task {
    Resolve(ObjectKey),
    Fetch(ObjectRef),
    Write(ObjectRef),
}

/// From `KIND NAMESPACE/NAME`.
pub fn reference(text: &str) -> ObjectRef {
    let (kind, key) = text.split_once(' ').unwrap();
    ObjectRef::new(kind_named(kind), key.parse().unwrap())
}

fn kind_named(name: &str) -> Kind {
    let whole = |kind: &&Kind| matches!(kind.scope(), Scope::Cluster | Scope::Namespaced);
    *Kind::ALL
        .iter()
        .filter(whole)
        .find(|kind| kind.name() == name)
        .unwrap_or_else(|| panic!("no kind {name}"))
}

pub fn reference_of(object: &Value) -> ObjectRef {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    ObjectRef::new(
        kind_named(object["kind"].as_str().unwrap()),
        ObjectKey::new(text("namespace"), text("name")),
    )
}

impl Cluster {
    pub fn empty() -> Self {
        let settings = Settings {
            controller_name: CONTROLLER.into(),
            namespace: "berth".into(),
            external_name_backends: true,
        };
        Self::with(settings)
    }

    pub fn with(settings: Settings) -> Self {
        Self {
            translator: Translator::new(settings),
            objects: BTreeMap::new(),
            configs: BTreeMap::new(),
            followed: BTreeSet::new(),
            pending: Vec::new(),
            created: 0,
        }
    }

    /// With a class `berth`, whose parameters are the EnvoyProxy `berth/berth` and turn access logs off.
    pub fn new() -> Self {
        let mut cluster = Self::empty();
        cluster.add_class();
        cluster
    }

    pub fn add_class(&mut self) {
        self.parameters(json!({"telemetry": {"accessLog": {"disable": true}}}));
        let parameters =
            json!({"group": "berth.dev", "kind": "EnvoyProxy", "namespace": "berth", "name": "berth"});
        self.put("GatewayClass berth", json!({"controllerName": CONTROLLER, "parametersRef": parameters}));
    }

    pub fn parameters(&mut self, spec: Value) -> Effects {
        self.put("EnvoyProxy berth/berth", spec)
    }

    /// Applies an object, given as `KIND NAMESPACE/NAME`, with this spec.
    pub fn put(&mut self, name: &str, spec: Value) -> Effects {
        let ObjectRef { kind, key } = reference(name);
        let metadata = json!({"namespace": key.namespace, "name": key.name});
        self.apply(json!({"kind": kind.name(), "metadata": metadata, "spec": spec}))
    }

    pub fn apply_yaml(&mut self, text: &str) {
        for object in serde_saphyr::from_multiple::<Value>(text).unwrap() {
            self.apply(object);
        }
    }

    /// Each new object is younger than the last. An old one keeps its identity and status.
    pub fn apply(&mut self, mut object: Value) -> Effects {
        if let Some(old) = self.objects.get(&reference_of(&object)) {
            let generation =
                old["metadata"]["generation"].as_i64().unwrap() + i64::from(old["spec"] != object["spec"]);
            object["metadata"]["generation"] = generation.into();
            object["metadata"]["uid"] = old["metadata"]["uid"].clone();
            object["metadata"]["creationTimestamp"] = old["metadata"]["creationTimestamp"].clone();
            object["status"] = old["status"].clone();
        } else {
            self.created += 1;
            object["metadata"]["generation"] = 1.into();
            object["metadata"]["uid"] = self.created.to_string().into();
            object["metadata"]["creationTimestamp"] =
                format!("{:04}-01-01T00:00:00Z", 2000 + self.created).into();
        }
        self.store(object)
    }

    /// Takes the object exactly as it is.
    pub fn store(&mut self, object: Value) -> Effects {
        let reference = reference_of(&object);
        self.objects.insert(reference.clone(), object);
        self.announce(&reference)
    }

    pub fn delete(&mut self, reference: &ObjectRef) -> Effects {
        self.objects.remove(reference);
        self.announce(reference)
    }

    fn announce(&mut self, reference: &ObjectRef) -> Effects {
        if reference.kind.presence() == Presence::OnDemand && !self.followed.contains(reference) {
            return Effects::default();
        }
        let effects = self.translator.apply(match self.objects.get(reference) {
            Some(object) => Change::Applied(Box::new(Object::decode(reference.kind, object).unwrap())),
            None => Change::Deleted(reference.clone()),
        });
        self.absorb(&effects);
        effects
    }

    fn absorb(&mut self, effects: &Effects) {
        for (gateway, endpoints) in &effects.endpoints {
            let mut held = self.configs.get_mut(gateway).unwrap().resources.iter_mut();
            *held.find(|held| held.kind == endpoints.kind && held.name == endpoints.name).unwrap() =
                endpoints.clone();
        }
        assert!(
            effects.release.iter().all(|object| self.followed.remove(object)),
            "released what was not fetched"
        );
        assert!(effects.fetch.iter().all(|object| self.followed.insert(object.clone())), "fetched twice");
        let gateways = effects.gateways.iter().cloned().map(Task::Resolve);
        let fetches = effects.fetch.iter().cloned().map(Task::Fetch);
        for task in gateways.chain(fetches).chain(effects.statuses.iter().cloned().map(Task::Write)) {
            if !self.pending.contains(&task) {
                self.pending.push(task);
            }
        }
    }

    /// Does one of the pending tasks, which `choose` picks given their number.
    pub fn step(&mut self, choose: impl FnOnce(usize) -> usize) -> bool {
        if self.pending.is_empty() {
            return false;
        }
        match self.pending.remove(choose(self.pending.len())) {
            Task::Resolve(gateway) => drop(self.resolve(&gateway)),
            Task::Fetch(object) => drop(self.announce(&object)),
            Task::Write(target) => {
                if let Some(patch) = self.translator.status_patch(&target, NOW) {
                    json_patch::merge(
                        self.objects.get_mut(&target).unwrap(),
                        &json!({"status": patch["status"]}),
                    );
                    self.announce(&target);
                }
            }
        }
        true
    }

    pub fn settle(&mut self) -> &mut Self {
        assert!((0..100_000).any(|_| !self.step(|_| 0)), "the effects never end");
        self
    }

    /// Gives the Gateway all its ports, and has Envoy accept it at once.
    pub fn resolve(&mut self, gateway: &ObjectKey) -> Effects {
        let effects = self.translator.resolve(gateway, false);
        self.absorb(&effects);
        let Some(resolved) = self.translator.resolved(gateway) else {
            self.translator.unbuild(gateway);
            self.configs.remove(gateway);
            return effects;
        };
        if !resolved.waiting {
            let ports: PortMap =
                resolved.declared.iter().map(|port| (*port, 10000 + port.number % 10000)).collect();
            let delivery = Delivery {
                programmed: (!resolved.served.is_empty())
                    .then(|| Condition::new("Programmed", true, "Programmed", "")),
                ports: resolved.served.iter().map(|port| (*port, PortState::Programmed)).collect(),
                ..Delivery::default()
            };
            self.configs.insert(gateway.clone(), self.translator.build(gateway, &ports));
            self.deliver(gateway, delivery);
        }
        effects
    }

    pub fn deliver(&mut self, gateway: &ObjectKey, delivery: Delivery) {
        let effects = self.translator.deliver(gateway, delivery);
        self.absorb(&effects);
    }

    pub fn status(&self, name: &str) -> &Value {
        &self.objects[&reference(name)]["status"]
    }

    /// A condition as `STATUS REASON: MESSAGE`, or empty. `within` is a JSON pointer into the status.
    pub fn condition(&self, name: &str, within: &str, r#type: &str) -> String {
        let part = self.status(name).pointer(within).unwrap_or(&Value::Null);
        berth::api::condition::find(&part["conditions"], r#type).map(summary).unwrap_or_default()
    }

    pub fn config(&self, gateway: &str) -> &GatewayConfig {
        &self.configs[&gateway.parse().unwrap()]
    }
}

pub fn summary(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().unwrap();
    format!("{} {}: {}", text("status"), text("reason"), text("message"))
}

pub fn gateway(listeners: Value) -> Value {
    json!({"gatewayClassName": "berth", "listeners": listeners})
}

/// A cluster with Gateway `a/web` on port 80, and Service `a/app` with ports 80 and 443.
pub fn with_web() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.put("Gateway a/web", gateway(json!([{"name": "http", "port": 80, "protocol": "HTTP"}])));
    cluster.put(
        "Service a/app",
        json!({"ports": [{"name": "http", "port": 80}, {"name": "https", "port": 443}]}),
    );
    cluster
}

/// The spec of a route of Gateway `web`.
pub fn route(rules: Value) -> Value {
    json!({"parentRefs": [{"name": "web"}], "rules": rules})
}

pub fn to_app() -> Value {
    json!([{"backendRefs": [{"name": "app", "port": 80}]}])
}
