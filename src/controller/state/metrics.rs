//! Records the metrics that describe a replica's state.

use std::collections::BTreeMap;

use ahash::{HashMap, HashSet};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge},
};

use crate::{
    api::{Kind, Object, condition, hostname_claim::HostnameClaim},
    base::{fleet::FleetId, key::ObjectKey},
    telemetry::catalog,
    translate::{Counts, Translator},
};

/// Anybody who can write a Gateway's status can give it any other reason, so the last stands for those.
const REASONS: [&str; 8] = [
    "Programmed",
    "Pending",
    "AddressNotAssigned",
    "AddressNotUsable",
    "NoResources",
    "Invalid",
    "Rejected",
    "Other",
];

const CLAIM_STATES: [&str; 3] = ["held", "contested", "quarantined"];

pub(super) struct StateMetrics {
    events: Counter<u64>,
    panics: Counter<u64>,
    undecodable: Counter<u64>,
    synced: Gauge<u64>,
    behind: Gauge<u64>,
    queue: Gauge<u64>,
    ports: Gauge<u64>,
    gateways: Gauge<u64>,
    claims: Gauge<u64>,
    claim_counts: [u64; CLAIM_STATES.len()],
    memory: Gauge<u64>,
    memory_limit: Gauge<u64>,
    /// Those that have series.
    fleets: HashSet<FleetId>,
    /// Of this controller's Gateways, as positions in `REASONS`.
    reasons: HashMap<ObjectKey, usize>,
    counts: [u64; REASONS.len()],
    changed: HashSet<ObjectKey>,
}

pub(super) struct Facts<'a> {
    pub synced: bool,
    pub behind: &'a BTreeMap<Kind, String>,
    pub queued: usize,
    /// Held, and quarantined.
    pub ports: (usize, usize),
    pub translator: &'a Translator,
}

impl StateMetrics {
    pub(super) fn new() -> Self {
        let panics = catalog::TRANSLATION_PANICS.counter();
        ["resolve", "build"].into_iter().for_each(|stage| panics.add(0, &[KeyValue::new("stage", stage)]));
        Self {
            panics,
            undecodable: catalog::UNDECODABLE.counter(),
            events: catalog::WATCH_EVENTS.counter(),
            synced: catalog::SYNCED.gauge(),
            behind: catalog::WATCH_BEHIND.gauge(),
            queue: catalog::TRANSLATION_QUEUE.gauge(),
            ports: catalog::PORTS.gauge(),
            gateways: catalog::GATEWAYS.gauge(),
            claims: catalog::HOSTNAME_CLAIMS.gauge(),
            claim_counts: Default::default(),
            memory: catalog::FLEET_MEMORY.gauge(),
            memory_limit: catalog::FLEET_MEMORY_LIMIT.gauge(),
            fleets: HashSet::default(),
            reasons: HashMap::default(),
            counts: Default::default(),
            changed: HashSet::default(),
        }
    }

    pub(super) fn add(&self, Counts { panics, undecodable }: Counts) {
        panics
            .into_iter()
            .for_each(|(stage, count)| self.panics.add(count, &[KeyValue::new("stage", stage)]));
        for (kind, count) in undecodable {
            self.undecodable.add(count, &[KeyValue::new("kind", kind.name())]);
        }
    }

    pub(super) fn saw(&mut self, kind: Kind) {
        self.events.add(1, &[KeyValue::new("kind", kind.name())]);
    }

    pub(super) fn replace_claim(&mut self, before: Option<&Object>, after: Option<&Object>) {
        let state = |object: Option<&Object>| {
            let claim = object?.view::<HostnameClaim>()?;
            Some(if claim.quarantined_until.is_some() { 2 } else { usize::from(!claim.refused.is_empty()) })
        };
        state(before).into_iter().for_each(|state| self.claim_counts[state] -= 1);
        state(after).into_iter().for_each(|state| self.claim_counts[state] += 1);
    }

    /// Its status may have changed, or whether it is this controller's.
    pub(super) fn review(&mut self, gateway: &ObjectKey) {
        self.changed.insert(gateway.clone());
    }

    pub(super) fn take(&mut self, facts: Facts) {
        self.synced.record(facts.synced.into(), &[]);
        // Two rows of the table may watch one kind of object.
        let is_behind = |name| facts.behind.keys().any(|kind| kind.name() == name);
        for kind in Kind::ALL {
            self.behind.record(is_behind(kind.name()).into(), &[KeyValue::new("kind", kind.name())]);
        }
        self.queue.record(facts.queued as u64, &[]);
        self.ports.record(facts.ports.0 as u64, &[KeyValue::new("state", "held")]);
        self.ports.record(facts.ports.1 as u64, &[KeyValue::new("state", "quarantined")]);
        if facts.synced {
            for gateway in std::mem::take(&mut self.changed) {
                if let Some(old) = self.reasons.remove(&gateway) {
                    self.counts[old] -= 1;
                }
                if let Some(new) = reason(facts.translator, &gateway) {
                    self.counts[new] += 1;
                    self.reasons.insert(gateway, new);
                }
            }
            for (reason, count) in REASONS.into_iter().zip(self.counts) {
                self.gateways.record(count, &[KeyValue::new("reason", reason)]);
            }
            for (state, count) in CLAIM_STATES.into_iter().zip(self.claim_counts) {
                self.claims.record(count, &[KeyValue::new("state", state)]);
            }
            self.take_memory(facts.translator);
        }
    }

    /// A dedicated fleet's name is a tenant's. A series cannot be removed, so that of a fleet that has gone reads 0.
    fn take_memory(&mut self, translator: &Translator) {
        let mut gone = std::mem::take(&mut self.fleets);
        let record = |fleet: &FleetId, used, limit| {
            let labels = [KeyValue::new("fleet", fleet.to_string())];
            self.memory.record(used, &labels);
            self.memory_limit.record(limit, &labels);
        };
        for (fleet, used, limit) in
            translator.memory_usage().filter(|it| matches!(it.0, FleetId::Shared { .. }))
        {
            record(fleet, used, limit.unwrap_or(0));
            gone.remove(fleet);
            self.fleets.insert(fleet.clone());
        }
        gone.iter().for_each(|fleet| record(fleet, 0, 0));
    }
}

fn reason(translator: &Translator, gateway: &ObjectKey) -> Option<usize> {
    translator.resolved(gateway)?;
    let status = translator.index().object(Kind::Gateway, gateway)?.status();
    let programmed = condition::find(&status["conditions"], "Programmed");
    let reason = programmed.and_then(|condition| condition["reason"].as_str()).unwrap_or("Pending");
    Some(REASONS.iter().position(|known| *known == reason).unwrap_or(REASONS.len() - 1))
}
