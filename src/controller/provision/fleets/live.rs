//! Watched objects in; those that are this install's, trimmed and by fleet, out.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{Secret, ServiceAccount},
    policy::v1::PodDisruptionBudget,
};
use kube::api::ApiResource;
use serde_json::{Value, json};

use super::object_name;
use crate::base::{fleet::FleetId, names};

/// The objects that a fleet can have, one of each, in the order in which they are created.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Secret,
    ServiceAccount,
    Deployment,
    DaemonSet,
    Autoscaler,
    Budget,
}

impl Part {
    pub(crate) const ALL: [Self; 6] = [
        Self::Secret,
        Self::ServiceAccount,
        Self::Deployment,
        Self::DaemonSet,
        Self::Autoscaler,
        Self::Budget,
    ];

    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Secret => "Secret",
            Self::ServiceAccount => "ServiceAccount",
            Self::Deployment => "Deployment",
            Self::DaemonSet => "DaemonSet",
            Self::Autoscaler => "HorizontalPodAutoscaler",
            Self::Budget => "PodDisruptionBudget",
        }
    }

    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::ServiceAccount => ApiResource::erase::<ServiceAccount>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::DaemonSet => ApiResource::erase::<DaemonSet>(&()),
            Self::Autoscaler => ApiResource::erase::<HorizontalPodAutoscaler>(&()),
            Self::Budget => ApiResource::erase::<PodDisruptionBudget>(&()),
        }
    }
}

/// The fleet that an object says it belongs to, if it is in the place for that. A tenant can write any
/// annotation, but only in its own namespace, and so can speak for no fleet but its own.
fn claimed_fleet(own_namespace: &str, controller: &str, object: &Value) -> Option<FleetId> {
    let metadata = &object["metadata"];
    let fleet: FleetId = metadata["annotations"][names::FLEET_ANNOTATION].as_str()?.parse().ok()?;
    (metadata["annotations"][names::CONTROLLER_ANNOTATION] == controller
        && metadata["namespace"] == fleet.namespace(own_namespace))
    .then_some(fleet)
}

/// The fleet for which this install created an object. A copy under another name is not Berth's.
pub fn owner_of(own_namespace: &str, controller: &str, object: &Value) -> Option<FleetId> {
    claimed_fleet(own_namespace, controller, object)
        .filter(|fleet| object["metadata"]["name"] == object_name(controller, fleet))
}

/// The fields that Berth has applied and nobody has taken over.
pub(super) fn applied_fields(object: &Value) -> Option<&Value> {
    let mut entries = object["metadata"]["managedFields"].as_array()?.iter();
    let ours =
        entries.find(|entry| entry["manager"] == names::FIELD_MANAGER && entry["operation"] == "Apply");
    ours.map(|entry| &entry["fieldsV1"])
}

/// It has no `Debug`, for a Secret's holds a key.
#[derive(Clone, PartialEq)]
pub(super) struct Held {
    pub uid: Box<str>,
    pub version: Box<str>,
    pub deleting: bool,
    /// Nobody else has scaled the Deployment.
    pub owns_replicas: bool,
    /// Compact, at a fraction of the size of the parsed form.
    json: Box<str>,
}

impl Held {
    pub(super) fn new(mut object: Value) -> Self {
        let owns_replicas =
            applied_fields(&object).is_some_and(|fields| fields["f:spec"].get("f:replicas").is_some());
        let metadata = object["metadata"].take();
        let kept = ["labels", "annotations", "ownerReferences", "generation"];
        object["metadata"] = kept.into_iter().map(|name| (name, metadata[name].clone())).collect();
        Self {
            uid: text(&metadata["uid"]).into(),
            version: text(&metadata["resourceVersion"]).into(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            owns_replicas,
            json: object.to_string().into(),
        }
    }

    pub(super) fn json(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_else(|_| json!({}))
    }

    /// The answer to a write reaches the store before the watch has caught up with it.
    pub(super) fn is_newer_than(&self, other: &Self) -> bool {
        let number = |held: &Self| held.version.parse::<u128>().ok();
        number(self).zip(number(other)).is_some_and(|(ours, theirs)| ours > theirs)
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pod {
    pub uid: Box<str>,
    pub of_daemon_set: bool,
    /// Never while it stops.
    pub ready: bool,
    pub stopping: bool,
    pub unschedulable: bool,
    pub node: Box<str>,
    pub host_ips: Vec<String>,
    /// Why it is not running, in Kubernetes' words.
    pub trouble: Option<String>,
}

impl Pod {
    /// `None` unless one of the fleet's workloads made the pod.
    pub fn read(own_namespace: &str, controller: &str, object: &Value) -> Option<(FleetId, Arc<str>, Self)> {
        let fleet = claimed_fleet(own_namespace, controller, object)?;
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let workload = object_name(controller, &fleet);
        let owner =
            items(&metadata["ownerReferences"]).find(|owner| text(&owner["name"]).starts_with(&workload))?;
        let condition = |name: &str| items(&status["conditions"]).find(|condition| condition["type"] == name);
        let unscheduled =
            condition("PodScheduled").filter(|condition| condition["reason"] == "Unschedulable");
        let waiting = items(&status["initContainerStatuses"])
            .chain(items(&status["containerStatuses"]))
            .map(|container| &container["state"]["waiting"])
            .find(|waiting| {
                !matches!(text(&waiting["reason"]), "" | "PodInitializing" | "ContainerCreating")
            });
        let stopping = !metadata["deletionTimestamp"].is_null();
        let pod = Self {
            uid: text(&metadata["uid"]).into(),
            of_daemon_set: owner["kind"] == "DaemonSet",
            ready: !stopping && condition("Ready").is_some_and(|condition| condition["status"] == "True"),
            stopping,
            unschedulable: unscheduled.is_some(),
            node: text(&object["spec"]["nodeName"]).into(),
            host_ips: items(&status["hostIPs"]).map(|address| text(&address["ip"]).to_owned()).collect(),
            trouble: unscheduled
                .or(waiting)
                .map(|why| format!("{}: {}", text(&why["reason"]), text(&why["message"]))),
        };
        Some((fleet, text(&metadata["name"]).into(), pod))
    }
}

/// A node's external addresses, by its name.
pub(super) type Nodes = HashMap<Box<str>, Vec<String>>;

pub(super) fn read_node(object: &Value) -> (Box<str>, Vec<String>) {
    let external = items(&object["status"]["addresses"]).filter(|address| address["type"] == "ExternalIP");
    (
        text(&object["metadata"]["name"]).into(),
        external.map(|address| text(&address["address"]).to_owned()).collect(),
    )
}

/// What exists of one fleet.
#[derive(Clone, Default)]
pub(super) struct Live {
    pub parts: BTreeMap<Part, Held>,
    pub pods: BTreeMap<Arc<str>, Pod>,
}

impl Live {
    pub(super) fn json(&self, part: Part) -> Option<Value> {
        self.parts.get(&part).map(Held::json)
    }

    pub(super) fn workloads(&self) -> impl Iterator<Item = Value> {
        [Part::Deployment, Part::DaemonSet].into_iter().filter_map(|part| self.json(part))
    }

    pub(crate) fn hold(&mut self, part: Part, held: Held) {
        if !self.parts.get(&part).is_some_and(|known| known.is_newer_than(&held)) {
            self.parts.insert(part, held);
        }
    }
}
