//! Looks up all that the leader knows of one Gateway: its translation, placement, Service, fleet and Envoys.

use std::sync::Arc;

use crate::{
    api::{View, gateway::Gateway, gateway_service::GatewayService},
    base::{key::ObjectKey, names},
    controller::{
        leader::{edge::EdgeView, fleets::Fleets},
        provision::{fleets::FleetState, quota::Shortage},
        state::State,
    },
    ports::{ObservedService, Placement},
    replica::report::{AckSummary, Readiness, Tally},
    translate::{Resolved, parameters::Parameters},
};

pub(super) struct Snapshot<'a> {
    pub key: &'a ObjectKey,
    pub state: &'a State,
    pub gateway: Option<View<'a, Gateway>>,
    pub resolved: Option<&'a Resolved>,
    pub parameters: Option<&'a Arc<Parameters>>,
    pub placement: Option<Placement>,
    pub fleet: Option<&'a FleetState>,
    pub acks: Option<AckSummary>,
    pub edge: Option<EdgeView<'a>>,
    pub shortage: Shortage,
    /// Its placement is the one whose address the status shows.
    pub is_current: bool,
    /// One for each further placement of a Gateway that is moving.
    pub further: Vec<Self>,
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(key: &'a ObjectKey, state: &'a State, tally: &Tally, fleets: &'a Fleets) -> Self {
        let (own, further) = state.placements(key);
        let of = |placement| Self::of(key, placement, state, tally, fleets);
        Self { further: further.into_iter().map(Some).map(of).collect(), ..of(own) }
    }

    fn of(
        key: &'a ObjectKey,
        placement: Option<Placement>,
        state: &'a State,
        tally: &Tally,
        fleets: &'a Fleets,
    ) -> Self {
        let id = placement.as_ref().map(|placement| &placement.fleet);
        let resolved = id.map_or(state.translator.resolved(key), |id| state.translator.resolved_on(key, id));
        let is_current = state.ledger.placement(key).as_ref().map(|current| &current.fleet) == id;
        let parameters = resolved.and_then(|resolved| resolved.parameters.in_force.as_ref());
        let fleet = placement.as_ref().and_then(|placement| fleets.state(&placement.fleet));
        let readiness = match parameters {
            Some(parameters) if !parameters.is_external => {
                fleet.map(|fleet| Readiness::Pods(&fleet.ready_pods))
            }
            Some(_) => Some(Readiness::Reported),
            None => None,
        };
        let acks =
            (placement.as_ref().zip(resolved).zip(readiness)).map(|((placement, resolved), readiness)| {
                tally.acks(&placement.fleet, key, resolved.stamp, readiness)
            });
        let gateway = state.translator.index().get(key);
        Self {
            key,
            state,
            gateway,
            resolved,
            parameters,
            placement,
            fleet,
            acks,
            edge: (resolved.and_then(|it| it.edge.as_ref()))
                .map(|it| EdgeView::new(&it.edge, key, state, tally, fleets)),
            shortage: Shortage::default(),
            is_current,
            further: Vec::new(),
        }
    }

    pub(super) fn service(&self) -> Option<View<'a, GatewayService>> {
        let services = self.state.ledger.services(self.key);
        let service = match &self.placement {
            Some(Placement { fleet, class, .. }) => {
                // During a move it may still select the other placement's fleet.
                let [plain, behind_edge] = names::service_names(self.key, class);
                let name =
                    if self.parameters.is_some_and(|it| it.is_behind_edge()) { behind_edge } else { plain };
                let key = ObjectKey::new(fleet.namespace(&self.state.settings.namespace), name);
                let is_own =
                    |service: &&ObservedService| self.parameters.is_none() && service.fleet == *fleet;
                services.iter().find(is_own).or_else(|| services.iter().find(|service| service.key == key))
            }
            None => services.first().filter(|_| self.is_current),
        }?;
        self.state.translator.index().get(&service.key)
    }

    pub(super) fn has_service(&self) -> bool {
        self.parameters.map_or_else(|| self.service().is_some(), |parameters| parameters.has_service())
    }

    pub(super) fn is_on_nodes(&self) -> bool {
        if let Some(edge) = &self.edge {
            return edge.is_on_nodes();
        }
        let has_pods = self.parameters.is_some_and(|parameters| !parameters.is_external);
        let is_direct =
            !self.has_service() && self.parameters.is_some_and(|parameters| parameters.host_network);
        has_pods && (is_direct || self.service().is_some_and(|service| service.is_node_port))
    }
}
