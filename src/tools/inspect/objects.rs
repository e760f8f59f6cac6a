//! A Kubernetes object in; the little of it that an overview needs out.

use std::{collections::BTreeSet, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::{
    findings::{self, Finding},
    overview::Listener,
};
use crate::{
    api::{Kind, ObjectRef, condition::find, reference::ParentRef},
    base::{fleet::FleetId, key::ObjectKey, names},
    controller::provision::fleets::{Pod, items, text},
    ports::Record,
};

pub(super) enum Item {
    /// With whether it is this controller's.
    Class(bool),
    Gateway(Gateway),
    Dependent(Dependent),
    Pod(FleetId, Pod),
}

pub(super) struct Gateway {
    pub class: Arc<str>,
    /// Of whichever controller wrote it.
    pub record: Option<Record>,
    pub addresses: Vec<String>,
    pub listeners: Vec<Listener>,
    /// `Programmed`, or the reason why it is not.
    pub state: String,
    /// Whether objects of other namespaces may attach to it.
    pub is_open: bool,
    pub findings: Vec<Finding>,
}

/// A ListenerSet, a route or a policy.
pub(super) struct Dependent {
    pub kind: Kind,
    /// What this controller found, under each parent or ancestor.
    pub findings: Vec<(ObjectRef, Finding)>,
    /// The parents for which no controller has an entry. A ListenerSet has no entries.
    pub unanswered: BTreeSet<ObjectRef>,
}

pub(crate) const PROGRAMMED: &str = "Programmed";

impl Item {
    pub(super) fn read(kind: Kind, key: &ObjectKey, object: &Value, controller: &str) -> Self {
        let generation = object["metadata"]["generation"].as_i64().unwrap_or_default();
        match kind {
            Kind::GatewayClass => Self::Class(object["spec"]["controllerName"] == controller),
            Kind::Gateway => Self::Gateway(gateway(object, generation)),
            _ => Self::Dependent(dependent(kind, &key.namespace, object, generation, controller)),
        }
    }
}

fn gateway(object: &Value, generation: i64) -> Gateway {
    let (spec, status) = (&object["spec"], &object["status"]);
    let mut findings = findings::of_listeners_owner(status, generation);
    let record = find(&status["conditions"], names::PORTS_CONDITION).and_then(|condition| {
        let unreadable =
            |error| Finding::new("UnreadableRecord", format!("Its port record cannot be read: {error}"));
        text(&condition["message"]).parse().map_err(|error| findings.push(unreadable(error))).ok()
    });
    let listener = |listener: &Value| {
        let held = items(&status["listeners"]).find(|held| held["name"] == listener["name"]);
        Listener {
            name: text(&listener["name"]).to_owned(),
            protocol: text(&listener["protocol"]).to_owned(),
            port: listener["port"].as_u64().unwrap_or_default(),
            hostname: listener["hostname"].as_str().map(str::to_owned),
            routes: held.and_then(|held| held["attachedRoutes"].as_u64()).unwrap_or_default(),
        }
    };
    let admissions = items(&spec["listeners"]).map(|listener| &listener["allowedRoutes"]);
    let is_open = |allowed: &Value| matches!(text(&allowed["namespaces"]["from"]), "All" | "Selector");
    let state = match find(&status["conditions"], PROGRAMMED) {
        Some(condition) if condition["status"] == "True" => PROGRAMMED,
        Some(condition) => text(&condition["reason"]),
        None => "Pending",
    };
    Gateway {
        class: text(&spec["gatewayClassName"]).into(),
        record,
        addresses: items(&status["addresses"]).map(|address| text(&address["value"]).to_owned()).collect(),
        listeners: items(&spec["listeners"]).map(listener).collect(),
        state: state.to_owned(),
        is_open: admissions.chain([&spec["allowedListeners"]]).any(is_open),
        findings,
    }
}

fn dependent(kind: Kind, namespace: &str, object: &Value, generation: i64, controller: &str) -> Dependent {
    let (spec, status) = (&object["spec"], &object["status"]);
    let target = |reference: &Value| ParentRef::deserialize(reference).ok()?.target(namespace);
    let mut unanswered: BTreeSet<_> =
        items(&spec["parentRefs"]).chain(spec.get("parentRef")).filter_map(target).collect();
    let mut found = Vec::new();
    if let (Kind::ListenerSet, Some(parent)) = (kind, unanswered.first()) {
        let findings = findings::of_listeners_owner(status, generation);
        found.extend(findings.into_iter().map(|finding| (parent.clone(), finding)));
    }
    for entry in items(&status["parents"]).chain(items(&status["ancestors"])) {
        let reference = entry.get("parentRef").unwrap_or(&entry["ancestorRef"]);
        // A policy whose target is missing has that target for its ancestor, of whatever kind.
        let parent = target(reference).unwrap_or_else(|| ObjectRef::new(kind, ObjectKey::default()));
        unanswered.remove(&parent);
        if entry["controllerName"] == controller {
            let findings = findings::of_entry(&entry["conditions"], generation);
            found.extend(findings.into_iter().map(|finding| (parent.clone(), finding)));
        }
    }
    Dependent { kind, findings: found, unanswered }
}
