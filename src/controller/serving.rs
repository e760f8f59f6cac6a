//! Builds and publishes the resources of the fleets whose Envoys this replica serves, and of no others.

use std::{collections::HashMap, mem, sync::Arc, time::Instant};

use opentelemetry::metrics::{Counter, Gauge};
use tokio::sync::{Semaphore, oneshot};

use super::{
    allowances::Allowances,
    drains::Drains,
    edge_serving::EdgeServing,
    state::{State, Unpublished},
};
use crate::{
    api::Kind,
    base::{fleet::FleetId, key::ObjectKey},
    k8s::watch::Collections,
    ports::Placement,
    telemetry::catalog,
    translate::envoy::allowance::Costs,
    xds::{Demand, FleetSink, Update},
};

const CONFIRMATIONS_AT_ONCE: usize = 16;

struct Fleet {
    sink: FleetSink,
    /// The first update is taken for the whole fleet, so it waits until every Gateway can be built.
    started: bool,
    allowances: Allowances,
    drains: Drains,
}

pub(super) struct Serving {
    fleets: HashMap<FleetId, Fleet>,
    edges: EdgeServing,
    built: HashMap<ObjectKey, Placement>,
    updates: HashMap<FleetId, Update>,
    collections: Collections,
    confirmations: Arc<Semaphore>,
    fleets_built: Gauge<u64>,
    builds: Counter<u64>,
}

impl Serving {
    pub(super) fn new(collections: Collections) -> Self {
        let serving = Self {
            fleets: HashMap::new(),
            edges: EdgeServing::default(),
            built: HashMap::new(),
            updates: HashMap::new(),
            collections,
            confirmations: Arc::new(Semaphore::new(CONFIRMATIONS_AT_ONCE)),
            fleets_built: catalog::FLEETS_BUILT.gauge(),
            builds: catalog::FLEET_BUILDS.counter(),
        };
        serving.fleets_built.record(0, &[]);
        serving.builds.add(0, &[]);
        serving
    }

    /// The Gateways whose resources are held, each with its fleet.
    pub(crate) fn placements(&self) -> &HashMap<ObjectKey, Placement> {
        &self.built
    }

    pub(super) fn demand(&mut self, demand: Demand, state: &mut State) {
        match demand {
            Demand::Build(ref sink) if let FleetId::Edge(class) = sink.fleet() => {
                self.edges.start(class.clone(), sink.clone(), &state.edges);
                self.builds.add(1, &[]);
            }
            Demand::Drop(FleetId::Edge(class)) => self.edges.stop(&class),
            Demand::Build(sink) => {
                let id = sink.fleet().clone();
                self.drop_fleet(&id, state);
                state.unpublished.moved.extend(state.ledger.members(&id).cloned());
                self.updates.insert(id.clone(), Update::default());
                self.fleets.insert(
                    id,
                    Fleet {
                        sink,
                        started: false,
                        allowances: Allowances::default(),
                        drains: Drains::default(),
                    },
                );
                self.builds.add(1, &[]);
            }
            Demand::Drop(id) => self.drop_fleet(&id, state),
            Demand::Confirm { gateway, reply } => self.confirm(gateway, reply, state),
        }
        self.fleets_built.record((self.fleets.len() + self.edges.len()) as u64, &[]);
    }

    fn drop_fleet(&mut self, id: &FleetId, state: &mut State) {
        self.updates.remove(id);
        if self.fleets.remove(id).is_some() {
            for (key, _) in self.built.extract_if(|_, placement| placement.fleet == *id) {
                state.translator.unbuild(&key);
            }
        }
    }

    /// Answers whether the API server has nothing newer of a Gateway than this replica has published.
    fn confirm(&self, gateway: ObjectKey, reply: oneshot::Sender<bool>, state: &State) {
        let held = state.translator.index().object(Kind::Gateway, &gateway);
        let version = held.map(|held| held.meta.resource_version.clone());
        let (collections, turns) = (self.collections.clone(), self.confirmations.clone());
        let Unpublished { resolved, moved, .. } = &state.unpublished;
        let is_whole = state.is_settled(&gateway) && !state.is_incomplete(&gateway);
        let is_postponed = self.fleets.values().any(|fleet| fleet.drains.is_postponed(&gateway));
        if is_whole && !is_postponed && !resolved.contains(&gateway) && !moved.contains(&gateway) {
            tokio::spawn(async move {
                let _turn = turns.acquire().await;
                if let Ok(live) = collections.get(Kind::Gateway, &gateway).await {
                    let is_current = live.is_none_or(|live| {
                        live["metadata"]["resourceVersion"].as_str() == version.as_deref()
                    });
                    let _ = reply.send(is_current);
                }
            });
        }
    }

    /// Builds what has changed in the fleets served here.
    pub(super) fn follow(&mut self, state: &mut State) {
        let mut changed = mem::take(&mut state.unpublished);
        changed.resolved.extend(self.fleets.values_mut().flat_map(|fleet| fleet.drains.take_due()));
        self.edges.note(changed.edges);
        if self.fleets.is_empty() {
            return;
        }
        for (key, endpoints) in changed.endpoints {
            if let Some(placement) = self.built.get(&key) {
                self.updates.entry(placement.fleet.clone()).or_default().endpoints.push((key, endpoints));
            }
        }
        for key in changed.resolved.union(&changed.moved) {
            // Any other comes back here when it has been resolved.
            if state.is_settled(key) && !state.is_incomplete(key) {
                self.build(key, changed.resolved.contains(key), state);
            }
        }
        for id in self.updates.keys().cloned().collect::<Vec<_>>() {
            self.share_out(&id, state);
        }
    }

