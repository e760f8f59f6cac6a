//! Compares what a fleet should be with what exists, and lists the writes that close the gap, in order.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::{
    Fleet, Part, edge,
    live::Live,
    objects::DEFAULT_REPLICAS,
    pod::{self, Release},
    rollout::{self, IMAGE_ANNOTATION, REVISION, REVISION_ANNOTATION, ROLLING_ANNOTATION},
    turns::Turns,
    workload::Workload,
};
use crate::{
    base::names,
    controller::provision::manifest::{Manifest, digest_of},
    replica::pki::{Authority, Credentials},
};

/// A digest of the pod template as applied, by which Berth knows that it may keep its [`Release`].
const TEMPLATE_ANNOTATION: &str = "berth.dev/template";

/// It has no `Debug`, for a Secret's manifest holds a key.
pub(super) enum Write {
    /// `version` is that of the object that the decision was made on, if there was one.
    Apply {
        part: Part,
        manifest: Manifest,
        version: Option<Box<str>>,
    },
    Delete {
        part: Part,
        uid: Box<str>,
    },
    Evict {
        pod: Arc<str>,
        uid: Box<str>,
    },
}

#[derive(Default)]
pub(super) struct Plan {
    pub writes: Vec<Write>,
    /// The new image that these writes give the fleet.
    pub tries: Option<String>,
    /// The new image that it must wait its turn for.
    pub awaits: Option<String>,
    pub problem: Option<String>,
}

pub(super) fn removal(live: &Live) -> Plan {
    let mut plan = Plan::default();
    Part::ALL.into_iter().rev().for_each(|part| plan.remove(live, part));
    plan
}

pub(super) fn upkeep(
    fleet: &Fleet,
    live: &Live,
    authority: Option<&Authority>,
    turns: &Turns,
    now: SystemTime,
) -> Plan {
    let mut plan = Plan::default();
    let is_idle = fleet.edge.is_some_and(|edge| !edge.has_gateways);
    if is_idle && !live.parts.contains_key(&Part::Secret) && !live.parts.contains_key(&Part::Service) {
        return removal(live);
    }
    match authority.map(|authority| secret(fleet, live, authority, now)) {
        Some(Ok(secret)) => plan.ensure(live, Part::Secret, secret),
        Some(Err(error)) => plan.problem = Some(format!("cannot issue the fleet's certificate: {error}")),
        None if live.parts.contains_key(&Part::Secret) => {}
        None => plan.problem = Some("waiting for Berth's certificate authority".to_owned()),
    }
    // A pod that starts before its Secret exists waits out the kubelet's backoff.
    if plan.problem.is_some() && !live.parts.contains_key(&Part::Secret) {
        return plan;
    }
    if is_idle || fleet.parameters.is_external {
        let of_pods =
            Part::ALL.into_iter().rev().filter(|part| !matches!(part, Part::Secret | Part::Service));
        of_pods.for_each(|part| plan.remove(live, part));
    } else {
        plan.run_pods(fleet, live, turns);
    }
    // It comes last, so that one that the API server refuses holds up nothing else.
    plan.follow(live, Part::Service, fleet.service());
    plan
}

fn secret(
    fleet: &Fleet,
    live: &Live,
    authority: &Authority,
    now: SystemTime,
) -> Result<Manifest, crate::replica::pki::Error> {
    let data = live.read::<Secret>(Part::Secret).and_then(|secret| secret.data);
    let held = data.as_ref().and_then(Credentials::from_data);
    let credentials = authority.renew(fleet.id, held.as_ref(), now)?.or(held);
    let secret = Manifest::new(fleet.secret())
        .with(&["data"], json!(credentials.map(|credentials| credentials.to_data())));
    Ok(if fleet.edge.is_some() {
        secret.with(&["data", names::EDGE_KEY], json!(edge::key(live)))
    } else {
        secret
    })
}

/// Whether the workload of kind `new` can carry the traffic of the one of kind `old`.
fn has_taken_over(live: &Live, new: Part, old: Part) -> bool {
    let (Some(successor), Some(predecessor)) = (live.read(new), live.read(old)) else { return false };
    let on_host = |workload: &Workload| workload.spec.template.spec.host_network;
    let pods =
        || live.pods.values().filter(|pod| pod.of_daemon_set == (new == Part::DaemonSet) && !pod.stopping);
    // Those that wait for the old pods' host ports can start only once these are gone.
    let is_blocked = on_host(&successor)
        && on_host(&predecessor)
        && pods().any(|pod| pod.unschedulable)
        && pods().all(|pod| pod.ready || pod.unschedulable);
    let is_serving = rollout::is_settled(&successor) && pods().any(|pod| pod.ready);
    is_blocked || is_serving || successor.spec.replicas == Some(0)
}

