//! Finds where operators and rebalancing want Gateways, and paces the moves that follow.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use crate::{
    api::{Kind, Object, class::GatewayClass},
    base::{fleet::FleetId, key::ObjectKey},
    controller::state::State,
    ports::{
        Destination, PlacementError, Plan, Record, Schedule, Stage, Step,
        rebalance::{self, FleetLoad},
        requests,
    },
    replica::lease::Roster,
    translate::{
        index::Index,
        parameters::{self, FleetMode},
    },
};

const STARTS_PER_TICK: usize = 5;
/// How long rebalancing waits for a new fleet to accept a Gateway, and then how long it leaves that one alone.
const PATIENCE: Duration = Duration::from_secs(300);
const RESPITE: Duration = Duration::from_secs(3600);

/// A move that rebalancing has chosen. A new leader undoes one that has not been switched, and chooses anew.
struct Chosen {
    gateway: ObjectKey,
    to: FleetId,
    since: Instant,
}

pub(super) struct Moves {
    roster: watch::Receiver<Option<Roster>>,
    starts_left: usize,
    /// For their turn, or for an upgrade to end.
    waiting: BTreeSet<ObjectKey>,
    /// By class, which has one at a time.
    chosen: HashMap<Arc<str>, Chosen>,
    spared_until: HashMap<ObjectKey, Instant>,
    /// Something has changed since rebalancing last looked.
    pub is_due: bool,
}

impl Moves {
    pub(super) fn new(roster: watch::Receiver<Option<Roster>>) -> Self {
        let (waiting, chosen, spared_until) = Default::default();
        Self { roster, starts_left: STARTS_PER_TICK, waiting, chosen, spared_until, is_due: true }
    }

    pub(super) fn destination(&self, index: &Index, gateway: &ObjectKey, class: &str) -> Destination {
        let chosen = self.chosen.get(class).filter(|chosen| chosen.gateway == *gateway);
        requests::destination(index, gateway, class)
            .or(chosen.map(|it| Destination::Fleet(it.to.clone())))
            .unwrap_or_default()
    }

    /// Adds whether a move may start.
    pub(super) fn pace(&self, schedule: Schedule) -> Schedule {
        let roster = self.roster.borrow();
        let is_readable =
            roster.as_ref().is_some_and(|it| it.members.values().all(|member| member.reads_moves));
        Schedule { is_readable, has_turn: self.starts_left > 0, ..schedule }
    }

    /// Takes each plan that is made for a Gateway, with the record that it rests on.
    pub(super) fn note(&mut self, gateway: &ObjectKey, record: Option<&Record>, plan: &Plan) {
        if let Some(Step::Record { record: Some(next), .. }) = &plan.step
            && next.other.as_ref().is_some_and(|other| other.record.class == next.class)
            && record.is_some_and(|record| record.other.is_none())
        {
            self.starts_left = self.starts_left.saturating_sub(1);
        }
        match plan.blocked {
            Some(PlacementError::NotItsTurn | PlacementError::Upgrading) => {
                self.waiting.insert(gateway.clone());
            }
            Some(_) if self.chosen.values().any(|chosen| chosen.gateway == *gateway) => {
                self.spared_until.insert(gateway.clone(), Instant::now() + RESPITE);
            }
            _ => {}
        }
    }

    /// Returns the Gateways to look at again.
    pub(super) fn tick(&mut self, state: &State) -> BTreeSet<ObjectKey> {
        self.starts_left = STARTS_PER_TICK;
        let (mut due, now) = (mem::take(&mut self.waiting), Instant::now());
        self.is_due |= self.spared_until.extract_if(|_, until| *until <= now).count() > 0;
        self.chosen.retain(|_, Chosen { gateway, to, since }| {
            if now > *since + PATIENCE {
                self.spared_until.insert(gateway.clone(), now + RESPITE);
            }
            let is_on_its_way =
                |record: &Record| record.fleet() != Some(&*to) && to.shared_class() == Some(&record.class);
            let goes_on = state.ledger.record(gateway).is_some_and(is_on_its_way)
                && !self.spared_until.contains_key(gateway);
            if !goes_on {
                due.insert(gateway.clone());
                self.is_due = true;
            }
            goes_on
        });
        if state.is_synced() && mem::take(&mut self.is_due) {
            for (class, max_gateways) in rebalancing_classes(state) {
                if !self.chosen.contains_key(&class)
                    && let Some((gateway, index)) =
                        rebalance::next_move(&self.loads(&class, state), max_gateways)
                {
                    let to = FleetId::Shared { class: class.clone(), index };
                    tracing::info!(%gateway, %to, "moving a Gateway to rebalance its class");
                    due.insert(gateway.clone());
                    self.chosen.insert(class, Chosen { gateway, to, since: now });
                }
            }
        }
        due
    }

    fn loads(&self, class: &str, state: &State) -> BTreeMap<u32, FleetLoad> {
        let (ledger, translator, index) = (&state.ledger, &state.translator, state.translator.index());
        let mut loads = BTreeMap::<u32, FleetLoad>::new();
        let emptying = requests::emptying(index, class);
        let fleets: BTreeSet<_> = ledger.fleets().chain(emptying.iter().copied()).collect();
        for fleet in
            fleets.into_iter().filter(|fleet| fleet.shared_class() == Some(class) && !fleet.is_alone())
        {
            let FleetId::Shared { index: number, .. } = fleet else { continue };
            let load = loads.entry(*number).or_default();
            (load.memory_left, load.is_emptying) = (translator.memory_left(fleet), emptying.contains(&fleet));
            for gateway in ledger.members(fleet) {
                load.members += 1;
                let Some(record) = ledger.record(gateway).filter(|it| it.fleet() == Some(fleet)) else {
                    continue;
                };
                let stage = record.other.as_ref().map(|other| other.stage);
                load.staying += usize::from(stage != Some(Stage::Preparing));
                if stage.is_none()
                    && !self.spared_until.contains_key(gateway)
                    && requests::destination(index, gateway, class).is_none()
                {
                    load.movable.push((gateway.clone(), translator.memory_of(gateway)));
                }
            }
        }
        loads
    }
}

/// Each with its `fleet.maxGateways`.
fn rebalancing_classes(state: &State) -> Vec<(Arc<str>, usize)> {
    let (index, settings) = (state.translator.index(), &state.settings);
    let classes = index.all(Kind::GatewayClass).filter_map(Object::view::<GatewayClass>);
    let ours = classes.filter(|class| *class.controller_name == *settings.controller_name);
    ours.filter_map(|class| {
        let parameters = parameters::of_class(&index.reader(), &settings.namespace, class).in_force?;
        let asks = parameters.spec.fleet.as_ref()?.rebalance? && parameters.mode == FleetMode::Shared;
        (asks && !parameters.host_network).then(|| (class.meta.key.name.clone(), parameters.max_gateways))
    })
    .collect()
}
