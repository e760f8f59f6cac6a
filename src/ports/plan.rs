//! Decides a Gateway's next step, from the ports that it asks for and what the ledger holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Check, Claim, ClaimState, Destination, Exposure, Fence, Ledger, ObservedService, PlacementError, Policy,
    Progress, Record, Recorded, Schedule, Slot, Stage, Step, choose::Chooser, holding::Holding,
};
use crate::base::{
    fleet::FleetId,
    key::{ListenerPort, ObjectKey, PortMap},
    names,
};

/// What a Gateway of one of our classes asks for.
pub struct Wants<'a> {
    /// In order of precedence.
    pub declared: &'a [ListenerPort],
    /// `None` while its parameters are unknown, when it keeps what it has and gains nothing.
    pub policy: Option<&'a Policy>,
    /// Whether it may be given a fleet if it has none.
    pub placeable: bool,
    /// Whether a shared fleet's Envoys have the memory for it to join them.
    pub fits: &'a dyn Fn(&FleetId) -> bool,
    pub destination: &'a Destination,
    /// Whether an operator wants a shared fleet's Gateways to leave it.
    pub is_emptying: &'a dyn Fn(&FleetId) -> bool,
}

pub enum Claimant<'a> {
    Ours(Wants<'a>),
    /// Its class is another controller's.
    Theirs,
    /// Its class is missing, or it cannot be read.
    Unknown,
    /// There is no such Gateway. Its Service is kept until the grace period is over.
    Absent {
        grace_over: bool,
    },
}

pub struct Request<'a> {
    pub key: &'a ObjectKey,
    /// Berth's own namespace.
    pub namespace: &'a str,
    /// `None` if the Gateway is absent or cannot be read.
    pub class: Option<&'a str>,
    pub claimant: Claimant<'a>,
    pub deleting: bool,
    pub finalizer: bool,
    pub annotation: Option<&'a str>,
    /// Of each placement whose Envoys are known.
    pub progress: &'a [Progress],
    pub schedule: Schedule,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub step: Option<Step>,
    /// Why the Gateway has no fleet.
    pub unplaced: Option<PlacementError>,
    /// The listener ports that could not be claimed.
    pub unavailable: BTreeMap<ListenerPort, PlacementError>,
    /// Why a move that is asked for cannot start, or cannot get its ports.
    pub blocked: Option<PlacementError>,
    /// The Gateway is on its way to its other placement, not leaving it.
    pub is_arriving: bool,
}

pub fn plan(ledger: &Ledger, request: &Request<'_>) -> Plan {
    let Some(holding) = ledger.holding(request.key) else { return Plan::default() };
    let mut planner = Planner { ledger, request, holding, plan: Plan::default(), checks: Vec::new() };
    let step = match holding.gateway.as_ref().map(|gateway| &gateway.recorded) {
        None => planner.for_orphan(),
        Some(Recorded::Foreign) => None,
        Some(Recorded::Nothing) => planner.without_record(),
        Some(Recorded::Ours(record)) if planner.is_leaving(record) => planner.leave(record),
        Some(Recorded::Ours(record)) => planner.stay(record),
    };
    Plan { step, ..planner.plan }
}

pub(super) struct Planner<'a> {
    pub ledger: &'a Ledger,
    pub request: &'a Request<'a>,
    pub holding: &'a Holding,
    pub plan: Plan,
    checks: Vec<Check>,
}

impl<'a> Planner<'a> {
    pub(super) fn wants(&self) -> Option<&'a Wants<'a>> {
        match &self.request.claimant {
            Claimant::Ours(wants) if !self.request.deleting => Some(wants),
            _ => None,
        }
    }

