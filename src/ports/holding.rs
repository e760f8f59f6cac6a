//! All that is known of one Gateway's ports, and the claims that follow from it.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use super::{Claim, ClaimState, Other, Record, Slot, Stage};
use crate::base::{
    fleet::FleetId,
    key::{ObjectKey, PortMap},
};

/// What a Gateway's status says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Recorded {
    Nothing,
    Ours(Record),
    /// Another installation's record, or one in a format that this release cannot read. It is left alone.
    Foreign,
}

/// A Gateway as its watch last showed it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObservedGateway {
    pub recorded: Recorded,
    pub created: Box<str>,
}

/// A Gateway's Service as its watch last showed it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObservedService {
    pub key: ObjectKey,
    pub version: Box<str>,
    pub created: Box<str>,
    pub class: Arc<str>,
    pub fleet: FleetId,
    /// The ports that forward to the fleet.
    pub targets: PortMap,
    pub terminating: bool,
}

impl ObservedService {
    fn slots(&self) -> impl Iterator<Item = Slot> + '_ {
        self.targets.iter().map(|(listener, port)| Claim::pending(&self.fleet, *port).slot(*listener))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Holding {
    pub gateway: Option<ObservedGateway>,
    /// Several only during a move that changes the address, or if one is astray.
    pub services: Vec<ObservedService>,
    /// The claims last seen to have been granted, which outlive a wiped status and a restart.
    pub remembered: Option<Record>,
    /// The record that this replica is writing, until the watch shows it.
    pub intent: Option<Record>,
}

impl Holding {
    pub(super) fn record(&self) -> Option<&Record> {
        match &self.gateway.as_ref()?.recorded {
            Recorded::Ours(record) => Some(record),
            Recorded::Nothing | Recorded::Foreign => None,
        }
    }

    /// The record or, for want of one, what the Service and the cache say it was.
    pub(super) fn claims(&self, controller: &Arc<str>) -> Option<Cow<'_, Record>> {
        self.record().map(Cow::Borrowed).or_else(|| self.recovered(controller, |_| true).map(Cow::Owned))
    }

    /// The record rebuilt, with every claim pending. Traffic follows the Service, so it outranks the cache.
    pub(super) fn recovered(
        &self,
        controller: &Arc<str>,
        credible: impl Fn(&ObservedService) -> bool,
    ) -> Option<Record> {
        // Tenants cannot write a shared fleet's Service, so that one comes first.
        let mut services: Vec<_> = self.services.iter().filter(|service| credible(service)).collect();
        services.sort_by_key(|service| (service.terminating, &service.fleet));
        let remembered = || self.remembered.iter().flat_map(Record::placements);
        let mut homes = (services.iter().map(|service| (&service.class, &service.fleet)))
            .chain(remembered().filter_map(|placement| Some((&placement.class, placement.fleet()?))));
        let rebuild = |(class, fleet): (&Arc<str>, &FleetId)| {
            let service = services.iter().find(|service| service.fleet == *fleet);
            let targeted = service
                .into_iter()
                .flat_map(|service| &service.targets)
                .map(|(listener, port)| (listener, *port));
            let cached = remembered().flat_map(|placement| &placement.claims);
            let cached =
                cached.filter(|(_, claim)| claim.state == ClaimState::Granted && claim.fleet == *fleet);
            let mut record = Record::empty(controller, class);
            for (listener, port) in targeted.chain(cached.map(|(listener, claim)| (listener, claim.port))) {
                let claim = Claim::pending(fleet, port);
                if record.claims.len() < super::MAX_PORTS && record.claim_of(&claim.slot(*listener)).is_none()
                {
                    record.claims.entry(*listener).or_insert(claim);
                }
            }
            record
        };
        let first = homes.next()?;
        // A cache that does not know the Service's fleet is out of date, and no sign of a move.
        let was_moving =
            services.len() > 1 || remembered().any(|placement| placement.fleet() == Some(first.1));
        let second = homes.find(|(_, fleet)| was_moving && *fleet != first.1);
        let other = second.map(|home| Box::new(Other { record: rebuild(home), stage: Stage::Switching }));
        Some(Record { other, ..rebuild(first) }.pruned())
    }

    pub(super) fn service_targeting(&self, slot: &Slot) -> Option<&ObservedService> {
        self.services.iter().find(|service| service.slots().any(|targeted| targeted == *slot))
    }

    /// Whether the port was this Gateway's before, so that a pending claim on it is a recovery.
    pub(super) fn vouches_for(&self, slot: &Slot) -> bool {
        let remembered = self.remembered.as_ref().and_then(|remembered| remembered.claim_of(slot));
        remembered.is_some_and(|claim| claim.state == ClaimState::Granted)
            || self.service_targeting(slot).is_some()
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        [self.record(), self.remembered.as_ref(), self.intent.as_ref()].into_iter().flatten()
    }

    /// Every port that something of this Gateway's names.
    pub(crate) fn slots(&self) -> BTreeSet<Slot> {
        self.records()
            .flat_map(Record::slots)
            .chain(self.services.iter().flat_map(ObservedService::slots))
            .collect()
    }

    /// Every fleet in which it counts as a member.
    pub(super) fn fleets(&self) -> BTreeSet<FleetId> {
        let services = self.services.iter().map(|service| &service.fleet);
        self.records()
            .flat_map(Record::placements)
            .filter_map(Record::fleet)
            .chain(services)
            .cloned()
            .collect()
    }

    pub(super) fn counts_towards(&self, class: &str) -> bool {
        self.records()
            .flat_map(Record::placements)
            .any(|record| *record.class == *class && !record.claims.is_empty())
    }
}
