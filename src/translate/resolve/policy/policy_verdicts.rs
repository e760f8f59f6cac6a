//! Sums up what became of a policy at each of its targets as its one verdict under the Gateway.

use std::collections::BTreeMap;

use super::claims::Claim;
use crate::{
    api::ObjectRef,
    translate::resolve::{fault::Fault, policy_verdict::PolicyVerdict},
};

#[derive(Default)]
pub(crate) struct PolicyVerdicts(pub BTreeMap<ObjectRef, PolicyVerdict>);

impl PolicyVerdicts {
    pub(crate) fn of(&mut self, claim: &Claim) -> &mut PolicyVerdict {
        let verdict = self.0.entry(claim.reference.clone()).or_default();
        verdict.generation = claim.meta.generation;
        verdict
    }

    /// A policy hears the first of its refusals.
    pub(crate) fn refuse(&mut self, claim: &Claim, fault: Fault) {
        self.of(claim).refusal.get_or_insert(fault);
    }
}
