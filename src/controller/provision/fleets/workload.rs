//! The fields that Berth reads from a live Deployment or DaemonSet.
//!
//! One type serves both kinds. k8s-openapi's own would fail on a time that only Kubernetes can hold, which whoever
//! may edit the workload can put in its template or its conditions.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{apps::v1::DaemonSetUpdateStrategy, core::v1::Container},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;

use crate::{
    api::condition::StoredConditions, base::json::or_default, controller::provision::manifest::annotation,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Workload {
    pub metadata: ObjectMeta,
    pub spec: WorkloadSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: WorkloadStatus,
}

impl Workload {
    pub(super) fn annotation(&self, name: &str) -> Option<&str> {
        annotation(&self.metadata, name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WorkloadSpec {
    /// `None` on a DaemonSet.
    pub replicas: Option<i32>,
    pub paused: bool,
    pub update_strategy: DaemonSetUpdateStrategy,
    pub template: PodTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WorkloadStatus {
    pub observed_generation: Option<i64>,
    pub conditions: StoredConditions,
    // A Deployment's counts.
    pub replicas: i32,
    pub updated_replicas: i32,
    pub available_replicas: i32,
    // A DaemonSet's.
    pub desired_number_scheduled: Option<i32>,
    pub current_number_scheduled: i32,
    pub updated_number_scheduled: i32,
    pub number_available: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodTemplate {
    pub metadata: TemplateMetadata,
    pub spec: TemplateSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TemplateMetadata {
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TemplateSpec {
    pub host_network: bool,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
}
