//! What is known of a Gateway's ports, address and Envoys in; its `Programmed` condition out.

use serde_json::Value;

use crate::{
    api::{
        Kind, Object,
        condition::{self, Condition},
    },
    k8s::write::Warning,
    replica::report::AckSummary,
    xds::report::Rejection,
};

pub(crate) const PROGRAMMED: &str = "Programmed";
const REJECTED: &str = "Rejected";
/// More than a message has room for, and more than an owner can act on at once.
const REJECTIONS_SHOWN: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Verdict {
    Programmed,
    Refused(&'static str, String),
    /// Also what Envoys look like for a moment when they reconnect or take a change. So it replaces what
    /// they said before only once it has lasted.
    Waiting(&'static str, String),
    /// Missing reports change no status.
    Unknown,
}

impl Verdict {
    pub(super) fn condition(&self) -> Option<Condition> {
        match self {
            Self::Programmed => {
                Some(Condition::new(PROGRAMMED, true, PROGRAMMED, "Envoy has accepted the configuration"))
            }
            Self::Refused(reason, message) | Self::Waiting(reason, message) => {
                Some(Condition::new(PROGRAMMED, false, reason, message))
            }
            Self::Unknown => None,
        }
    }
}

/// Whether a `Programmed` condition, as it is stored, is something that Envoys said.
pub(super) fn is_from_envoys(condition: &Value) -> bool {
    condition["status"] == "True" || condition["reason"] == REJECTED
}

pub(crate) fn describe(rejections: &[Rejection]) -> String {
    let describe =
        |Rejection { kind, name, cause }: &Rejection| format!("Envoy rejected {kind:?} {name}: {cause}");
    rejections.iter().take(REJECTIONS_SHOWN).map(describe).collect::<Vec<_>>().join("; ")
}

/// Why a Gateway's Service could not be written.
pub(super) struct ServiceFault {
    pub cause: String,
    /// Otherwise it may pass by itself.
    pub is_refusal: bool,
}

/// The facts about a Gateway that holds ports.
pub(super) struct Facts<'a> {
    pub fleet: &'a crate::base::fleet::FleetId,
    /// Why the fleet's pods could not be created.
    pub fleet_problem: Option<&'a str>,
    /// `None` until the fleet's pods are known.
    pub acks: Option<&'a AckSummary>,
    pub service_fault: Option<&'a ServiceFault>,
    /// The reason and message, if it lacks an address or one that it asked for.
    pub no_address: Option<(&'static str, String)>,
    /// Its address is that of the nodes, so it has none for as long as no Envoy is Ready.
    pub address_needs_envoy: bool,
    /// Every port that is served is reachable through the address.
    pub pointed: bool,
}

pub(crate) fn judge(facts: Facts<'_>) -> Verdict {
    let fleet = facts.fleet;
    if let Some(acks) = facts.acks.filter(|acks| !acks.rejections.is_empty()) {
        return Verdict::Refused(REJECTED, describe(&acks.rejections));
    }
    if let Some(ServiceFault { cause, is_refusal }) = facts.service_fault {
        let message = format!("its Service could not be written: {cause}");
        return if *is_refusal {
            Verdict::Refused("NoResources", message)
        } else {
            Verdict::Waiting("Pending", message)
        };
    }
    if let Some((reason, message)) = facts.no_address.clone().filter(|_| !facts.address_needs_envoy) {
        return Verdict::Refused(reason, message);
    }
    let Some(acks) = facts.acks else { return Verdict::Unknown };
    match (facts.fleet_problem, facts.no_address) {
        (_, None) if acks.confirmed && facts.pointed && !acks.partial => Verdict::Programmed,
        _ if acks.partial => Verdict::Unknown,
        (Some(problem), _) if !acks.any_ready => {
            Verdict::Waiting("NoResources", format!("fleet {fleet}: {problem}"))
        }
        _ if !acks.any_ready => {
            Verdict::Waiting("Pending", format!("waiting for a Ready Envoy in fleet {fleet}"))
        }
        (_, Some((reason, message))) => Verdict::Waiting(reason, message),
        _ => Verdict::Waiting(
            "Pending",
            format!("waiting for the Envoys of fleet {fleet} to accept the configuration"),
        ),
    }
}

/// The Event to go with a status patch that tells of a new rejection.
pub(super) fn rejection_event(object: &Object, patch: &Value) -> Option<Warning> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::envoy::ResourceKind;

    fn reason(edit: impl FnOnce(&mut Facts<'_>, &mut AckSummary)) -> Option<&'static str> {
        let fleet = "berth:0".parse().unwrap();
        let mut acks = AckSummary { any_ready: true, confirmed: true, ..AckSummary::default() };
        let mut facts = Facts {
            fleet: &fleet,
            fleet_problem: None,
            acks: None,
            service_fault: None,
            no_address: None,
            address_needs_envoy: false,
            pointed: true,
        };
        edit(&mut facts, &mut acks);
        judge(Facts { acks: Some(&acks), ..facts }).condition().map(|condition| condition.reason)
    }

    #[test]
    fn programmed_needs_an_address_a_pointed_service_and_an_envoy_with_none_rejecting() {
        assert_eq!(reason(|_, _| ()), Some("Programmed"));
        let no_address = Some(("AddressNotAssigned", String::new()));
        assert_eq!(reason(|facts, _| facts.no_address = no_address), Some("AddressNotAssigned"));
        assert_eq!(reason(|facts, _| facts.pointed = false), Some("Pending"));
        assert_eq!(reason(|_, acks| acks.confirmed = false), Some("Pending"));
        let rejection =
            Rejection { kind: ResourceKind::Listener, name: "a/b/c".into(), cause: String::new() };
        assert_eq!(reason(|_, acks| acks.rejections.push(rejection)), Some("Rejected"));
    }

    #[test]
    fn missing_reports_change_nothing() {
        assert_eq!(reason(|_, acks| *acks = AckSummary { partial: true, ..AckSummary::default() }), None);
    }
}
