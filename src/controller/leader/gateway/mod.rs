//! Reviews a Gateway: decides its next port step, and what its status should say of its ports, address and Envoys.

mod addresses;
mod facts;
mod moving;
mod overload;
mod placement;
mod service;
mod snapshot;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use serde_json::Value;
use tokio::time::Instant;

use self::snapshot::Snapshot;
use super::{
    Write,
    fleets::Fleets,
    moves::Moves,
    store::{ApiStore, Planned, record_condition},
    writes::{self, WriteError, Writer},
};
use crate::{
    api::{Kind, ObjectRef, condition},
    base::{digest::digest, key::ObjectKey},
    controller::{
        Context,
        provision::{quota::Shortage, service::Template},
        state::State,
    },
    k8s::client::WriteFault,
    ports::{self, Outcome, Plan, Recorded, Stage, Step},
    replica::report::Tally,
    translate::status::{
        Address, Delivery,
        programmed::{Facts, PROGRAMMED, REJECTED, ServiceFault, Verdict},
    },
};

/// What the leader remembers of Gateways between reviews. None of it is needed to be safe.
pub(super) struct Gateways {
    context: Arc<Context>,
    refused: HashSet<ObjectKey>,
    orphaned_since: HashMap<ObjectKey, Instant>,
    doubted_since: HashMap<ObjectKey, Instant>,
    service_faults: HashMap<ObjectKey, ServiceFault>,
    shortages: HashMap<ObjectKey, Shortage>,
    pub moves: Moves,
}

pub(super) struct Review {
    pub write: Option<Write>,
    /// When a grace period ends.
    pub again: Option<Instant>,
}

impl Gateways {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let (orphaned_since, doubted_since) = (HashMap::new(), HashMap::new());
        Self {
            shortages: HashMap::new(),
            moves: Moves::new(context.roster.clone()),
            context,
            refused: HashSet::new(),
            orphaned_since,
            doubted_since,
            service_faults: HashMap::new(),
        }
    }

    /// The Gateways that wait for a port, or for room in a fleet.
    pub(super) fn refused(&self) -> impl Iterator<Item = &ObjectKey> {
        self.refused.iter()
    }

    /// Those whose Services wait for room in their namespace's limits.
    pub(super) fn over_quota(&self) -> impl Iterator<Item = &ObjectKey> {
        self.shortages.keys()
    }

    pub(super) fn finish(&mut self, key: &ObjectKey, result: &Result<Outcome, WriteError>) {
        match result {
            Ok(Outcome::Done) => drop(self.service_faults.remove(key)),
            Err(error) if !error.is_outdated() => {
                let is_refusal = error.fault() == WriteFault::Refused;
                self.service_faults
                    .insert(key.clone(), ServiceFault { cause: error.explanation(), is_refusal });
            }
            Ok(Outcome::Wait) | Err(_) => {}
        }
    }

    pub(super) fn review(
        &mut self,
        key: &ObjectKey,
        state: &mut State,
        tally: &Tally,
        fleets: &Fleets,
        writer: &Writer,
    ) -> Review {
        let mut snapshot = Snapshot::new(key, state, tally, fleets);
        let is_orphan = state.ledger.recorded(key).is_none() && !state.ledger.services(key).is_empty();
        let sweep =
            since(&mut self.orphaned_since, key, is_orphan).map(|at| at + self.context.settings.orphan_grace);
        let schedule = snapshot.schedule(&self.context.settings);
        let mut plan = snapshot.plan(sweep.is_some_and(|at| at <= Instant::now()), &self.moves, schedule);
        let record = state.ledger.record(key);
        self.moves.note(key, record, &plan);
        let move_ends = record.and_then(|record| match record.other.as_ref()?.stage {
            Stage::Until(end) => {
                Instant::now().checked_add(Duration::from_secs(end.checked_sub(schedule.now)?))
            }
            Stage::Preparing | Stage::Switching => None,
        });
        if plan.unplaced.is_some() || plan.blocked.is_some() || !plan.unavailable.is_empty() {
            self.refused.insert(key.clone());
        } else {
            self.refused.remove(key);
        }
        let (mut template, last_shortage) = (snapshot.template(), self.shortages.remove(key));
        let (step, content, growth) = match (plan.step.take(), &mut template) {
            (Some(Step::Expose(mut exposure)), Some(template)) => {
                let share = self.context.settings.service_node_port_range.share();
                match snapshot.admit_service(&mut exposure, template, share) {
                    Some((content, growth)) => (Some(Step::Expose(exposure)), content, growth),
                    None => (None, String::new(), None),
                }
            }
            (step, _) => {
                // The Service is judged only after the other steps, and its status must not waver meanwhile.
                snapshot.shortage = last_shortage.filter(|_| step.is_some()).unwrap_or_default();
                (step, String::new(), None)
            }
        };
        if snapshot.shortage != Shortage::default() {
            self.shortages.insert(key.clone(), snapshot.shortage.clone());
        }
        if step.is_none() {
            self.service_faults.remove(key);
        }
        let (delivery, hold) = self.delivery(&snapshot, &plan, matches!(step, Some(Step::Expose(_))));
        if snapshot.gateway.is_some() && state.ledger.recorded(key) != Some(&Recorded::Foreign) {
            let effects = state.translator.deliver(key, delivery);
            // The Gateway's own status is looked at next in any case.
            let statuses = effects.statuses.into_iter().filter(|it| it.kind != Kind::Gateway).collect();
            state.absorb(crate::translate::Effects { statuses, ..effects });
        }
        let write = step.map(|step| prepare(key, step, &content, template, state, writer));
        let write = write.map(|write| Write { growth, ..write });
        Review {
            write,
            again: [sweep, hold, move_ends].into_iter().flatten().filter(|at| *at > Instant::now()).min(),
        }
    }

    /// Also returns when a verdict that is being held back will be due.
    fn delivery(
        &mut self,
        snapshot: &Snapshot<'_>,
        plan: &Plan,
        exposing: bool,
    ) -> (Delivery, Option<Instant>) {
        let (key, state) = (snapshot.key, snapshot.state);
        let status =
            state.translator.index().object(Kind::Gateway, key).map(|it| it.status()).unwrap_or_default();
        let addresses = snapshot.addresses(&status);
        let fault = self.service_faults.get(key).filter(|_| exposing);
        let facts = snapshot.facts(plan, &addresses, fault);
        let mut verdict = facts.as_ref().map_or(Verdict::Unknown, Facts::verdict);
        let moving = snapshot.move_condition(plan);
        let addresses = if snapshot.is_current { addresses } else { snapshot.current().addresses(&status) };
        // The address that is shown is still that of its last class.
        if let Some(moving) =
            moving.as_ref().filter(|_| !snapshot.is_current && !matches!(verdict, Verdict::Refused(..)))
        {
            verdict = Verdict::Waiting("Pending", moving.message.clone());
        }
        let last = condition::find(&status["conditions"], PROGRAMMED);
        let doubted = matches!(verdict, Verdict::Waiting(..)) && last.is_some_and(is_from_envoys);
        let due = since(&mut self.doubted_since, key, doubted)
            .map(|at| at + self.context.settings.programmed_grace);
        if due.is_some_and(|at| at > Instant::now()) {
            verdict = Verdict::Unknown;
        }
        let address = |text: String| {
            if text.parse::<std::net::IpAddr>().is_ok() { Address::Ip(text) } else { Address::Hostname(text) }
        };
        let delivery = Delivery {
            programmed: verdict.condition(),
            refusal: snapshot.refusal(plan),
            moving,
            overload: snapshot.acks.as_ref().and_then(overload::condition),
            edge_conflict: snapshot.edge.as_ref().and_then(|edge| edge.conflict()),
            ports: facts.map(|facts| facts.port_states(&verdict)).unwrap_or_default(),
            addresses: addresses.into_iter().map(address).collect(),
            record: state.ledger.record(key).map(record_condition),
        };
        (delivery, due)
    }
}

