//! Tells how far a fleet's workload is with rolling out its image.
//!
//! A workload that is taking a new image or revision says so in an annotation until all its pods are Ready, so
//! any leader can tell whose turn it is.

use super::{live::Live, turns::Stage, workload::Workload};

/// The image that Berth last applied, which the template itself may have drifted from.
pub(super) const IMAGE_ANNOTATION: &str = "berth.dev/image";
pub(super) const ROLLING_ANNOTATION: &str = "berth.dev/rolling";
pub(super) const REVISION_ANNOTATION: &str = "berth.dev/revision";
/// Raised by a release whose pod templates differ for the same parameters. Fleets take it in turns, as an image.
pub(super) const REVISION: &str = "2";

pub(super) fn has_revision(workload: &Workload) -> bool {
    workload.annotation(REVISION_ANNOTATION) == Some(REVISION)
}

pub(super) fn applied_image(workload: &Workload) -> Option<&str> {
    workload.annotation(IMAGE_ANNOTATION)
}

/// Whether the workload has all its pods, each of its latest template and available.
pub(super) fn is_settled(Workload { metadata, spec, status }: &Workload) -> bool {
    let (wanted, counts) = match spec.replicas {
        Some(replicas) => (replicas, [status.replicas, status.updated_replicas, status.available_replicas]),
        None => (
            status.desired_number_scheduled.unwrap_or(0),
            [status.current_number_scheduled, status.updated_number_scheduled, status.number_available],
        ),
    };
    status.observed_generation >= metadata.generation && counts == [wanted; 3]
}

pub(super) fn is_rolling(workload: &Workload) -> bool {
    workload.annotation(ROLLING_ANNOTATION).is_some() && !is_settled(workload)
}

/// Why a Deployment cannot create pods.
pub(super) fn creation_failure(workload: &Workload) -> Option<&str> {
    let failure = workload.status.conditions.get_true("ReplicaFailure")?;
    Some(failure.message.as_str()).filter(|message| !message.is_empty())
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
        || workload.spec.paused
        || workload.spec.update_strategy.type_.as_deref() == Some("OnDelete")
        || live.pods.values().any(|pod| pod.unschedulable);
    applied_image(&workload).filter(|_| !is_stuck).map(|image| (image.to_owned(), Stage::Trying))
}
