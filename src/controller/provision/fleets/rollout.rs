//! A fleet's workload in; how far it is with its image out.
//!
//! A workload that is taking a new image or revision says so in an annotation until all its pods are Ready, so
//! any leader can tell whose turn it is.

use serde_json::Value;

use super::{
    live::{Live, items},
    turns::Stage,
};

/// The image that Berth last applied, which the template itself may have drifted from.
pub(super) const IMAGE_ANNOTATION: &str = "berth.dev/image";
pub(super) const ROLLING_ANNOTATION: &str = "berth.dev/rolling";
pub(super) const REVISION_ANNOTATION: &str = "berth.dev/revision";
/// Raised by a release whose pod templates differ for the same parameters. Fleets take it in turns, as an image.
pub(super) const REVISION: &str = "2";

pub(super) fn has_revision(workload: &Value) -> bool {
    workload["metadata"]["annotations"][REVISION_ANNOTATION] == REVISION
}

pub(super) fn applied_image(workload: &Value) -> Option<&str> {
    workload["metadata"]["annotations"][IMAGE_ANNOTATION].as_str()
}

/// Whether the workload has all its pods, each of its latest template and available.
pub(super) fn is_settled(workload: &Value) -> bool {
    let status = &workload["status"];
    let count = |name: &str| status[name].as_i64().unwrap_or(0);
    let (wanted, counts) = match workload["spec"]["replicas"].as_i64() {
        Some(replicas) => (replicas, ["replicas", "updatedReplicas", "availableReplicas"]),
        None => (
            count("desiredNumberScheduled"),
            ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"],
        ),
    };
    status["observedGeneration"].as_i64() >= workload["metadata"]["generation"].as_i64()
        && counts.iter().all(|name| count(name) == wanted)
}

pub(super) fn is_rolling(workload: &Value) -> bool {
    !workload["metadata"]["annotations"][ROLLING_ANNOTATION].is_null() && !is_settled(workload)
}

/// Why a Deployment cannot create pods.
pub(super) fn creation_failure(workload: &Value) -> Option<&str> {
    let mut conditions = items(&workload["status"]["conditions"]);
    conditions.find(|condition| condition["type"] == "ReplicaFailure" && condition["status"] == "True")?["message"].as_str()
}

/// The image that the fleet is trying out, or runs. A fleet that is stuck for a reason that is not the image,
/// such as its namespace's quota, holds nobody up.
pub(super) fn progress(live: &Live) -> Option<(String, Stage)> {
    let Some(workload) = live.workloads().find(is_rolling) else {
        let workload = live.workloads().find(|it| is_settled(it) && has_revision(it))?;
        let image = applied_image(&workload).filter(|_| live.pods.values().any(|pod| pod.ready))?;
        return Some((image.to_owned(), Stage::Running));
    };
    let is_stuck = creation_failure(&workload).is_some()
        || workload["spec"]["paused"] == true
        || workload["spec"]["updateStrategy"]["type"] == "OnDelete"
        || live.pods.values().any(|pod| pod.unschedulable);
    applied_image(&workload).filter(|_| !is_stuck).map(|image| (image.to_owned(), Stage::Trying))
}
