//! Works out the next write that brings the HostnameClaims on a name into line with what the Gateways want.
//!
//! Every write is conditional: a new claim has a name that a rival's would have too, and the rest name the version that
//! was seen. So a second leader can make a write fail, and cannot take a name from its owner.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ahash::HashMap;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Effects, Translator};
use crate::{
    api::{
        Kind, ObjectRef, View,
        class::GatewayClass,
        gateway::Gateway,
        hostname_claim::{Claimable, HostnameClaim, HostnameClaimSpec, Origin, Ownership},
    },
    base::{key::ObjectKey, multimap::Multimap, names},
    translate::{
        index::{Claim, Claiming},
        parameters,
        resolve::{Stance, Want},
    },
};

/// How many refused objects a claim's status lists.
const LISTED: usize = 8;

#[derive(Default)]
pub(super) struct Wants {
    /// Sorted.
    by_gateway: HashMap<ObjectKey, Arc<[Want]>>,
    gateways: Multimap<Claimable, ObjectKey>,
}

impl Wants {
    /// Adds to `changed` each name for which the Gateway now wants something else.
    pub(super) fn replace(&mut self, gateway: &ObjectKey, new: Arc<[Want]>, changed: &mut Vec<Claimable>) {
        let old = self.by_gateway.remove(gateway).unwrap_or_default();
        for (ours, theirs) in [(&old, &new), (&new, &old)] {
            for Want { claimed, .. } in ours.iter().filter(|it| theirs.binary_search(it).is_err()) {
                if on(&new, claimed).is_empty() {
                    self.gateways.remove(claimed, gateway);
                } else {
                    self.gateways.insert(claimed.clone(), gateway.clone());
                }
                changed.push(claimed.clone());
            }
        }
        if !new.is_empty() {
            self.by_gateway.insert(gateway.clone(), new);
        }
    }

    fn on<'a>(&'a self, claimed: &'a Claimable) -> impl Iterator<Item = &'a Want> {
        let all = self.gateways.get(claimed).iter().filter_map(|gateway| self.by_gateway.get(gateway));
        all.flat_map(move |wants| on(wants, claimed))
    }
}

fn on<'a>(wants: &'a [Want], claimed: &Claimable) -> &'a [Want] {
    &wants[wants.partition_point(|it| it.claimed < *claimed)
        ..wants.partition_point(|it| it.claimed <= *claimed)]
}

/// What to do next about one name.
#[derive(Debug)]
pub(crate) enum ClaimStep {
    Write(ClaimWrite),
    /// Its quarantine ends then.
    Wait(Timestamp),
}

#[derive(Debug)]
pub(crate) struct ClaimWrite {
    pub target: ObjectRef,
    pub action: ClaimAction,
}

#[derive(Debug)]
pub(crate) enum ClaimAction {
    /// With the namespace that it adds to the claims of, unless it is a copy.
    Create(Value, Option<Arc<str>>),
    /// A merge patch.
    Patch(Value),
    /// If it still has this version.
    Delete(Box<str>),
}

impl Translator {
    /// Until this is called, whatever is free counts as claimed.
    pub(crate) fn set_claiming(&mut self, claiming: Claiming) -> Effects {
        let mut effects = Effects::default();
        if let Some(lookup) = self.index.set_claiming(claiming) {
            let cause = ObjectRef::new(Kind::HostnameClaim, ObjectKey::default());
            for dependent in self.dependents.of(&lookup).cloned().collect::<Vec<_>>() {
                self.invalidate(dependent, &cause, &mut effects);
            }
            self.unresolved.extend(effects.gateways.iter().cloned());
        }
        effects
    }

    /// All that a new leader should check.
    pub(crate) fn claim_targets(&self) -> BTreeSet<Claimable> {
        self.index.claims().claimed().chain(self.wants.gateways.keys()).cloned().collect()
    }

    pub(crate) fn gateways_wanting(&self, claimed: &Claimable) -> &[ObjectKey] {
        self.wants.gateways.get(claimed)
    }

    /// The want that comes first.
    pub(crate) fn first_want<'a>(&'a self, claimed: &'a Claimable) -> Option<&'a Want> {
        self.wants.on(claimed).min()
    }

