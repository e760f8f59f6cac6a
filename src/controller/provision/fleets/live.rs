//! Picks this install's objects and pods out of those that are watched, and keeps what is needed of each.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::{DaemonSet, Deployment},
        autoscaling::v2::HorizontalPodAutoscaler,
        core::v1::{ContainerStateWaiting, HostIP, NodeAddress, Secret, Service, ServiceAccount},
        policy::v1::PodDisruptionBudget,
    },
};
use kube::api::{ApiResource, ObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{object_name, workload::Workload};
use crate::{
    api::{condition::StoredConditions, field},
    base::{fleet::FleetId, names},
    controller::provision::manifest::{annotation, applied_by_berth},
};

/// The objects that a fleet can have, one of each, in the order in which they are created.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Secret,
    ServiceAccount,
    Deployment,
    DaemonSet,
    Autoscaler,
    Budget,
    /// An edge's.
    Service,
}

impl Part {
    pub(crate) const ALL: [Self; 7] = [
        Self::Secret,
        Self::ServiceAccount,
        Self::Deployment,
        Self::DaemonSet,
        Self::Autoscaler,
        Self::Budget,
        Self::Service,
    ];

    /// The label that all objects of this part have.
    pub(crate) fn label(self) -> &'static str {
        if self == Self::Service { names::EDGE_LABEL } else { names::FLEET_LABEL }
    }

    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Secret => "Secret",
            Self::ServiceAccount => "ServiceAccount",
            Self::Deployment => "Deployment",
            Self::DaemonSet => "DaemonSet",
            Self::Autoscaler => "HorizontalPodAutoscaler",
            Self::Budget => "PodDisruptionBudget",
            Self::Service => "Service",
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
            Self::Service => ApiResource::erase::<Service>(&()),
        }
    }
}

/// A top-level field of an object. One that cannot be read counts as absent, and so stops no watch.
fn read<T: DeserializeOwned + Default>(object: &Value, name: &str) -> T {
    field(object, name).unwrap_or_default()
}

/// The fleet that an object says it belongs to, if it is in the place for that. A tenant can write any
/// annotation, but only in its own namespace, and so can speak for no fleet but its own.
fn claimed_fleet(own_namespace: &str, controller: &str, metadata: &ObjectMeta) -> Option<FleetId> {
    let fleet: FleetId = annotation(metadata, names::FLEET_ANNOTATION)?.parse().ok()?;
    (annotation(metadata, names::CONTROLLER_ANNOTATION) == Some(controller)
        && metadata.namespace.as_deref() == Some(fleet.namespace(own_namespace)))
    .then_some(fleet)
}

/// The fleet for which this install created an object. A copy under another name is not Berth's.
pub fn owner_of(own_namespace: &str, controller: &str, object: &Value) -> Option<FleetId> {
    let metadata: ObjectMeta = read(object, "metadata");
    claimed_fleet(own_namespace, controller, &metadata)
        .filter(|fleet| metadata.name == Some(object_name(controller, fleet)))
}

/// The fields that Berth has applied and nobody has taken over.
pub(super) fn applied_fields(object: &Value) -> Option<Value> {
    applied_by_berth(&read(object, "metadata")).map(|entry| json!(entry.fields_v1))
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
        let ObjectMeta {
            uid,
            resource_version,
            deletion_timestamp,
            labels,
            annotations,
            owner_references,
            generation,
            ..
        } = read(&object, "metadata");
        object["metadata"] =
            json!(ObjectMeta { labels, annotations, owner_references, generation, ..Default::default() });
        Self {
            uid: uid.unwrap_or_default().into(),
            version: resource_version.unwrap_or_default().into(),
            deleting: deletion_timestamp.is_some(),
            owns_replicas,
            json: object.to_string().into(),
        }
    }

    /// The object as `T`, or the default if it does not fit.
    pub(super) fn read<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// The answer to a write reaches the store before the watch has caught up with it.
    pub(super) fn is_newer_than(&self, other: &Self) -> bool {
        let number = |held: &Self| held.version.parse::<u128>().ok();
        number(self).zip(number(other)).is_some_and(|(ours, theirs)| ours > theirs)
    }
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