/// In a workload that has been patched, and so is JSON.
fn envoy_image(workload: &mut Value) -> Option<&mut Value> {
    let containers = workload.pointer_mut("/spec/template/spec/containers")?.as_array_mut()?;
    containers.iter_mut().find(|container| container["name"] == pod::ENVOY)?.get_mut("image")
}

impl Plan {
    fn run_pods(&mut self, fleet: &Fleet, live: &Live, turns: &Turns) {
        self.ensure(live, Part::ServiceAccount, Manifest::new(fleet.service_account()));
        let part = fleet.workload_part();
        if let Some(workload) = self.workload(fleet, live, turns) {
            self.ensure(live, part, workload);
        }
        self.follow(live, Part::Autoscaler, fleet.autoscaler());
        self.follow(live, Part::Budget, fleet.budget());
        let other = if part == Part::Deployment { Part::DaemonSet } else { Part::Deployment };
        if self.writes.is_empty() && has_taken_over(live, part, other) {
            self.remove(live, other);
        }
    }

    fn follow(&mut self, live: &Live, part: Part, object: Option<Value>) {
        match object {
            Some(object) => self.ensure(live, part, Manifest::new(object)),
            None => self.remove(live, part),
        }
    }

    fn ensure(&mut self, live: &Live, part: Part, manifest: Manifest) {
        let held = live.parts.get(&part);
        if !held.is_some_and(|held| held.deleting || manifest.is_carried_by(&held.read())) {
            self.writes.push(Write::Apply { part, manifest, version: held.map(|held| held.version.clone()) });
        }
    }

    fn remove(&mut self, live: &Live, part: Part) {
        if let Some(held) = live.parts.get(&part).filter(|held| !held.deleting) {
            self.writes.push(Write::Delete { part, uid: held.uid.clone() });
        }
    }

    /// `None` leaves a workload of an earlier revision as it is until its turn.
    fn workload(&mut self, fleet: &Fleet, live: &Live, turns: &Turns) -> Option<Manifest> {
        let part = fleet.workload_part();
        let running: Workload = live.read(part).unwrap_or_default();
        let mut kept = fleet.workload(&Release::of(&running.spec.template));
        let mut annotations = BTreeMap::from([(REVISION_ANNOTATION, REVISION.to_owned())]);
        let running_stamp = running.annotation(TEMPLATE_ANNOTATION).unwrap_or_default();
        let finish = |mut workload: Value, image: &str| {
            if let Some(field) = envoy_image(&mut workload) {
                *field = image.into();
            }
            let stamp = digest_of(&json!([workload["spec"]["template"], pod::bootstrap_inputs(fleet)]));
            (workload, format!("v1:{stamp:016x}"))
        };

        let mut image =
            envoy_image(&mut kept).and_then(|image| image.as_str()).unwrap_or_default().to_owned();
        let mut is_rolling = rollout::is_rolling(&running);
        // A fleet that serves nothing has nothing to lose, and would prove nothing.
        let takes_turns = is_rolling || live.pods.values().any(|pod| pod.ready);
        if let Some(applied) = rollout::applied_image(&running).filter(|_| takes_turns) {
            let is_upgraded =
                !rollout::has_revision(&running) && running_stamp != finish(kept.clone(), applied).1;
            let needs_turn = is_upgraded || applied != image;
            if needs_turn && turns.ahead_of(fleet.id, &image).is_some() {
                self.awaits = Some(std::mem::replace(&mut image, applied.to_owned()));
                if is_upgraded {
                    return None;
                }
            } else if needs_turn {
                is_rolling = true;
                self.tries = Some(image.clone());
            }
        }
        if is_rolling {
            annotations.insert(ROLLING_ANNOTATION, "true".to_owned());
        }

        let (mut workload, mut stamp) = finish(kept, &image);
        if running_stamp != stamp {
            (workload, stamp) = finish(fleet.workload(&Release::current(fleet)), &image);
        }
        annotations.extend([(TEMPLATE_ANNOTATION, stamp), (IMAGE_ANNOTATION, image)]);
        let is_scaled_by_others = part == Part::Deployment && workload["spec"]["replicas"].is_null();
        json_patch::merge(&mut workload, &json!({"metadata": {"annotations": annotations}}));
        let manifest = Manifest::new(workload);
        // Leaving out a field that Berth still owns would reset it, to a single Envoy.
        let replicas = match live.parts.get(&part) {
            _ if !is_scaled_by_others => return Some(manifest),
            Some(held) if !held.owns_replicas => return Some(manifest),
            Some(_) if fleet.min_replicas().is_some() => running.spec.replicas.into(),
            _ => fleet.min_replicas().unwrap_or(DEFAULT_REPLICAS).into(),
        };
        Some(manifest.with(&["spec", "replicas"], replicas))
    }
}
