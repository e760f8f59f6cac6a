//! What a replica knows in; the gauges that describe it out.

use std::collections::BTreeMap;

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Gauge},
};

use crate::{
    api::{Kind, condition},
    telemetry::catalog,
    translate::Translator,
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

pub struct Census {
    events: Counter<u64>,
    synced: Gauge<u64>,
    behind: Gauge<u64>,
    queue: Gauge<u64>,
    ports: Gauge<u64>,
    gateways: Gauge<u64>,
    /// By reason. Counting reads every Gateway, so it is done only after one has changed.
    counts: Option<[u64; REASONS.len()]>,
}

pub struct Facts<'a> {
    pub synced: bool,
    pub behind: &'a BTreeMap<Kind, String>,
    pub queued: usize,
    /// Held, and quarantined.
    pub ports: (usize, usize),
    pub translator: &'a Translator,
}

impl Census {
    pub fn new() -> Self {
        Self {
            events: catalog::WATCH_EVENTS.counter(),
            synced: catalog::SYNCED.gauge(),
            behind: catalog::WATCH_BEHIND.gauge(),
            queue: catalog::TRANSLATION_QUEUE.gauge(),
            ports: catalog::PORTS.gauge(),
            gateways: catalog::GATEWAYS.gauge(),
            counts: None,
        }
    }

    pub fn saw(&mut self, kind: Kind) {
        self.events.add(1, &[KeyValue::new("kind", kind.name())]);
        self.counts.take_if(|_| matches!(kind, Kind::Gateway | Kind::GatewayClass));
    }

    pub fn take(&mut self, facts: Facts) {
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
            let counts = self.counts.unwrap_or_else(|| count(facts.translator));
            // Whether a Gateway is this controller's is known only once it has been resolved.
            self.counts = (facts.queued == 0).then_some(counts);
            for (reason, count) in REASONS.into_iter().zip(counts) {
                self.gateways.record(count, &[KeyValue::new("reason", reason)]);
            }
        }
    }
}

fn count(translator: &Translator) -> [u64; REASONS.len()] {
    let mut counts = [0; REASONS.len()];
    let ours = translator
        .index()
        .all(Kind::Gateway)
        .filter(|gateway| translator.resolved(&gateway.meta.key).is_some());
    for gateway in ours {
        let status = gateway.status();
        let programmed = condition::find(&status["conditions"], "Programmed");
        let reason = programmed.and_then(|condition| condition["reason"].as_str()).unwrap_or("Pending");
        counts[REASONS.iter().position(|known| *known == reason).unwrap_or(REASONS.len() - 1)] += 1;
    }
    counts
}
