//! Builds the model of a policy merged over those that it inherits, or says why there is none.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    Context, Policy,
    claims::Claim,
    layers::{enforce, give_way, lay_over},
    merge::{Rules, merge, replace},
    origins::origins,
    peers,
};
use crate::{
    api::{
        ObjectRef,
        policy::{MergeType, strictly},
    },
    translate::{
        index::{Lookup, Reader},
        model::policy::{Applied, OF_CLASS, Outranks},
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
    /// The enforced policies that change a value of those beneath them.
    pub enforcers: Vec<ObjectRef>,
    pub unresolved: Vec<Fault>,
    /// Of the BackendTLSPolicies that its backends met.
    pub verdicts: BTreeMap<ObjectRef, PolicyVerdict>,
    pub waiting: bool,
}

pub(crate) type ChainKey = Vec<Vec<ObjectRef>>;

pub(crate) fn key(chain: &[Level]) -> ChainKey {
    chain.iter().map(|level| level.iter().map(|claim| claim.reference.clone()).collect()).collect()
}

/// The levels of a chain that are no layers.
pub(crate) fn own<'c, 'a>(chain: &'c [Level<'a>]) -> &'c [Level<'a>] {
    &chain[..chain.iter().take_while(|level| !level[0].is_layer()).count()]
}

/// The enforced layers from the outermost, then the policies from the most specific, and the defaults last.
pub(crate) fn by_precedence<'a>(chain: &[Level<'a>]) -> Vec<Claim<'a>> {
    let is_over = |claim: &&Claim| claim.is_layer() && claim.policy.enforced;
    let all = || chain.iter().flatten();
    all().rev().filter(is_over).chain(all().filter(|claim| !is_over(claim))).cloned().collect()
}

#[derive(Default)]
struct Merged {
    settings: Value,
    alters: bool,
    enforcers: Vec<ObjectRef>,
    outvoted: Vec<(ObjectRef, Fault)>,
    conflict: Option<Fault>,
}

/// Merges levels as they ask, from the last to the first, over some settings.
fn fold<T: Policy>(settings: Value, levels: &[Level]) -> Merged {
    let mut merged = Merged { settings, ..Merged::default() };
    for level in levels.iter().rev() {
        let combined = peers::combine(level);
        (merged.alters, merged.outvoted) = (false, combined.outvoted);
        merged.conflict = combined.conflict.or(merged.conflict);
        for (claim, own) in level.iter().zip(&combined.settings) {
            merged.alters |= match claim.policy.merge {
                Some(_) => merge(&mut merged.settings, own, &rules::<T>(claim)),
                // That a peer merges must not let an inherited default loosen this one's guard.
                None => replace(&mut merged.settings, own),
            };
        }
    }
    merged
}

fn rules<T: Policy>(upper: &Claim) -> Rules {
    // An enforced list would not hold if it had another's items too.
    let joins = upper.policy.merge == Some(MergeType::StrategicMerge) && !upper.is_layer();
    Rules { whole: T::WHOLE, joined: if joins { T::JOINED } else { &[] } }
}

/// The top-level fields that are left out, because they make no sense beside those of a higher layer.
#[derive(Default)]
struct GivenWay {
    by_defaults: Vec<String>,
    /// With the enforced policy to which it gives way.
    by_own: Vec<(String, ObjectRef)>,
}

impl GivenWay {
    /// Returns whether there is anything more to leave out for the fault.
    fn extend(&mut self, layers: &[Level], fault: &Fault) -> bool {
        let setters = || layers.iter().flatten().filter_map(|claim| Some((claim, claim.field_of(fault)?)));
        let is_new = |field: &String| self.by_own.iter().all(|(own, _)| own != field);
        if let Some((_, field)) = setters().find(|(_, field)| !self.by_defaults.contains(field)) {
            self.by_defaults.push(field.clone());
        } else if let Some((claim, field)) = setters().find(|(it, field)| it.policy.enforced && is_new(field))
        {
            self.by_own.push((field.clone(), claim.reference.clone()));
        } else {
            return false;
        }
        true
    }
}