/// Whether a `Programmed` condition, as it is stored, is something that Envoys said.
fn is_from_envoys(condition: &Value) -> bool {
    condition["status"] == "True" || condition["reason"] == REJECTED
}

/// Since when something has held of a Gateway, if it does.
fn since(times: &mut HashMap<ObjectKey, Instant>, key: &ObjectKey, holds: bool) -> Option<Instant> {
    if holds {
        return Some(*times.entry(key.clone()).or_insert_with(Instant::now));
    }
    times.remove(key);
    None
}

fn prepare(
    key: &ObjectKey,
    step: Step,
    content: &str,
    template: Option<Template>,
    state: &State,
    writer: &Writer,
) -> Write {
    let gateway = state.translator.index().object(Kind::Gateway, key);
    let planned = gateway.map(|gateway| Planned {
        meta: gateway.meta.clone(),
        status: gateway.status(),
        status_patch: state
            .translator
            .status_patch(&ObjectRef::new(Kind::Gateway, key.clone()), &writes::now()),
        listener_sets: state.translator.resolved(key).and_then(|resolved| resolved.listener_sets.clone()),
        template,
    });
    let (version, services) =
        (gateway.map(|gateway| &gateway.meta.resource_version), state.ledger.services(key));
    let (basis, intent) = match &step {
        // Of two records written on one version only the first can land, whatever the second says.
        Step::Record { record, .. } => (format!("record {version:?}"), record.clone()),
        // This does not rest on the Gateway's version, which the status of a failure changes.
        Step::Expose(_) => (format!("{services:?} {content}"), None),
        _ => (format!("{version:?} {services:?} {step:?}"), None),
    };
    let controller = state.settings.controller_name.clone();
    let store = ApiStore { writer: writer.clone(), controller, key: key.clone(), planned };
    Write {
        basis: digest([basis]),
        intent,
        growth: None,
        send: async move { ports::perform(&step, &store).await }.boxed(),
    }
}
