//! Combines the SecurityPolicies on one target, to find which fields each contributes and where they
//! disagree.
//!
//! Each top-level field comes whole from the oldest policy that sets it. Two guards of one type that differ cannot
//! both be applied, and neither may be dropped, so they close the target.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::claims::Claim;
use crate::{
    api::ObjectRef,
    translate::resolve::fault::{Fault, Reason},
};

/// Whether a top-level field of a SecurityPolicy may refuse a request. One that Berth lacks may.
pub(super) fn is_guard(field: &str) -> bool {
    field != "cors"
}

pub(super) struct Combined<'a> {
    /// Of each policy, in order. No two have a field in common.
    pub settings: Vec<Cow<'a, Value>>,
    /// The policies that go without a field that is no guard.
    pub outvoted: Vec<(ObjectRef, Fault)>,
    pub conflict: Option<Fault>,
}

/// `peers` are oldest first.
pub(super) fn combine<'a>(peers: &[Claim<'a>]) -> Combined<'a> {
    let mut combined = Combined {
        settings: vec![Cow::Borrowed(&peers[0].policy.settings)],
        outvoted: Vec::new(),
        conflict: None,
    };
    for (position, claim) in peers.iter().enumerate().skip(1) {
        let mut own = Map::new();
        for (name, value) in claim.fields() {
            let Some(older) = peers[..position].iter().find(|older| !older.policy.settings[name].is_null())
            else {
                own.insert(name.clone(), value.clone());
                continue;
            };
            // The same text means something else when it is merged over what is inherited.
            if older.policy.settings[name] == *value && older.policy.merge == claim.policy.merge {
                continue;
            }
            let field = format!("spec.{}", name[..name.floor_char_boundary(64)].escape_debug());
            let fault = |cause| Fault::new(Reason::Conflicted, cause).at(&field);
            if is_guard(name) {
                let (older, younger) = (&older.reference, &claim.reference);
                let cause =
                    format!("{older} and {younger} set it differently on one target, which is closed");
                combined.conflict.get_or_insert(fault(cause));
            } else {
                let cause = format!("{} is older, and sets it on the same target", older.reference);
                combined.outvoted.push((claim.reference.clone(), fault(cause)));
            }
        }
        combined.settings.push(Cow::Owned(own.into()));
    }
    combined
}

/// The peer whose own text has the fault, if any has.
pub(crate) fn culprit<'c, 'a>(peers: &'c [Claim<'a>], fault: &Fault) -> Option<&'c Claim<'a>> {
    let sets = |claim: &&Claim| claim.fields().any(|(name, _)| fault.is_within(&format!("spec.{name}")));
    peers.iter().find(|claim| claim.policy.flaw.is_some()).or_else(|| peers.iter().find(sets))
}