fn merged<T: Policy>(chain: &[Level], given_way: &GivenWay) -> Merged {
    let (own, layers) = chain.split_at(own(chain).len());
    let mut merged = fold::<T>(json!({}), own);
    if layers.is_empty() {
        return merged;
    }
    if !chain[0][0].is_traffic() {
        // A guard's fields come whole from one policy unless it asks to be merged, so no default loosens it.
        return Merged { alters: merged.alters, ..fold::<T>(json!({}), chain) };
    }
    let mut settings = json!({});
    for claim in layers.iter().rev().flatten().filter(|claim| claim.policy.defaults) {
        lay_over(&mut settings, &claim.policy.settings, &rules::<T>(claim));
    }
    given_way.by_defaults.iter().for_each(|field| give_way(&mut settings, field));
    for (field, enforcer) in &given_way.by_own {
        give_way(&mut merged.settings, field);
        merged.enforcers.push(enforcer.clone());
    }
    if let Some(outermost) = own.last() {
        lay_over(&mut settings, &merged.settings, &rules::<T>(&outermost[0]));
    }
    for claim in layers.iter().flatten().filter(|claim| claim.policy.enforced) {
        let (enforced, rules) = (&claim.policy.settings, rules::<T>(claim));
        enforce(&mut settings, enforced, &rules);
        if enforce(&mut merged.settings, enforced, &rules) {
            merged.enforcers.push(claim.reference.clone());
        }
    }
    Merged { settings, ..merged }
}

/// `chain` has the most specific level first, and then its layers, the innermost first.
pub(crate) fn resolve<T: Policy>(reader: &Reader, settings: &Settings, chain: &[Level]) -> Effective<T> {
    let (own, layers) = chain.split_at(own(chain).len());
    let mut given_way = GivenWay::default();
    let mut effective = attempt(reader, settings, chain, &given_way);
    if effective.applied.is_ok() || chain.len() == 1 || layers.is_empty() || !chain[0][0].is_traffic() {
        return effective;
    }
    // A policy that is valid by itself must not be closed by an edit of somebody else's layer.
    let alone = (!own.is_empty()).then(|| attempt(reader, settings, own, &given_way));
    if let Some(alone) = alone.filter(|alone| alone.applied.is_err()) {
        return alone;
    }
    while effective.applied.as_ref().is_err_and(|fault| given_way.extend(layers, fault)) {
        effective = attempt(reader, settings, chain, &given_way);
    }
    effective
}

fn attempt<T: Policy>(
    reader: &Reader,
    settings: &Settings,
    chain: &[Level],
    given_way: &GivenWay,
) -> Effective<T> {
    let Merged { settings: merged, alters, enforcers, outvoted, conflict } = merged::<T>(chain, given_way);
    let claims = by_precedence(chain);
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
    let is_enforced = |pointer| claims.iter().any(|claim| claim.policy.enforced && claim.sets(pointer));
    let applied = match (value, chain.get(1)) {
        (Ok(value), _) => Ok(Arc::new(Applied {
            name: name(chain),
            enforced: chain[0][0].policy.enforced,
            outranks: Outranks {
                request_timeout: is_enforced("/timeout/http/requestTimeout"),
                retry: is_enforced("/retry"),
            },
            policies: claims.iter().map(|claim| claim.meta.key.clone()).collect(),
            origins: origins(&merged, &claims),
            value,
        })),
        (Err(fault), Some(parent)) if !(parent[0].is_layer() && parent[0].is_traffic()) => {
            Err(Fault::new(fault.reason, format!("merged over {}, {fault}", parent[0].reference)))
        }
        (Err(fault), _) => Err(fault),
    };
    let refusals = applied.as_ref().err().map_or(outvoted, |fault| blame(&chain[0], fault));
    Effective {
        applied,
        refusals,
        alters,
        enforcers,
        unresolved: context.unresolved,
        verdicts: context.verdicts,
        waiting: reader.is_waiting(),
    }
}

/// See [`Applied::name`].
fn name(chain: &[Level]) -> Arc<str> {
    let of_level =
        |level: &Level| level.iter().map(|claim| claim.meta.key.to_string()).collect::<Vec<_>>().join(",");
    let is_classes = chain[0][0].policy.is_on_class();
    let named = chain.iter().filter(|level| level[0].policy.is_on_class() == is_classes);
    let prefix = if is_classes { OF_CLASS } else { "" };
    format!("{prefix}{}", named.map(of_level).collect::<Vec<_>>().join("+")).into()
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
