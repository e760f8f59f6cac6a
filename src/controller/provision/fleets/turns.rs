//! Decides which fleet takes a new Envoy image next.
//!
//! Only the operator can break a shared fleet, so one that is trying an image holds up every other for as long as
//! that takes. A tenant can break its dedicated fleet, or forge its status. So that holds up no shared fleet, and
//! other namespaces' only for a while, which each namespace has once. Dedicated fleets halt a roll only when
//! several namespaces fail at an image that no shared fleet runs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::base::fleet::FleetId;

/// By how many the namespaces that fail at an image must outnumber those that run it.
const FAILURES_TO_HALT: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Trying,
    Running,
}

/// In each set the shared fleets come first.
#[derive(Debug, Default)]
struct Roll {
    trying: BTreeSet<FleetId>,
    running: BTreeSet<FleetId>,
    waiting: BTreeSet<FleetId>,
    /// When each namespace that has had a turn stops holding up the others.
    deadlines: HashMap<Arc<str>, Instant>,
}

fn tenant(fleet: &FleetId) -> Option<&Arc<str>> {
    match fleet {
        FleetId::Dedicated(gateway) => Some(&gateway.namespace),
        FleetId::Shared { .. } | FleetId::Edge(_) => None,
    }
}

impl Roll {
    fn deadline(&self, fleet: &FleetId) -> Option<Instant> {
        self.deadlines.get(tenant(fleet)?).copied()
    }

    /// The fleet that all dedicated ones wait for, leaving out `but`.
    fn ahead_of_tenants(&self, but: Option<&FleetId>, now: Instant) -> Option<&FleetId> {
        let mut trying = self.trying.iter().filter(|fleet| Some(*fleet) != but);
        let has_turn = |fleet: &&FleetId| self.deadline(fleet).is_none_or(|deadline| now < deadline);
        trying.clone().find(has_turn).or_else(|| {
            let is_proven = self.running.first().is_some_and(|fleet| tenant(fleet).is_none());
            let failing = trying.clone().filter_map(tenant).collect::<HashSet<_>>().len();
            let running = || self.running.iter().filter_map(tenant).collect::<HashSet<_>>().len();
            let is_halted =
                !is_proven && failing >= FAILURES_TO_HALT && failing >= FAILURES_TO_HALT + running();
            trying.next().filter(|_| is_halted)
        })
    }

    /// Another fleet of the same owner, be that a namespace or the operator.
    fn sibling_trying(&self, fleet: &FleetId) -> Option<&FleetId> {
        self.trying.iter().find(|other| *other != fleet && tenant(other) == tenant(fleet))
    }

    fn next(&mut self, now: Instant) -> Option<FleetId> {
        self.waiting.first()?;
        let tenants_may = self.ahead_of_tenants(None, now).is_none();
        let mut candidates = self.waiting.iter().take_while(|fleet| tenants_may || tenant(fleet).is_none());
        let next = candidates.find(|fleet| self.sibling_trying(fleet).is_none())?.clone();
        self.waiting.take(&next)
    }
}

#[derive(Debug)]
pub(super) struct Turns {
    patience: Duration,
    now: Instant,
    by_image: BTreeMap<String, Roll>,
    images: HashMap<FleetId, String>,
}

impl Turns {
    pub(super) fn new(patience: Duration, now: Instant) -> Self {
        Self { patience, now, by_image: BTreeMap::new(), images: HashMap::new() }
    }

    pub(super) fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub(super) fn note(&mut self, fleet: &FleetId, progress: Option<(String, Stage)>) {
        if let Some(roll) = self.images.remove(fleet).and_then(|image| self.by_image.get_mut(&image)) {
            roll.trying.remove(fleet);
            roll.running.remove(fleet);
        }
        let Some((image, stage)) = progress else { return };
        self.images.insert(fleet.clone(), image.clone());
        let roll = self.by_image.entry(image).or_default();
        if stage == Stage::Running {
            roll.running.insert(fleet.clone());
            return;
        }
        roll.trying.insert(fleet.clone());
        if let Some(namespace) = tenant(fleet) {
            roll.deadlines.entry(namespace.clone()).or_insert(self.now + self.patience);
        }
    }

