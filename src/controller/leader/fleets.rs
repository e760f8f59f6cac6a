//! Tells `provision::fleets` which fleets are wanted, and holds what it says of their pods.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::edge;
use crate::{
    api::{
        Kind,
        class::GatewayClass,
        gateway::{Gateway, Infrastructure},
    },
    base::{fleet::FleetId, key::ObjectKey, supervisor::finite},
    controller::{
        Context,
        provision::fleets::{self, EdgeOrder, FleetState, Order},
        state::State,
    },
    ports::Record,
    replica::{lease::Term, report::Tally},
    translate::parameters::{self, Edge, Parameters},
};

/// What was last ordered for a fleet, to send only what differs.
#[derive(PartialEq)]
struct Wanted {
    class: Arc<str>,
    parameters: Option<Arc<Parameters>>,
    /// A dedicated fleet's Gateway: its UID, and what it asks of the pods.
    gateway: Option<(Box<str>, Infrastructure)>,
    edge: Option<EdgeOrder>,
}

pub(super) struct Fleets {
    pub states: mpsc::UnboundedReceiver<(FleetId, FleetState)>,
    orders: mpsc::UnboundedSender<Order>,
    known: HashMap<FleetId, FleetState>,
    wanted: HashMap<FleetId, Wanted>,
    seen: HashMap<FleetId, Option<BTreeSet<Arc<str>>>>,
    /// The classes of the edges that are among `wanted`.
    edges: BTreeSet<Arc<str>>,
    due: BTreeSet<FleetId>,
    complete: bool,
    _task: AbortOnDropHandle<()>,
}

impl Fleets {
    pub(super) fn start(context: &Context, term: Term, state: &State) -> Self {
        let ((orders, ordered), (report, states)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let context = fleets::Context {
            client: context.collections.client.clone(),
            namespace: context.translate.namespace.clone(),
            controller_name: context.translate.controller_name.clone(),
            settings: context.fleets.clone(),
            term,
            authority: context.authority.clone(),
        };
        Self {
            states,
            orders,
            known: HashMap::new(),
            wanted: HashMap::new(),
            seen: HashMap::new(),
            edges: BTreeSet::new(),
            due: state.ledger.fleets().cloned().chain(possible_edges(state)).collect(),
            complete: false,
            _task: AbortOnDropHandle::new(tokio::spawn(finite(
                "provisions the fleets",
                fleets::run(context, ordered, report),
            ))),
        }
    }

    pub(super) fn review(&mut self, fleets: impl IntoIterator<Item = FleetId>) {
        self.due.extend(fleets);
    }

    pub(super) fn state(&self, fleet: &FleetId) -> Option<&FleetState> {
        self.known.get(fleet)
    }

    /// Each edge by its class, with its parameters if they are known.
    pub(super) fn edges(&self) -> impl Iterator<Item = (&Arc<str>, Option<&Arc<Parameters>>)> {
        self.edges.iter().map(|class| (class, self.wanted[&FleetId::Edge(class.clone())].parameters.as_ref()))
    }

    /// Whether every fleet that was wanted when the term began has been ordered.
    pub(super) fn is_complete(&self) -> bool {
        self.complete
    }

    pub(super) fn set_state(&mut self, fleet: FleetId, state: FleetState) {
        if self.wanted.contains_key(&fleet) {
            self.known.insert(fleet, state);
        }
    }

    fn send(&self, order: Order) {
        // The task runs for as long as this value exists.
        let _ = self.orders.send(order);
    }

    pub(super) fn send_orders(&mut self, state: &State, tally: &Tally) {
        for fleet in std::mem::take(&mut self.due) {
            let wanted = match &fleet {
                FleetId::Edge(class) => {
                    let wanted = wanted_edge(class, state);
                    self.edges.remove(class);
                    self.edges.extend(wanted.as_ref().map(|_| class.clone()));
                    wanted
                }
                _ => wanted(&fleet, state),
            };
            let Some(wanted) = wanted else {
                if self.wanted.remove(&fleet).is_some() {
                    self.known.remove(&fleet);
                    self.seen.remove(&fleet);
                    self.send(Order::Unwant(fleet));
                }
                continue;
            };
            if self.wanted.get(&fleet) != Some(&wanted) {
                let gateway = owner(&fleet, state).map(|it| (it.meta.clone(), it.infrastructure.clone()));
                let (class, parameters) = (wanted.class.clone(), wanted.parameters.clone());
                self.send(Order::Want {
                    fleet: fleet.clone(),
                    class,
                    parameters,
                    gateway,
                    edge: wanted.edge.clone(),
                });
                self.wanted.insert(fleet.clone(), wanted);
            }
            let seen = tally.seen(&fleet);
            if self.seen.insert(fleet.clone(), seen.clone()).as_ref() != Some(&seen) {
                self.send(Order::Seen(fleet, seen));
            }
        }
        if !std::mem::replace(&mut self.complete, true) {
            self.send(Order::Complete);
        }
    }
}

fn owner<'a>(fleet: &FleetId, state: &'a State) -> Option<crate::api::View<'a, Gateway>> {
    let FleetId::Dedicated(key) = fleet else { return None };
    state.translator.index().get(key)
}

