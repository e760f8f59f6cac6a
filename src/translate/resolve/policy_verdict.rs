//! Holds what resolving a Gateway found about one policy, from which `status` writes its conditions.

use std::collections::{BTreeMap, BTreeSet};

use super::fault::Fault;
use crate::{api::ObjectRef, base::key::ObjectKey};

/// What a policy of any kind is told about one Gateway, its ancestor.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PolicyVerdict {
    pub generation: i64,
    /// Why it is not accepted.
    pub refusal: Option<Fault>,
    pub unresolved: Vec<Fault>,
    /// It is in force at some target, whatever was refused at another.
    pub applies: bool,
    /// The more specific policies of its kind that replace it, or change it by a merge.
    pub overridden_by: BTreeSet<ObjectKey>,
    /// The enforced policies of its kind that change one of its values.
    pub outranked_by: BTreeSet<ObjectKey>,
}

impl PolicyVerdict {
    /// A policy with several targets under one Gateway hears the first refusal among them.
    pub(super) fn merge_into(&self, policy: &ObjectRef, verdicts: &mut BTreeMap<ObjectRef, Self>) {
        if verdicts.get(policy).is_none_or(|held| held.refusal.is_none() && self.refusal.is_some()) {
            verdicts.insert(policy.clone(), self.clone());
        }
    }
}