    /// The other fleet that `fleet` must wait for before it takes `image`.
    pub(super) fn ahead_of(&self, fleet: &FleetId, image: &str) -> Option<&FleetId> {
        let roll = self.by_image.get(image)?;
        roll.sibling_trying(fleet).or_else(|| tenant(fleet).and(roll.ahead_of_tenants(Some(fleet), self.now)))
    }

    /// Returns whether the fleet was not waiting already.
    pub(super) fn wait(&mut self, fleet: &FleetId, image: String) -> bool {
        self.by_image.entry(image).or_default().waiting.insert(fleet.clone())
    }

    /// A fleet to plan again, because its turn has come.
    pub(super) fn next(&mut self) -> Option<FleetId> {
        self.by_image.retain(|_, roll| {
            let is_over = roll.trying.is_empty() && roll.waiting.is_empty();
            if is_over {
                roll.deadlines.clear();
            }
            !(is_over && roll.running.is_empty())
        });
        self.by_image.values_mut().find_map(|roll| roll.next(self.now))
    }

    /// When a turn may come although no fleet changes.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let rolls = self.by_image.values().filter(|roll| !roll.waiting.is_empty());
        let deadlines = rolls.flat_map(|roll| roll.trying.iter().filter_map(|fleet| roll.deadline(fleet)));
        deadlines.filter(|deadline| *deadline > self.now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_mins(1);

    /// The fleets that get the image, in order, each with the minute in which it does.
    fn roll(fleets: &[&str], fails: impl Fn(&str) -> bool) -> Vec<String> {
        let start = Instant::now();
        let (mut turns, mut got) = (Turns::new(PATIENCE, start), Vec::new());
        let mut due: Vec<FleetId> = fleets.iter().map(|fleet| fleet.parse().unwrap()).collect();
        loop {
            for fleet in due {
                if turns.ahead_of(&fleet, "new").is_some() {
                    turns.wait(&fleet, "new".into());
                    continue;
                }
                got.push(format!("{fleet}@{}", (turns.now - start).as_secs() / 60));
                let stage = if fails(&fleet.to_string()) { Stage::Trying } else { Stage::Running };
                turns.note(&fleet, Some(("new".into(), stage)));
            }
            due = turns.next().into_iter().collect();
            if due.is_empty() {
                let Some(deadline) = turns.next_deadline() else { return got };
                turns.set_time(deadline);
            }
        }
    }

    #[test]
    fn a_tenant_delays_no_shared_fleet_and_other_tenants_once() {
        let got = roll(&["a/1", "a/2", "a/3", "b/1", "berth:0", "c/1"], |fleet| fleet.starts_with("a/"));
        assert_eq!(got, ["a/1@0", "berth:0@0", "b/1@1", "c/1@1"]);
    }

    #[test]
    fn no_number_of_tenants_halts_an_image_that_a_shared_fleet_runs() {
        let got = roll(&["berth:0", "a/1", "b/1", "c/1", "d/1", "e/1"], |fleet| fleet.contains('/'));
        assert_eq!(got.last().unwrap(), "e/1@4");
    }

    #[test]
    fn a_bad_image_stops_at_one_shared_fleet_or_three_namespaces() {
        assert_eq!(roll(&["berth:0", "a/1", "berth:1"], |_| true), ["berth:0@0"]);
        assert_eq!(roll(&["a/1", "b/1", "c/1", "d/1", "e/1"], |_| true), ["a/1@0", "b/1@1", "c/1@2"]);
    }

    #[test]
    fn a_tenant_that_forges_success_exposes_one_more_namespace() {
        let got = roll(&["a/1", "a/2", "b/1", "c/1", "d/1", "e/1", "f/1"], |fleet| !fleet.starts_with("a/"));
        assert_eq!(got.last().unwrap(), "e/1@3");
    }
}
