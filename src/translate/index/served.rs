//! Reads from a ListenerSet's status which of its listeners are being served, so that they stay so until they have claims.

use serde::Deserialize;

use crate::{
    api::{Object, condition::StoredConditions},
    base::names::OWNED_CONDITION,
};

/// From the strongest case for a name to the weakest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Served {
    /// It was accepted while it needed no claim.
    WithoutClaim,
    WithClaim,
    /// It is new, refused, or has been edited since its status was written.
    No,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    listeners: Vec<ListenerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListenerStatus {
    name: String,
    conditions: StoredConditions,
}

/// By name, the listeners that are served.
pub(super) fn listeners(set: &Object) -> Vec<(String, Served)> {
    let status: Status = serde_json::from_value(set.status()).unwrap_or_default();
    let served = |ListenerStatus { name, conditions }| {
        let is_now = |r#type| {
            conditions.get_true(r#type).is_some_and(|it| it.observed_generation == Some(set.meta.generation))
        };
        let how = if is_now(OWNED_CONDITION) { Served::WithClaim } else { Served::WithoutClaim };
        is_now("Accepted").then_some((name, how))
    };
    status.listeners.into_iter().filter_map(served).collect()
}
