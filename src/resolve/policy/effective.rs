//! A policy, and those that it is merged over, in; their model, or why there is none, out.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    Context, Policy,
    claims::Claim,
    merge::{Rules, merge},
};
use crate::{
    api::{
        ObjectRef,
        policy::{MergeType, strictly},
    },
    index::{Lookup, Reader},
    model::policy::Applied,
    resolve::{Fault, PolicyVerdict, Reason, Settings, fault::At},
};

pub struct Effective<T> {
    pub applied: Result<Arc<Applied<T>>, Fault>,
    /// The most specific policy changes some value that it inherits.
    pub alters: bool,
    pub unresolved: Vec<Fault>,
    /// Of the BackendTLSPolicies that its backends met.
    pub verdicts: BTreeMap<ObjectRef, PolicyVerdict>,
    pub waiting: bool,
}

/// `chain` has the most specific policy first.
pub fn resolve<T: Policy>(reader: &Reader, settings: &Settings, chain: &[Claim]) -> Effective<T> {
    let (base, over) = chain.split_last().expect("a chain starts with the policy that holds the target");
    let (mut merged, mut alters) = (base.policy.settings.clone(), false);
    for claim in over.iter().rev() {
        let joined = if claim.policy.merge == Some(MergeType::StrategicMerge) { T::JOINED } else { &[] };
        alters = merge(&mut merged, &claim.policy.settings, &Rules { whole: T::WHOLE, joined });
    }
    let mut context = Context { reader, settings, unresolved: Vec::new(), chain, verdicts: BTreeMap::new() };
    let flaw = chain.iter().find_map(|claim| claim.policy.flaw.clone());
    let spec =
        flaw.map_or_else(|| strictly::<T::Spec>(&merged), Err).map_err(|error| Fault::undecodable(&error));
    let applied = match spec.and_then(|spec| T::resolve(&spec, &mut context).at("spec")) {
        Ok(value) => {
            let names: Vec<_> = chain.iter().map(|claim| claim.meta.key.to_string()).collect();
            Ok(Arc::new(Applied { name: names.join("+").into(), enforced: chain[0].policy.enforced, value }))
        }
        Err(fault) => Err(match chain.get(1) {
            Some(parent) => Fault::new(Reason::Invalid, format!("merged over {}, {fault}", parent.reference)),
            None => fault.because(Reason::Invalid),
        }),
    };
    Effective {
        applied,
        alters,
        unresolved: context.unresolved,
        verdicts: context.verdicts,
        waiting: reader.is_waiting(),
    }
}

pub type Shared = Arc<dyn Any + Send + Sync>;

pub fn downcast<T: Policy>(held: &Shared) -> Arc<Effective<T>> {
    held.clone().downcast().unwrap_or_else(|_| unreachable!("a kind of policy has one model"))
}

/// The policies that have been resolved on their own, which mean the same under every Gateway.
#[derive(Debug, Default)]
pub struct Memo {
    held: HashMap<ObjectRef, Shared>,
    pub fresh: Vec<(ObjectRef, Vec<Lookup>)>,
}

impl Memo {
    pub fn forget(&mut self, policy: &ObjectRef) {
        self.held.remove(policy);
    }

    pub(super) fn get<T: Policy>(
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
        let effective = Arc::new(resolve::<T>(&own, settings, std::slice::from_ref(claim)));
        self.fresh.push((claim.reference.clone(), own.into_lookups()));
        self.held.insert(claim.reference.clone(), effective.clone());
        effective
    }
}
