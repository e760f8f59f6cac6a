//! Builds the model of a policy merged over those that it inherits, or says why there is none.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::json;

use super::{
    Context, Policy,
    claims::Claim,
    merge::{Rules, merge, replace},
    peers,
};
use crate::{
    api::{
        ObjectRef,
        policy::{MergeType, strictly},
    },
    translate::{
        index::{Lookup, Reader},
        model::policy::Applied,
        resolve::{
            Settings,
            fault::{At, Fault, Reason},
            policy_verdict::PolicyVerdict,
        },
    },
};

/// The policies that hold one target, oldest first.
pub(crate) type Level<'a> = Vec<Claim<'a>>;

pub(crate) struct Effective<T> {
    pub applied: Result<Arc<Applied<T>>, Fault>,
    /// What to tell the policies of the most specific level, the most important first.
    pub refusals: Vec<(ObjectRef, Fault)>,
    /// The most specific policy changes some value that it inherits.
    pub alters: bool,
    pub unresolved: Vec<Fault>,
    /// Of the BackendTLSPolicies that its backends met.
    pub verdicts: BTreeMap<ObjectRef, PolicyVerdict>,
    pub waiting: bool,
}

/// `chain` has the most specific level first.
pub(crate) fn resolve<T: Policy>(reader: &Reader, settings: &Settings, chain: &[Level]) -> Effective<T> {
    let (mut merged, mut alters, mut outvoted, mut conflict) = (json!({}), false, Vec::new(), None);
    for level in chain.iter().rev() {
        let combined = peers::combine(level);
        (alters, outvoted, conflict) = (false, combined.outvoted, combined.conflict.or(conflict));
        for (claim, own) in level.iter().zip(&combined.settings) {
            let rules = |joined| Rules { whole: T::WHOLE, joined };
            alters |= match claim.policy.merge {
                Some(MergeType::StrategicMerge) => merge(&mut merged, own, &rules(T::JOINED)),
                Some(MergeType::JsonMerge) => merge(&mut merged, own, &rules(&[])),
                // That a peer merges must not let an inherited default loosen this one's guard.
                None => replace(&mut merged, own),
            };
        }
    }
    let claims = chain.concat();
    let mut context =
        Context { reader, settings, unresolved: Vec::new(), chain: &claims, verdicts: BTreeMap::new() };
    let flaw = claims.iter().find_map(|claim| claim.policy.flaw.clone());
    let spec =
        flaw.map_or_else(|| strictly::<T::Spec>(&merged), Err).map_err(|error| Fault::undecodable(&error));
    let value = match conflict {
        Some(conflict) => Err(conflict),
        None => spec
            .and_then(|spec| T::resolve(&spec, &mut context).at("spec"))
            .map_err(|fault| fault.because(Reason::Invalid)),
    };
    let applied = match (value, chain.get(1)) {
        (Ok(value), _) => {
            Ok(Arc::new(Applied { name: name(chain), enforced: claims[0].policy.enforced, value }))
        }
        (Err(fault), Some(parent)) => {
            Err(Fault::new(fault.reason, format!("merged over {}, {fault}", parent[0].reference)))
        }
        (Err(fault), None) => Err(fault),
    };
    let refusals = applied.as_ref().err().map_or(outvoted, |fault| blame(&chain[0], fault));
    Effective {
        applied,
        refusals,
        alters,
        unresolved: context.unresolved,
        verdicts: context.verdicts,
        waiting: reader.is_waiting(),
    }
}

/// See [`Applied::name`].
fn name(chain: &[Level]) -> Arc<str> {
    let of_level =
        |level: &Level| level.iter().map(|claim| claim.meta.key.to_string()).collect::<Vec<_>>().join(",");
    chain.iter().map(of_level).collect::<Vec<_>>().join("+").into()
}

/// What each policy of a level that cannot be applied is told.
fn blame(level: &[Claim], fault: &Fault) -> Vec<(ObjectRef, Fault)> {
    let culprit = peers::culprit(level, fault).filter(|_| fault.reason == Reason::Invalid);
    let told = |claim: &Claim| match culprit.filter(|culprit| culprit.reference != claim.reference) {
        Some(culprit) => {
            let cause = format!("{} is not valid, and closes the target that they share", culprit.reference);
            Fault::new(Reason::Invalid, cause)
        }
        None => fault.clone(),
    };
    level.iter().map(|claim| (claim.reference.clone(), told(claim))).collect()
}

pub(crate) type Shared = Arc<dyn Any + Send + Sync>;

pub(crate) fn downcast<T: Policy>(held: &Shared) -> Arc<Effective<T>> {
    held.clone().downcast().unwrap_or_else(|_| unreachable!("a kind of policy has one model"))
}

/// The policies that have been resolved on their own, which mean the same under every Gateway.
#[derive(Debug, Default)]
pub(crate) struct Memo {
    held: HashMap<ObjectRef, Shared>,
    pub fresh: Vec<(ObjectRef, Vec<Lookup>)>,
}

impl Memo {
    pub(crate) fn forget(&mut self, policy: &ObjectRef) {
        self.held.remove(policy);
    }

    pub(crate) fn get<T: Policy>(
        &mut self,
        reader: &Reader,
        settings: &Settings,
        claim: &Claim,
    ) -> Arc<Effective<T>> {
        if let Some(held) = self.held.get(&claim.reference) {
            return downcast(held);
        }
        let own = reader.fork();
        own.object(T::KIND, &claim.meta.key);
        let effective = Arc::new(resolve::<T>(&own, settings, &[vec![claim.clone()]]));
        self.fresh.push((claim.reference.clone(), own.into_lookups()));
        self.held.insert(claim.reference.clone(), effective.clone());
        effective
    }
}
