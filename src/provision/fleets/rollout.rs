//! Fleets that want another image in; whose turn it is out.
//!
//! A workload that is taking a new image says so in an annotation until all its pods are Ready. While one
//! does, no other fleet takes that image, so a bad image stops at the first fleet, under any leader.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::live::{Live, items};
use crate::fleet::FleetId;

/// The image that Berth last applied, which the template itself may have drifted from.
pub(super) const IMAGE_ANNOTATION: &str = "berth.dev/image";
pub(super) const ROLLING_ANNOTATION: &str = "berth.dev/rolling";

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

/// The image that the fleet is trying out. A fleet that is stuck for a reason that is not the image, such
/// as its namespace's quota, holds nobody up.
pub(super) fn on_trial(live: &Live) -> Option<String> {
    let workload = live.workloads().find(is_rolling)?;
    let is_stuck = creation_failure(&workload).is_some()
        || workload["spec"]["paused"] == true
        || workload["spec"]["updateStrategy"]["type"] == "OnDelete"
        || live.pods.values().any(|pod| pod.unschedulable);
    applied_image(&workload).filter(|_| !is_stuck).map(str::to_owned)
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    trying: BTreeMap<FleetId, String>,
    waiting: BTreeMap<String, BTreeSet<FleetId>>,
}

impl Turns {
    pub fn set_trying(&mut self, fleet: &FleetId, image: Option<String>) {
        match image {
            Some(image) => self.trying.insert(fleet.clone(), image),
            None => self.trying.remove(fleet),
        };
    }

    /// The other fleet that `fleet` must wait for before it takes `image`.
    pub fn ahead_of(&self, fleet: &FleetId, image: &str) -> Option<&FleetId> {
        self.trying.iter().find(|(other, tried)| *other != fleet && *tried == image).map(|(other, _)| other)
    }

    /// Returns whether the fleet was not waiting already.
    pub fn wait(&mut self, fleet: &FleetId, image: String) -> bool {
        self.waiting.entry(image).or_default().insert(fleet.clone())
    }

    /// A fleet to plan again, because the image that it waits for is free.
    pub fn next(&mut self) -> Option<FleetId> {
        self.waiting.retain(|_, fleets| !fleets.is_empty());
        let is_free = |image: &String| !self.trying.values().any(|tried| tried == image);
        self.waiting.iter_mut().find(|(image, _)| is_free(image))?.1.pop_first()
    }
}