/// Any class may have one.
pub(super) fn possible_edges(state: &State) -> impl Iterator<Item = FleetId> {
    state.translator.index().all(Kind::GatewayClass).map(|class| FleetId::Edge(class.meta.key.name.clone()))
}

/// An edge is kept while its class has it, or may have.
fn wanted_edge(name: &Arc<str>, state: &State) -> Option<Wanted> {
    let (index, settings) = (state.translator.index(), &state.settings);
    let mut wanted = Wanted { class: name.clone(), parameters: None, gateway: None, edge: None };
    let object = index.object(Kind::GatewayClass, &ObjectKey::cluster_scoped(name.clone()))?;
    let Some(class) = object.view::<GatewayClass>() else { return Some(wanted) };
    if *class.controller_name != *settings.controller_name {
        return None;
    }
    if let Some(in_force) = parameters::of_class(&index.reader(), &settings.namespace, class).in_force {
        let edge = Edge::of(name, &in_force)?;
        (wanted.parameters, wanted.edge) =
            (Some(edge.settings.fleet.clone()), Some(edge::order(&edge, state)));
    }
    Some(wanted)
}

/// A fleet is kept while anything names it, but is created or changed only for a Gateway's record.
fn wanted(fleet: &FleetId, state: &State) -> Option<Wanted> {
    let ledger = &state.ledger;
    let records = ledger.members(fleet).filter_map(|key| ledger.record(key));
    let recorded = records.flat_map(Record::placements).find(|it| it.fleet() == Some(fleet));
    let Some(record) = recorded else {
        let placement =
            ledger.members(fleet).flat_map(|key| ledger.placements(key)).find(|it| it.fleet == *fleet);
        let service =
            || ledger.members(fleet).flat_map(|key| ledger.services(key)).find(|it| it.fleet == *fleet);
        let class = placement.map(|it| it.class).or_else(|| service().map(|it| it.class.clone()))?;
        return Some(Wanted { class, parameters: None, gateway: None, edge: None });
    };
    let (index, settings) = (state.translator.index(), &state.settings);
    let class = index.get::<GatewayClass>(&ObjectKey::cluster_scoped(record.class.clone()));
    let gateway = owner(fleet, state);
    let outcome =
        class.filter(|class| *class.controller_name == *settings.controller_name).and_then(|class| {
            match (fleet, gateway) {
                (FleetId::Shared { .. } | FleetId::Edge(_), _) => {
                    Some(parameters::of_class(&index.reader(), &settings.namespace, class))
                }
                (FleetId::Dedicated(_), gateway) => gateway
                    .filter(|gateway| *gateway.gateway_class_name == *record.class && !gateway.meta.deleting)
                    .map(|gateway| {
                        parameters::of_gateway(&index.reader(), &settings.namespace, class, gateway)
                    }),
            }
        });
    Some(Wanted {
        class: record.class.clone(),
        parameters: outcome.and_then(|outcome| outcome.in_force),
        gateway: gateway.map(|gateway| (gateway.meta.uid.clone(), gateway.infrastructure.clone())),
        edge: None,
    })
}