/// Not k8s-openapi's `Pod`, which a time that only Kubernetes can hold would make unreadable.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    conditions: StoredConditions,
    #[serde(rename = "hostIPs")]
    host_ips: Vec<HostIP>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: ContainerStateWaiting,
}

impl PodStatus {
    /// The reason and message of the first container that waits for something other than its turn to start.
    fn waiting(&self) -> Option<(&str, &str)> {
        self.init_container_statuses.iter().chain(&self.container_statuses).find_map(|container| {
            let ContainerStateWaiting { reason, message } = &container.state.waiting;
            let reason = reason
                .as_deref()
                .filter(|it| !matches!(*it, "" | "PodInitializing" | "ContainerCreating"))?;
            Some((reason, message.as_deref().unwrap_or_default()))
        })
    }
}

impl Pod {
    /// `None` unless one of the fleet's workloads made the pod.
    pub fn read(own_namespace: &str, controller: &str, object: &Value) -> Option<(FleetId, Arc<str>, Self)> {
        let metadata: ObjectMeta = read(object, "metadata");
        let fleet = claimed_fleet(own_namespace, controller, &metadata)?;
        let workload = object_name(controller, &fleet);
        let owner = metadata.owner_references?.into_iter().find(|owner| owner.name.starts_with(&workload))?;
        let status: PodStatus = read(object, "status");
        let unscheduled = status.conditions.get("PodScheduled").filter(|it| it.reason == "Unschedulable");
        let trouble = unscheduled.map(|it| (it.reason.as_str(), it.message.as_str())).or(status.waiting());
        let stopping = metadata.deletion_timestamp.is_some();
        let pod = Self {
            uid: metadata.uid.unwrap_or_default().into(),
            of_daemon_set: owner.kind == "DaemonSet",
            ready: !stopping && status.conditions.get_true("Ready").is_some(),
            stopping,
            unschedulable: unscheduled.is_some(),
            node: read::<PodSpec>(object, "spec").node_name,
            trouble: trouble.map(|(reason, message)| format!("{reason}: {message}")),
            host_ips: status.host_ips.into_iter().map(|address| address.ip).collect(),
        };
        Some((fleet, metadata.name.unwrap_or_default().into(), pod))
    }
}

/// A node's external addresses, by its name.
pub(super) type Nodes = HashMap<Box<str>, Vec<String>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    addresses: Vec<NodeAddress>,
}

pub(super) fn read_node(object: &Value) -> (Box<str>, Vec<String>) {
    let (metadata, status): (ObjectMeta, NodeStatus) = (read(object, "metadata"), read(object, "status"));
    let external = status.addresses.into_iter().filter(|address| address.type_ == "ExternalIP");
    (metadata.name.unwrap_or_default().into(), external.map(|address| address.address).collect())
}

/// What exists of one fleet.
#[derive(Clone, Default)]
pub(super) struct Live {
    pub parts: BTreeMap<Part, Held>,
    pub pods: BTreeMap<Arc<str>, Pod>,
    /// The last that an edge's Secret had, to put back if that is deleted.
    pub edge_key: Option<ByteString>,
}

impl Live {
    pub(super) fn read<T: DeserializeOwned + Default>(&self, part: Part) -> Option<T> {
        self.parts.get(&part).map(Held::read)
    }

    pub(super) fn workloads(&self) -> impl Iterator<Item = Workload> {
        [Part::Deployment, Part::DaemonSet].into_iter().filter_map(|part| self.read(part))
    }

    pub(crate) fn hold(&mut self, part: Part, held: Held) {
        if !self.parts.get(&part).is_some_and(|known| known.is_newer_than(&held)) {
            if part == Part::Secret {
                let key = held.read::<Secret>().data.and_then(|mut data| data.remove(names::EDGE_KEY));
                self.edge_key = key.or(self.edge_key.take());
            }
            self.parts.insert(part, held);
        }
    }
}
