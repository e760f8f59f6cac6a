//! Asks the port protocol for a Gateway's next step, and tells whether placement refuses the Gateway.

use super::snapshot::Snapshot;
use crate::{
    api::{Kind, class::GatewayClass, condition::Condition},
    base::{fleet::FleetId, names},
    controller::{leader::moves::Moves, provision::addresses},
    ports::{self, Claimant, PlacementError, Plan, Policy, Request, Schedule, Wants, requests},
};

/// A larger Gateway joins a fleet that has this much left, or each of a namespace's could start a fleet of its own.
const MOST_MEMORY_SOUGHT: u64 = 64 << 20;

impl Snapshot<'_> {
    pub(super) fn plan(&self, grace_over: bool, moves: &Moves, schedule: Schedule) -> Plan {
        let (index, settings) = (self.state.translator.index(), &self.state.settings);
        let meta = index.object(Kind::Gateway, self.key).map(|gateway| &gateway.meta);
        let class = self.gateway.and_then(|gateway| index.get::<GatewayClass>(&gateway.class()));
        let policy = self.parameters.map(|parameters| Policy::from(&**parameters));
        let translator = &self.state.translator;
        let needed = translator.memory_of(self.key);
        let needed = if self.placement.is_some() { needed } else { needed.min(MOST_MEMORY_SOUGHT) };
        let destination =
            class.map(|class| moves.destination(index, self.key, &class.meta.key.name)).unwrap_or_default();
        let emptying = class.map(|class| requests::emptying(index, &class.meta.key.name)).unwrap_or_default();
        let is_emptying = |fleet: &FleetId| emptying.contains(&fleet);
        let fits = |fleet: &FleetId| translator.memory_left(fleet).is_none_or(|left| left >= needed);
        let claimant = match (meta, class, self.resolved) {
            (None, ..) => Claimant::Absent { grace_over },
            (_, Some(class), _) if *class.controller_name != *settings.controller_name => Claimant::Theirs,
            (_, Some(_), Some(resolved)) => Claimant::Ours(Wants {
                declared: &resolved.declared,
                policy: policy.as_ref(),
                fits: &fits,
                destination: &destination,
                is_emptying: &is_emptying,
                placeable: resolved.accepted && self.unsupported_address().is_none(),
            }),
            _ => Claimant::Unknown,
        };
        let request = Request {
            key: self.key,
            namespace: &settings.namespace,
            class: self.gateway.map(|gateway| gateway.spec.gateway_class_name.as_str()),
            claimant,
            deleting: meta.is_some_and(|meta| meta.deleting),
            finalizer: meta
                .is_some_and(|meta| meta.finalizers.iter().any(|held| held == names::GATEWAY_FINALIZER)),
            annotation: meta.and_then(|meta| meta.ports_annotation.as_deref()),
            progress: &self.progress(),
            schedule: moves.pace(schedule),
        };
        ports::plan(&self.state.ledger, &request)
    }

    fn unsupported_address(&self) -> Option<Condition> {
        self.resolved.and(self.gateway).and_then(|gateway| addresses::unsupported(&gateway.addresses))
    }

    /// An `Accepted=False` that overrides translation's verdict.
    pub(super) fn refusal(&self, plan: &Plan) -> Option<Condition> {
        let over_limit = plan
            .unplaced
            .as_ref()
            .or(plan.blocked.as_ref())
            .filter(|refusal| matches!(refusal, PlacementError::NamespaceFull(_)));
        let over_limit =
            over_limit.map(|refusal| Condition::new("Accepted", false, "LimitExceeded", refusal.to_string()));
        self.unsupported_address().or(over_limit)
    }
}
