//! What a status says that a route or a listener was granted, and the precedence that follows from that.
//!
//! Age cannot tell what is being served from an edit, since an old object can be edited. Nor can a generation, since a
//! route also grows through its policies, its Secrets and its endpoints. So the message of `Accepted` ends with a
//! digest of the costs, which every replica reads alike, also after a restart.

use serde_json::Value;

use super::claim::Claimant;
use crate::{
    api::{Kind, Object, condition::find, listener_set::ListenerSet, reference::ParentRef},
    base::key::ObjectKey,
    translate::{index::Index, resolve::reservation::Reservation},
};

/// What an object's status says of one claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Recorded {
    Reserved(Reservation),
    /// Before its Gateway had a fleet, or by a release that kept no budget.
    Accepted {
        at_this_generation: bool,
    },
    NotAccepted,
}

/// Who gets room first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    /// It is served, at these very costs.
    Unchanged,
    /// It is served, and has grown by this many KiB.
    Changed(i64),
    Newcomer,
}

impl Recorded {
    /// `status` is that of the claimant's `object`.
    pub(super) fn read(
        (object, status): (&Object, &Value),
        claimant: &Claimant,
        gateway: &ObjectKey,
        index: &Index,
        controller: &str,
    ) -> Self {
        let leads_here = |entry: &Value| {
            let parent = serde_json::from_value::<ParentRef>(entry["parentRef"].clone()).ok()?;
            let target = parent.target(&object.meta.key.namespace)?;
            Some(match target.kind {
                Kind::Gateway => target.key == *gateway,
                _ => index.get::<ListenerSet>(&target.key).and_then(|set| set.gateway(set.meta))? == *gateway,
            })
        };
        let entries = &status[if claimant.listener.is_some() { "listeners" } else { "parents" }];
        let own = entries.as_array().into_iter().flatten().filter(|entry| match &claimant.listener {
            Some(name) => entry["name"] == **name,
            None => entry["controllerName"] == controller && leads_here(entry) == Some(true),
        });
        let mut conditions = own.filter_map(|entry| find(&entry["conditions"], "Accepted"));
        let Some(accepted) = conditions.find(|it| it["status"] == "True") else { return Self::NotAccepted };
        match accepted["message"].as_str().and_then(Reservation::parse) {
            Some(reservation) => Self::Reserved(reservation),
            None => Self::Accepted {
                at_this_generation: accepted["observedGeneration"] == object.meta.generation,
            },
        }
    }

    pub(crate) fn precedence(self, wanted: Reservation) -> Precedence {
        match self {
            Self::Reserved(held) if held == wanted => Precedence::Unchanged,
            Self::Reserved(held) => Precedence::Changed(wanted.kib - held.kib),
            Self::Accepted { at_this_generation: true } => Precedence::Changed(wanted.kib),
            Self::Accepted { at_this_generation: false } => Precedence::Changed(i64::MAX),
            Self::NotAccepted => Precedence::Newcomer,
        }
    }
}