    pub(super) fn policy(&self) -> Option<&'a Policy> {
        self.wants()?.policy
    }

    pub(super) fn is_of_its_class(&self, placement: &Record) -> bool {
        self.request.class == Some(&placement.class)
    }

    /// A placement under a class that the Gateway no longer names keeps what it has, and gains nothing.
    pub(super) fn policy_of(&self, placement: &Record) -> Option<&'a Policy> {
        self.policy().filter(|_| self.is_of_its_class(placement))
    }

    fn is_leaving(&self, record: &Record) -> bool {
        self.request.deleting
            || match self.request.claimant {
                Claimant::Ours(_) => !self.is_of_its_class(record) && !self.can_move_from(record),
                Claimant::Theirs => true,
                Claimant::Unknown | Claimant::Absent { .. } => false,
            }
    }

    /// Whether a placement under another class is served, and so must be until the new one is.
    fn can_move_from(&self, record: &Record) -> bool {
        let is_served = |(listener, claim): (&ListenerPort, &Claim)| match claim.state {
            ClaimState::Granted => true,
            ClaimState::Pending => {
                self.is_certain(&claim.fleet) && self.holding.vouches_for(&claim.slot(*listener))
            }
            ClaimState::Releasing => false,
        };
        record.other.is_some() || record.claims.iter().any(is_served)
    }

    /// Whether a Service on this fleet is surely Berth's. A tenant could forge one in its own namespace.
    fn is_certain(&self, fleet: &FleetId) -> bool {
        let mut remembered = self.holding.remembered.iter().flat_map(Record::placements);
        matches!(fleet, FleetId::Shared { .. })
            || remembered.any(|placement| placement.fleet() == Some(fleet))
    }

    pub(super) fn write(&mut self, record: Record) -> Option<Step> {
        Some(Step::Record { record: Some(record), checks: std::mem::take(&mut self.checks) })
    }

    /// The two Services that a placement can have: without an edge, and behind one.
    pub(super) fn services_in(&self, class: &str, fleet: &FleetId) -> [ObjectKey; 2] {
        let namespace = fleet.namespace(self.request.namespace);
        names::service_names(self.request.key, class).map(|name| ObjectKey::new(namespace, name))
    }

    pub(super) fn service_of(&self, placement: &Record, fleet: &FleetId) -> ObjectKey {
        let [plain, behind_edge] = self.services_in(&placement.class, fleet);
        let exists = || self.holding.services.iter().any(|service| service.key == behind_edge);
        if self.policy_of(placement).map_or_else(exists, |policy| policy.behind_edge) {
            behind_edge
        } else {
            plain
        }
    }

    /// `None` if the placement is known to need no Service.
    pub(super) fn wanted_service(&self, placement: &Record) -> Option<ObjectKey> {
        let fleet = self.home(placement).filter(|_| self.policy_of(placement).is_none_or(|it| it.service))?;
        Some(self.service_of(placement, fleet))
    }

    /// Withdraws from every place where a Service could be, since the watch may not have shown it yet.
    fn withdraw_then(&self, step: Step) -> Option<Step> {
        let key = self.request.key;
        let placements = self.holding.record().into_iter().flat_map(Record::placements);
        let placed = placements.filter_map(|it| Some(self.services_in(&it.class, it.fleet()?))).flatten();
        let plain =
            [self.request.namespace, &key.namespace].map(|it| ObjectKey::new(it, names::service_name(key)));
        let seen = self.holding.services.iter().map(|service| service.key.clone());
        let services: BTreeSet<ObjectKey> = plain.into_iter().chain(placed).chain(seen).collect();
        Some(Step::Withdraw { services: services.into_iter().collect(), then: Some(Box::new(step)) })
    }

    fn withdraw(&self, astray: impl Fn(&ObservedService) -> bool) -> Option<Step> {
        let astray = self.holding.services.iter().filter(|service| astray(service));
        let services: Vec<ObjectKey> = astray.map(|service| service.key.clone()).collect();
        (!services.is_empty()).then_some(Step::Withdraw { services, then: None })
    }

    /// Deletes the Services that no placement needs. A cloud may take minutes to let one go, so none is waited for.
    fn withdraw_spare(&self, record: &Record) -> Option<Step> {
        let other = record.other.as_ref().map(|other| &other.record).filter(|other| other.is_held());
        let needed = [Some(record), other].map(|placement| self.wanted_service(placement?));
        self.withdraw(|service| {
            !service.terminating && !needed.iter().flatten().any(|key| *key == service.key)
        })
    }

    fn for_orphan(&self) -> Option<Step> {
        if matches!(self.request.claimant, Claimant::Absent { grace_over: true }) {
            return self.withdraw(|_| true);
        }
        // A restored Service may target a port that has since become another Gateway's.
        self.close_if_trespassing(&*self.holding.claims(&self.ledger.controller)?, None)
    }

    fn fence(&self, record: &Record, services: impl Iterator<Item = ObjectKey>) -> Fence {
        let services = services.collect::<BTreeSet<_>>().into_iter().collect();
        Fence { services, exposures: record.placements().filter_map(|it| self.exposure(it, None)).collect() }
    }

    fn close_if_trespassing(&self, record: &Record, except: Option<&ObjectKey>) -> Option<Step> {
        let trespasses = |service: &&ObservedService| {
            let held = self.held(&service.fleet);
            service.targets.iter().any(|(listener, port)| held.get(listener) != Some(port))
        };
        let services = self.holding.services.iter().filter(|service| Some(&service.key) != except);
        let mut services = services.filter(trespasses).map(|service| service.key.clone()).peekable();
        services.peek().is_some().then(|| Step::Close(self.fence(record, services)))
    }

    fn without_record(&mut self) -> Option<Step> {
        let request = self.request;
        if matches!(request.claimant, Claimant::Unknown) && !request.deleting {
            return None;
        }
        let credible = |service: &ObservedService| {
            self.is_certain(&service.fleet)
                || self.wants().is_none()
                || request.class == Some(&service.class)
                    && self.policy().is_some_and(|policy| policy.dedicated)
        };
        if let Some(mut recovered) = self.holding.recovered(&self.ledger.controller, credible) {
            let Schedule { now, grace, is_readable, .. } = request.schedule;
            recovered.other.take_if(|_| !is_readable);
            if let Some(other) = recovered.other.as_mut().filter(|_| self.holding.services.len() > 1) {
                other.stage = Stage::Until(now + grace);
            }
            return self.write(recovered);
        }
        if request.deleting && request.finalizer && !matches!(request.claimant, Claimant::Theirs) {
            return self.withdraw_then(Step::Unmark);
        }
        let wish = request.annotation.and_then(|text| text.parse::<Record>().ok());
        self.place(wish.filter(|wish| wish.controller == self.ledger.controller).as_ref())
    }

    fn place(&mut self, wish: Option<&Record>) -> Option<Step> {
        let class: Arc<str> = self.request.class?.into();
        let mut record = Record::empty(&self.ledger.controller, &class);
        let fleet = self.new_fleet(&class, wish.and_then(Record::fleet))?;
        self.plan.unavailable = self.claim_declared(&mut record, &fleet, wish);
        if record.claims.is_empty() { None } else { self.write(record) }
    }

    fn new_fleet(&mut self, class: &Arc<str>, wished: Option<&FleetId>) -> Option<FleetId> {
        let wants = self.wants().filter(|wants| wants.placeable)?;
        let chooser = Chooser { ledger: self.ledger, key: self.request.key, policy: wants.policy? };
        let chosen = chooser.fleet(class, wished, wants);
        chosen.map_err(|refusal| self.plan.unplaced = Some(refusal)).ok()
    }

    /// Returns the listener ports that could not be claimed.
    pub(super) fn claim_declared(
        &self,
        record: &mut Record,
        fleet: &FleetId,
        wish: Option<&Record>,
    ) -> BTreeMap<ListenerPort, PlacementError> {
        let mut unavailable = BTreeMap::new();
        let Some((wants, policy)) = self.wants().zip(self.policy()) else { return unavailable };
        let chooser = Chooser { ledger: self.ledger, key: self.request.key, policy };
        let wished = |listener: &ListenerPort| {
            wish?.claims.get(listener).filter(|claim| claim.fleet == *fleet).map(|claim| claim.port)
        };
        for listener in wants.declared {
            if !record.claims.contains_key(listener) {
                match chooser.port(fleet, *listener, wished(listener), record) {
                    Ok(port) => drop(record.claims.insert(*listener, Claim::pending(fleet, port))),
                    Err(refusal) => drop(unavailable.insert(*listener, refusal)),
                }
            }
        }
        unavailable
    }

    fn leave(&mut self, record: &Record) -> Option<Step> {
        if record.placements().any(Record::is_held) {
            let mut releasing = record.clone();
            releasing.edit(Record::release);
            return self.write(releasing);
        }
        let request = self.request;
        let marked = request.finalizer || request.annotation.is_some();
        // The empty record outlasts the finalizer, to show which installation must remove that.
        if request.deleting && marked {
            self.withdraw_then(Step::Unmark)
        } else if !record.claims.is_empty() || !self.holding.services.is_empty() {
            let record = Some(Record::empty(&record.controller, &record.class));
            self.withdraw_then(Step::Record { record, checks: Vec::new() })
        } else if let Some(placed) = self.place(None) {
            Some(placed)
        } else if marked {
            self.withdraw_then(Step::Unmark)
        } else {
            Some(Step::Record { record: None, checks: Vec::new() })
        }
    }

    fn stay(&mut self, record: &Record) -> Option<Step> {
        let mut next = record.clone();
        next.edit(|placement| {
            let policy = self.policy_of(placement);
            placement.claims.retain(|listener, claim| self.advance(policy, *listener, claim));
        });
        if self.is_of_its_class(record)
            && let Some(fleet) = self.home(record).cloned().or_else(|| self.new_fleet(&record.class, None))
        {
            self.plan.unavailable = self.claim_declared(&mut next, &fleet, None);
        }
        self.claim_ahead(record, &mut next);
        let mut next = next.pruned();
        if next != *record {
            return self.write(next);
        }
        self.home(record)?;
        if let Some(step) = self.withdraw_spare(record) {
            return Some(step);
        }
        let releasing = || record.placements().filter(|placement| placement.has(ClaimState::Releasing));
        if releasing().next().is_some() {
            let services =
                releasing().filter_map(|it| Some(self.services_in(&it.class, it.fleet()?))).flatten();
            next.edit(|placement| placement.claims.retain(|_, claim| claim.state != ClaimState::Releasing));
            return Some(Step::Release { fence: self.fence(record, services), record: next.pruned() });
        }
        if !self.request.finalizer || self.request.annotation != Some(&record.to_string()) {
            return Some(Step::Mark(next));
        }
        self.advance_move(record).or_else(|| {
            let exposure = self.to_expose(record);
            let closing = self.close_if_trespassing(record, exposure.as_ref().map(|it| &it.service));
            closing.or(exposure.map(Step::Expose))
        })
    }

    /// What the Service of the Gateway's own class should be, unless that is to be left as it is.
    fn to_expose(&self, record: &Record) -> Option<Exposure> {
        self.policy().filter(|policy| policy.service)?;
        let (placement, rival) = if self.is_of_its_class(record) {
            let other = record.other.as_ref().map(|other| &other.record);
            (record, other.filter(|other| !self.can_replace(record, other)))
        } else {
            (self.arriving(record)?, Some(record))
        };
        self.exposure(placement, rival)
            .filter(|_| !rival.is_some_and(|it| self.is_service_used_by(placement, it)))
    }

    /// The fleet of its claims or, when it has none just now, of its Service.
    fn home<'r>(&'r self, record: &'r Record) -> Option<&'r FleetId> {
        let service = self.holding.services.iter().find(|service| service.class == record.class);
        record.fleet().or(service.map(|service| &service.fleet))
    }

    /// Moves a claim on to its next state. Returns false to drop it, for a new port to be chosen.
    fn advance(&mut self, policy: Option<&Policy>, listener: ListenerPort, claim: &mut Claim) -> bool {
        let (key, slot) = (self.request.key, claim.slot(listener));
        let vouched = self.holding.vouches_for(&slot);
        if claim.state == ClaimState::Releasing {
            return true;
        }
        if self.wants().is_some_and(|wants| !wants.declared.contains(&listener)) {
            self.checks.push(Check::ListenerSets);
            claim.state = ClaimState::Releasing;
        } else if policy.is_some_and(|policy| !policy.can_keep(listener, claim.port)) {
            claim.state = ClaimState::Releasing;
        } else if claim.state == ClaimState::Pending && !vouched {
            // No Service was ever pointed here, so it can move at no cost.
            let named = |(_, rival): (_, &Holding)| {
                rival.service_targeting(&slot).is_some()
                    || rival
                        .claims(&self.ledger.controller)
                        .is_some_and(|claims| claims.claim_of(&slot).is_some())
            };
            let quarantined =
                self.ledger.quarantine.bars(&slot, key) && !policy.is_some_and(Policy::is_direct);
            if quarantined || self.ledger.rivals(&slot, key).any(named) {
                return false;
            }
            claim.state = ClaimState::Granted;
        } else if !self.ledger.prevails(&slot, key) {
            self.check_contenders(&slot);
            claim.state = ClaimState::Releasing;
        } else {
            // A recovery is served while it waits for the rivals' records to give way.
            let records =
                |(_, rival): (_, &Holding)| rival.record().is_some_and(|it| it.claim_of(&slot).is_some());
            if !self.ledger.rivals(&slot, key).any(records) {
                claim.state = ClaimState::Granted;
            }
        }
        true
    }

    fn check_contenders(&mut self, slot: &Slot) {
        let key = self.request.key;
        for (gateway, holding) in self.ledger.rivals(slot, key).chain([(key, self.holding)]) {
            let namespace = slot.fleet.namespace(self.request.namespace);
            let claims = holding.claims(&self.ledger.controller);
            let placements = claims.iter().flat_map(|claims| claims.placements());
            let placement = placements.filter(|placement| placement.fleet() == Some(&slot.fleet));
            for name in placement.flat_map(|placement| names::service_names(gateway, &placement.class)) {
                let service = ObjectKey::new(namespace, name);
                let seen = holding.services.iter().find(|seen| seen.key == service);
                self.checks.push(Check::Service(service, seen.map(|seen| seen.version.clone())));
            }
        }
    }

    fn held(&self, fleet: &FleetId) -> PortMap {
        let mut placements = self.ledger.placements(self.request.key).into_iter();
        placements.find(|placement| placement.fleet == *fleet).map(|it| it.ports).unwrap_or_default()
    }

    /// `yields_to` is the placement whose use of the Service this one must not end.
    pub(super) fn exposure(&self, record: &Record, yields_to: Option<&Record>) -> Option<Exposure> {
        let fleet = self.home(record)?;
        let held = self.held(fleet);
        let progress = self.request.progress.iter().find(|progress| progress.fleet == *fleet);
        let is =
            |listener: &ListenerPort, state| record.claims.get(listener).is_some_and(|it| it.state == state);
        let accepted: PortMap = (held.iter().map(|(listener, port)| (*listener, *port)))
            .filter(|(listener, port)| {
                is(listener, ClaimState::Granted)
                    && progress.is_some_and(|it| it.accepted.contains(&(listener.transport, *port)))
            })
            .collect();
        let listed =
            record.claims.keys().filter(|listener| !is(listener, ClaimState::Releasing)).copied().collect();
        let (service, class) = (self.service_of(record, fleet), record.class.clone());
        let yields_to = yields_to.and_then(Record::fleet).cloned();
        Some(Exposure { service, fleet: fleet.clone(), class, listed, held, accepted, yields_to })
    }
}
