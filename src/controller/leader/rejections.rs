//! Words what Envoy has rejected for the Gateway's owner, in a condition's message and in an Event.

use serde_json::Value;

use crate::{
    api::{Kind, Object, condition},
    k8s::write::Warning,
    translate::status::programmed::{PROGRAMMED, REJECTED},
    xds::report::Rejection,
};

/// More than a message has room for, and more than an owner can act on at once.
const REJECTIONS_SHOWN: usize = 8;

pub(super) fn describe(rejections: &[Rejection]) -> String {
    let describe =
        |Rejection { kind, name, cause }: &Rejection| format!("Envoy rejected {kind:?} {name}: {cause}");
    rejections.iter().take(REJECTIONS_SHOWN).map(describe).collect::<Vec<_>>().join("; ")
}

/// The Event to go with a status patch that tells of a new rejection.
pub(super) fn event(object: &Object, patch: &Value) -> Option<Warning> {
    let next = condition::find(&patch["status"]["conditions"], PROGRAMMED)?;
    let is_new = || {
        condition::find(&object.status()["conditions"], PROGRAMMED)
            .is_none_or(|last| last["message"] != next["message"])
    };
    let note = next["message"].as_str()?.to_owned();
    (object.kind == Kind::Gateway && next["reason"] == REJECTED && is_new()).then(|| Warning {
        object: object.reference(),
        action: "Program",
        uid: object.meta.uid.clone(),
        reason: REJECTED,
        note,
    })
}