    /// `unseen` are the claims that have been written and that the index lacks yet, each with its namespace.
    pub(crate) fn claim_step<'a>(
        &self,
        claimed: &Claimable,
        now: Timestamp,
        unseen: impl Iterator<Item = (&'a Claimable, &'a Arc<str>)> + Clone,
    ) -> Option<ClaimStep> {
        let claims = self.index.claims();
        if claims.claiming != Claiming::Awaited {
            return None;
        }
        let holder = claims.holder(claimed).map(|it| &*it.ownership).filter(|it| it.claimed == *claimed);
        let objects = claims.at(claimed).iter().filter_map(|Claim { name, .. }| {
            self.index.get::<HostnameClaim>(&ObjectKey::cluster_scoped(name.clone()))
        });
        // Another installation knows its own scopes' users, which this one does not.
        let is_wanted = !self.gateways_wanting(claimed).is_empty();
        let is_ours = |it: &View<HostnameClaim>| {
            is_wanted || it.controller.as_deref().is_none_or(|name| *name == *self.settings.controller_name)
        };
        let (held, void): (Vec<_>, Vec<_>) =
            objects.filter(is_ours).partition(|it| holder == Some(&*it.ownership));
        if let Some(void) = void.iter().find(|it| it.ownership.is_automatic()) {
            return Some(write(void, ClaimAction::Delete(void.meta.resource_version.clone())));
        }
        let Some(holder) = holder else { return self.first_claim(claimed, now, unseen) };
        let refused = self.wants.on(claimed).filter(|it| it.stance == Stance::IsRefused);
        let refused: BTreeSet<_> = refused.map(|it| &it.object).collect();
        let refused: Vec<_> = refused.iter().take(LISTED).map(ToString::to_string).collect();
        let steps = held.iter().filter_map(|claim| self.upkeep(*claim, &refused, now));
        let (writes, waits): (Vec<_>, Vec<_>) = steps.partition(|it| matches!(it, ClaimStep::Write(_)));
        let is_contested = !refused.is_empty()
            || claims
                .holder_above(claimed)
                .is_some_and(|above| above.ownership.namespace != holder.namespace);
        let copy = || self.copy(&held).filter(|_| is_contested && holder.is_automatic());
        writes.into_iter().next().or_else(copy).or(waits.into_iter().next())
    }

    fn first_claim<'a>(
        &self,
        claimed: &Claimable,
        now: Timestamp,
        unseen: impl Iterator<Item = (&'a Claimable, &'a Arc<str>)> + Clone,
    ) -> Option<ClaimStep> {
        let claims = self.index.claims();
        let above = claims.holder_above(claimed).map(|it| &*it.ownership);
        let others = unseen.filter(|(other, _)| *other != claimed);
        let is_due = |want: &&Want| match want.stance {
            Stance::Holds | Stance::IsRefused => false,
            Stance::Keeps => true,
            Stance::Asks(_) => above.is_none_or(|it| it.is_for(&want.namespace)),
        };
        let has_room = |want: &&Want, unseen: usize| {
            let (all, ports) = claims.counts(&claimed.scope, &want.namespace);
            all + unseen < want.limits.0 && (!claimed.is_port() || ports + unseen < want.limits.1)
        };
        let want = self.wants.on(claimed).filter(is_due).filter(|it| has_room(it, 0)).min()?;
        // Their order decides the owner, or whether this one fits, so they must be seen first.
        let overlaps = |other: &Claimable| other.covers(claimed) || claimed.covers(other);
        if others.clone().any(|(other, namespace)| *namespace != want.namespace && overlaps(other))
            || !has_room(&want, others.filter(|(_, namespace)| **namespace == want.namespace).count())
        {
            return Some(ClaimStep::Wait(now));
        }
        let is_granted = above.is_some_and(|it| it.origin != Origin::FirstUse && it.is_for(&want.namespace));
        let ownership = Ownership {
            claimed: claimed.clone(),
            namespace: Some(want.namespace.clone()),
            protocol: want.protocol,
            is_shared: want.is_shared,
            origin: if is_granted { Origin::Wildcard } else { Origin::FirstUse },
            since: Some(if want.stance == Stance::Keeps {
                Timestamp::UNIX_EPOCH
            } else {
                self.next_time(now)
            }),
        };
        Some(self.create(claimed.object_name(), &ownership, Some(want.namespace.clone())))
    }

    /// Later than every claim that has been seen, whatever the clock of the leader that made it said.
    fn next_time(&self, now: Timestamp) -> Timestamp {
        let latest = self.index.claims().latest();
        latest
            .and_then(|it| it.checked_add(SignedDuration::from_micros(1)).ok())
            .map_or(now, |it| it.max(now))
    }

    /// If a restore brings a claim's users first, the leader makes a claim of the same name, and the restore skips the saved
    /// one. So a contested claim has a copy that is named from its time too, which no later claim's can be.
    fn copy(&self, held: &[View<HostnameClaim>]) -> Option<ClaimStep> {
        let [only] = held else { return None };
        let name = only.ownership.claimed.object_name();
        let since = only.ownership.since.filter(|_| *only.meta.key.name == name)?;
        Some(self.create(format!("{name}.{:x}", since.as_microsecond()), &only.ownership, None))
    }

    fn create(&self, name: String, ownership: &Ownership, counted: Option<Arc<str>>) -> ClaimStep {
        let Ownership { claimed, namespace, protocol, is_shared, origin, since } = ownership;
        let spec = HostnameClaimSpec {
            scope: Some(claimed.scope.to_string()),
            hostname: (!claimed.is_port()).then(|| claimed.name.to_string()),
            port: claimed.is_port().then(|| claimed.name.to_string()),
            protocol: *protocol,
            shared: is_shared.then_some(true),
            namespace: namespace.as_deref().map(str::to_owned),
            origin: Some(*origin),
            since: since.map(|it| it.to_string()),
            quarantined_until: None,
        };
        let object = json!({
            "apiVersion": Kind::HostnameClaim.api_version(),
            "kind": Kind::HostnameClaim.name(),
            "metadata": {"name": name, "annotations": {names::CONTROLLER_ANNOTATION: self.settings.controller_name}},
            "spec": spec,
        });
        let target = ObjectRef::new(Kind::HostnameClaim, ObjectKey::cluster_scoped(name));
        ClaimStep::Write(ClaimWrite { target, action: ClaimAction::Create(object, counted) })
    }

    /// For a claim that holds.
    fn upkeep(&self, claim: View<HostnameClaim>, refused: &[String], now: Timestamp) -> Option<ClaimStep> {
        let ownership = &*claim.ownership;
        let patch = |mut patch: Value| {
            patch["metadata"]["resourceVersion"] = json!(claim.meta.resource_version);
            Some(write(&claim, ClaimAction::Patch(patch)))
        };
        if claim.refused != refused {
            return patch(json!({"status": {"refused": Some(refused).filter(|it| !it.is_empty())}}));
        }
        if !ownership.is_automatic() {
            // Only a wildcard's age matters: it takes no name that was claimed before it.
            let lacks_time = ownership.since.is_none() && ownership.claimed.ending().is_some();
            return lacks_time.then(|| patch(json!({"spec": {"since": self.next_time(now).to_string()}})))?;
        }
        // One that asks has yet to be resolved with the claim.
        let uses = |it: &&Want| {
            it.stance == Stance::Holds || it.stance != Stance::IsRefused && ownership.is_for(&it.namespace)
        };
        match (self.wants.on(&ownership.claimed).filter(uses).min(), claim.quarantined_until) {
            (Some(_), Some(_)) => patch(json!({"spec": {"quarantinedUntil": null}})),
            (Some(want), None) if want.stance != Stance::Holds => None,
            (Some(want), None) if want.protocol != ownership.protocol => patch(json!({
                "spec": {"protocol": want.protocol, "namespace": want.namespace, "shared": want.is_shared.then_some(true)},
            })),
            (Some(want), None) => {
                (want.is_shared && !ownership.is_shared).then(|| patch(json!({"spec": {"shared": true}})))?
            }
            (None, None) => {
                let end =
                    now.checked_add(self.quarantine(&ownership.claimed.scope)).unwrap_or(Timestamp::MAX);
                patch(json!({"spec": {"quarantinedUntil": format!("{end:.0}")}}))
            }
            (None, Some(end)) if now < end => Some(ClaimStep::Wait(end)),
            (None, Some(_)) => Some(write(&claim, ClaimAction::Delete(claim.meta.resource_version.clone()))),
        }
    }

    /// That of the scope's class, or the default if that is gone.
    fn quarantine(&self, scope: &ObjectKey) -> Duration {
        let class = self.index.get::<Gateway>(scope).map_or_else(|| scope.clone(), |gateway| gateway.class());
        let class = self.index.get::<GatewayClass>(&class);
        let of_class =
            |class| parameters::of_class(&self.index.reader(), &self.settings.namespace, class).in_force;
        class.and_then(of_class).unwrap_or_default().claim_rules().quarantine
    }

    /// `None` unless it is a HostnameClaim.
    pub(super) fn ownership_of(&self, subject: &ObjectRef) -> Option<Arc<Ownership>> {
        Some(self.index.object(subject.kind, &subject.key)?.view::<HostnameClaim>()?.ownership.clone())
    }

    /// Adds the names whose claims may need a write after a HostnameClaim has changed.
    pub(super) fn review_claims(&self, versions: [Option<Arc<Ownership>>; 2], effects: &mut Effects) {
        for Ownership { claimed, .. } in versions.iter().flatten().map(Arc::as_ref) {
            effects.claims.push(claimed.clone());
            if versions[0] != versions[1] && claimed.ending().is_some() {
                effects.claims.extend(self.index.claims().beneath(claimed).cloned());
            }
        }
    }
}

fn write(claim: &View<HostnameClaim>, action: ClaimAction) -> ClaimStep {
    ClaimStep::Write(ClaimWrite {
        target: ObjectRef::new(Kind::HostnameClaim, claim.meta.key.clone()),
        action,
    })
}