    /// Adds to a fleet's update the limits that depend on more than one Gateway.
    fn share_out(&mut self, id: &FleetId, state: &mut State) {
        let Some(fleet) = self.fleets.get_mut(id) else { return };
        if self.updates.get(id).is_some_and(|update| !update.gateways.is_empty()) {
            fleet.allowances.resize(|namespace| state.translator.room_for_traffic(id, namespace));
        }
        let changes = fleet.allowances.take_changes();
        self.updates.entry(id.clone()).or_default().allowances.extend(changes.allowances);
        for (key, limit) in changes.body_limits {
            if let Some(config) = state.translator.add_to_build(&key, limit) {
                self.update_for(id, &key).gateways.push((key, Some(config)));
            }
        }
    }

    /// While a Gateway's parameters are unknown, its namespace keeps the budget that it has.
    fn note_costs(&mut self, key: &ObjectKey, placement: &Placement, state: &State) {
        let Some((fleet, resolved)) =
            self.fleets.get_mut(&placement.fleet).zip(state.translator.resolved(key))
        else {
            return;
        };
        let parameters = resolved.parameters.in_force.as_ref();
        let room = state.translator.room_for_traffic(&placement.fleet, &key.namespace);
        let budget =
            parameters.map_or_else(|| fleet.allowances.budget(&key.namespace), |it| it.traffic_budget(room));
        fleet
            .allowances
            .set(key, budget.map(|budget| (budget, Costs::of(key, &resolved.model, &placement.ports))));
    }

    fn build(&mut self, key: &ObjectKey, resolved_anew: bool, state: &mut State) {
        let resolved = state.translator.resolved(key);
        let host_network = resolved.and_then(|it| it.parameters.in_force.as_ref()).map(|it| it.host_network);
        let is_undecodable =
            |gateway: &crate::api::Object| matches!(gateway.body, crate::api::Body::Undecodable(_));
        if resolved.is_none()
            && state.translator.index().object(Kind::Gateway, key).is_some_and(is_undecodable)
        {
            return;
        }
        let placement = resolved.and_then(|_| state.ledger.placement(key));
        let placement = placement.filter(|placement| self.fleets.contains_key(&placement.fleet));
        if !resolved_anew && self.built.get(key) == placement.as_ref() {
            return;
        }
        let postpones = |placement: &Placement| {
            let fleet = self.fleets.get_mut(&placement.fleet);
            fleet.is_some_and(|fleet| fleet.drains.postpones(key, &placement.fleet, &state.translator))
        };
        if placement.as_ref().is_some_and(postpones) {
            return;
        }
        let left =
            self.built.remove(key).filter(|old| placement.as_ref().is_none_or(|new| new.fleet != old.fleet));
        if let Some(left) = left {
            state.translator.unbuild(key);
            if let Some(fleet) = self.fleets.get_mut(&left.fleet) {
                fleet.allowances.set(key, None);
                fleet.drains.note(key, None, &state.translator, fleet.started);
            }
            self.update_for(&left.fleet, key).gateways.push((key.clone(), None));
        }
        if let Some(placement) = placement {
            let start = Instant::now();
            let config = state.translator.build(key, &placement.ports);
            state.change_traces.passed(key, "build", start);
            if let Some(fleet) = self.fleets.get_mut(&placement.fleet) {
                fleet.drains.note(key, Some(&config), &state.translator, fleet.started);
            }
            let update = self.update_for(&placement.fleet, key);
            update.gateways.push((key.clone(), Some(config)));
            update.host_network = host_network.or(update.host_network);
            self.note_costs(key, &placement, state);
            self.built.insert(key.clone(), placement);
        }
    }

    /// The fleet's next update, less what it held for a Gateway that is about to be replaced whole.
    fn update_for(&mut self, fleet: &FleetId, key: &ObjectKey) -> &mut Update {
        let update = self.updates.entry(fleet.clone()).or_default();
        update.gateways.retain(|(gateway, _)| gateway != key);
        update.endpoints.retain(|(gateway, _)| gateway != key);
        update
    }

    pub(super) fn publish(&mut self, state: &mut State) {
        self.updates.retain(|id, update| {
            let Some(fleet) = self.fleets.get_mut(id) else { return false };
            fleet.started = fleet.started || state.ledger.members(id).all(|member| state.is_settled(member));
            if fleet.started {
                let gateways = update.gateways.iter().map(|(key, _)| key);
                let changed = gateways.chain(update.endpoints.iter().map(|(key, _)| key));
                update.change_traces =
                    changed.filter_map(|key| Some((key.clone(), state.take_change_trace(key)?))).collect();
                fleet.sink.publish(mem::take(update));
            }
            !fleet.started
        });
        self.edges.publish(&state.edges);
        // The rest led to nothing that is served here.
        state.change_traces.take_touched().iter().for_each(|key| drop(state.take_change_trace(key)));
    }
}
