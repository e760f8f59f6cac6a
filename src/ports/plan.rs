//! Decides a Gateway's next step, from the ports that it asks for and what the ledger holds.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Check, Claim, ClaimState, Exposure, Ledger, ObservedService, PlacementError, Policy, Record, Recorded,
    Slot, Step, choose::Chooser, holding::Holding,
};
use crate::base::{
    fleet::FleetId,
    key::{ContainerPort, ListenerPort, ObjectKey, PortMap},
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
    /// The container ports that every Ready Envoy of its fleet has accepted as this Gateway's.
    pub accepted: &'a [ContainerPort],
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub step: Option<Step>,
    /// Why the Gateway has no fleet.
    pub unplaced: Option<PlacementError>,
    /// The listener ports that could not be claimed.
    pub unavailable: BTreeMap<ListenerPort, PlacementError>,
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

struct Planner<'a> {
    ledger: &'a Ledger,
    request: &'a Request<'a>,
    holding: &'a Holding,
    plan: Plan,
    checks: Vec<Check>,
}

impl<'a> Planner<'a> {
    fn wants(&self) -> Option<&'a Wants<'a>> {
        match &self.request.claimant {
            Claimant::Ours(wants) if !self.request.deleting => Some(wants),
            _ => None,
        }
    }

    fn policy(&self) -> Option<&'a Policy> {
        self.wants()?.policy
    }

    fn is_leaving(&self, record: &Record) -> bool {
        self.request.deleting
            || match self.request.claimant {
                Claimant::Ours(_) => self.request.class.is_some_and(|class| *class != *record.class),
                Claimant::Theirs => true,
                Claimant::Unknown | Claimant::Absent { .. } => false,
            }
    }

    fn write(&mut self, record: Record) -> Option<Step> {
        Some(Step::Record { record: Some(record), checks: std::mem::take(&mut self.checks) })
    }

    fn service_in(&self, fleet: &FleetId) -> ObjectKey {
        ObjectKey::new(fleet.namespace(self.request.namespace), names::service_name(self.request.key))
    }

    /// Withdraws from both places where the Service could be, since the watch may not have shown it yet.
    fn withdraw_then(&self, step: Step) -> Option<Step> {
        let key = self.request.key;
        let mut services: Vec<ObjectKey> = [self.request.namespace, &key.namespace]
            .map(|namespace| ObjectKey::new(namespace, names::service_name(key)))
            .into();
        services.dedup();
        Some(Step::Withdraw { services, then: Some(Box::new(step)) })
    }

    fn withdraw(&self, astray: impl Fn(&ObservedService) -> bool) -> Option<Step> {
        let astray = self.holding.services.iter().filter(|service| astray(service));
        let services: Vec<ObjectKey> = astray.map(|service| service.key.clone()).collect();
        (!services.is_empty()).then_some(Step::Withdraw { services, then: None })
    }

    fn for_orphan(&self) -> Option<Step> {
        if matches!(self.request.claimant, Claimant::Absent { grace_over: true }) {
            return self.withdraw(|_| true);
        }
        // A restored Service may target a port that has since become another Gateway's.
        let record = self.holding.claims(&self.ledger.controller)?;
        self.close_if_trespassing(self.exposure(&record)?)
    }

    fn close_if_trespassing(&self, exposure: Exposure) -> Option<Step> {
        let service = self.holding.services.iter().find(|service| service.key == exposure.service)?;
        let trespasses =
            service.targets.iter().any(|(listener, port)| exposure.held.get(listener) != Some(port));
        trespasses.then_some(Step::Close(exposure))
    }

    fn without_record(&mut self) -> Option<Step> {
        let request = self.request;
        if matches!(request.claimant, Claimant::Unknown) && !request.deleting {
            return None;
        }
        // A tenant could forge a dedicated fleet's Service, which is in its own namespace.
        let remembered = self.holding.remembered.as_ref().and_then(Record::fleet);
        let credible = |service: &ObservedService| {
            matches!(service.fleet, FleetId::Shared { .. })
                || remembered == Some(&service.fleet)
                || self.wants().is_none()
                || self.policy().is_some_and(|policy| policy.dedicated)
        };
        if let Some(recovered) = self.holding.recovered(&self.ledger.controller, credible) {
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
        self.claim_declared(&mut record, &fleet, wish);
        if record.claims.is_empty() { None } else { self.write(record) }
    }

    fn new_fleet(&mut self, class: &Arc<str>, wished: Option<&FleetId>) -> Option<FleetId> {
        let wants = self.wants().filter(|wants| wants.placeable)?;
        let chooser = Chooser { ledger: self.ledger, key: self.request.key, policy: wants.policy? };
        let chosen = chooser.fleet(class, wished, wants);
        chosen.map_err(|refusal| self.plan.unplaced = Some(refusal)).ok()
    }

    fn claim_declared(&mut self, record: &mut Record, fleet: &FleetId, wish: Option<&Record>) {
        let Some((wants, policy)) = self.wants().zip(self.policy()) else { return };
        let chooser = Chooser { ledger: self.ledger, key: self.request.key, policy };
        let wished = |listener: &ListenerPort| {
            wish?.claims.get(listener).filter(|claim| claim.fleet == *fleet).map(|claim| claim.port)
        };
        for listener in wants.declared {
            if !record.claims.contains_key(listener) {
                match chooser.port(fleet, *listener, wished(listener), record) {
                    Ok(port) => drop(record.claims.insert(*listener, Claim::pending(fleet, port))),
                    Err(refusal) => drop(self.plan.unavailable.insert(*listener, refusal)),
                }
            }
        }
    }

    fn leave(&mut self, record: &Record) -> Option<Step> {
        if record.has(ClaimState::Pending) || record.has(ClaimState::Granted) {
            let mut releasing = record.clone();
            releasing.claims.values_mut().for_each(|claim| claim.state = ClaimState::Releasing);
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
        next.claims.retain(|listener, claim| self.advance(*listener, claim));
        let home = self.home(record).cloned().or_else(|| self.new_fleet(&record.class, None));
        if let Some(fleet) = &home {
            self.claim_declared(&mut next, fleet, None);
        }
        if next != *record {
            return self.write(next);
        }
        let exposure = self.exposure(record)?;
        if record.has(ClaimState::Releasing) {
            next.claims.retain(|_, claim| claim.state != ClaimState::Releasing);
            return Some(Step::Release { exposure, record: next });
        }
        if !self.request.finalizer || self.request.annotation != Some(&record.to_string()) {
            return Some(Step::Mark(next));
        }
        self.withdraw(|service| service.key != exposure.service).or_else(|| match self.policy() {
            Some(Policy { service: true, .. }) => Some(Step::Expose(exposure)),
            Some(Policy { service: false, .. }) => self.withdraw(|_| true),
            None => self.close_if_trespassing(exposure),
        })
    }

    /// The fleet of its claims or, when it has none just now, of its Service.
    fn home(&self, record: &'a Record) -> Option<&'a FleetId> {
        let service = self.holding.services.iter().find(|service| service.class == record.class);
        record.fleet().or(service.map(|service| &service.fleet))
    }

    /// Moves a claim on to its next state. Returns false to drop it, for a new port to be chosen.
    fn advance(&mut self, listener: ListenerPort, claim: &mut Claim) -> bool {
        let (key, slot) = (self.request.key, claim.slot(listener));
        let vouched = self.holding.vouches_for(&slot);
        if claim.state == ClaimState::Releasing {
            return true;
        }
        if self.wants().is_some_and(|wants| !wants.declared.contains(&listener)) {
            self.checks.push(Check::ListenerSets);
            claim.state = ClaimState::Releasing;
        } else if self.policy().is_some_and(|policy| !policy.can_keep(listener, claim.port)) {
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
                self.ledger.quarantine.bars(&slot, key) && !self.policy().is_some_and(Policy::is_direct);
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
            let service =
                ObjectKey::new(slot.fleet.namespace(self.request.namespace), names::service_name(gateway));
            let seen = holding.services.iter().find(|seen| seen.key == service);
            self.checks.push(Check::Service(service, seen.map(|seen| seen.version.clone())));
        }
    }

    fn exposure(&self, record: &Record) -> Option<Exposure> {
        let fleet = self.home(record)?;
        let held =
            self.ledger.placement(self.request.key).map(|placement| placement.ports).unwrap_or_default();
        let is =
            |listener: &ListenerPort, state| record.claims.get(listener).is_some_and(|it| it.state == state);
        let accepted: PortMap = (held.iter().map(|(listener, port)| (*listener, *port)))
            .filter(|(listener, port)| {
                is(listener, ClaimState::Granted)
                    && self.request.accepted.contains(&(listener.transport, *port))
            })
            .collect();
        let listed =
            record.claims.keys().filter(|listener| !is(listener, ClaimState::Releasing)).copied().collect();
        let (service, class) = (self.service_in(fleet), record.class.clone());
        Some(Exposure { service, fleet: fleet.clone(), class, listed, held, accepted })
    }
}
