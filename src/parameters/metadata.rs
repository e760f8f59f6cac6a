//! Labels and annotations that somebody asked for in; those that may go on Berth's objects out.

use std::collections::BTreeMap;

use super::{Fault, Parameters, fault};
use crate::api::gateway::Infrastructure;

type Entries = BTreeMap<String, String>;

/// Selectors and ownership rest on these, so whoever set one could join another fleet.
pub(super) fn is_ours(key: &str) -> bool {
    let domain = key.split_once('/').map(|(domain, _)| domain);
    matches!(domain, Some("berth.dev" | "gateway.networking.k8s.io")) || key == "app.kubernetes.io/managed-by"
}

fn is_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || "-_.".contains(c))
}

fn key_objection(key: &str) -> Option<&'static str> {
    let is_valid = match key.split_once('/') {
        Some((domain, name)) => {
            crate::key::is_object_name(domain) && domain.split('.').all(is_name) && is_name(name)
        }
        None => is_name(key),
    };
    if is_valid { is_ours(key).then_some("is reserved for Berth") } else { Some("is not a valid key") }
}

fn label_objection(key: &str, value: &str) -> Option<&'static str> {
    match (key, value) {
        ("app.kubernetes.io/name", "berth") => {
            Some("would select the object as part of Berth's control plane")
        }
        ("pod-template-hash" | "controller-revision-hash" | "pod-template-generation", _) => {
            Some("is reserved for Kubernetes")
        }
        _ if !value.is_empty() && !is_name(value) => Some("does not have a valid label value"),
        _ => key_objection(key),
    }
}

/// Annotations that stand in for a security context.
pub(super) fn is_security_annotation(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| {
        domain.ends_with(".security.beta.kubernetes.io") || domain.ends_with(".security.alpha.kubernetes.io")
    })
}

fn check(
    field: &str,
    entries: Option<&Entries>,
    objection: impl Fn(&str, &str) -> Option<&'static str>,
) -> Result<(), Fault> {
    let first = entries.into_iter().flatten().find_map(|(key, value)| Some((key, objection(key, value)?)));
    first.map_or(Ok(()), |(key, cause)| fault(format!("{field}[{key}]"), cause))
}

pub(super) fn check_labels(parent: &str, labels: Option<&Entries>) -> Result<(), Fault> {
    check(&format!("{parent}.labels"), labels, label_objection)
}

pub(super) fn check_annotations(parent: &str, annotations: Option<&Entries>) -> Result<(), Fault> {
    check(&format!("{parent}.annotations"), annotations, |key, _| key_objection(key))
}

pub(super) fn check_tenant_annotations(
    class: &Parameters,
    parent: &str,
    annotations: Option<&Entries>,
) -> Result<(), Fault> {
    check(&format!("{parent}.annotations"), annotations, |key, _| class.tenant_annotation_objection(key))
}

pub(super) fn check_infrastructure(class: &Parameters, infrastructure: &Infrastructure) -> Result<(), Fault> {
    check_labels("spec.infrastructure", Some(&infrastructure.labels))?;
    check_tenant_annotations(class, "spec.infrastructure", Some(&infrastructure.annotations))
}

impl Parameters {
    fn tenant_annotation_objection(&self, key: &str) -> Option<&'static str> {
        let matches = |pattern: &String| {
            pattern.strip_suffix('*').map_or(pattern == key, |start| key.starts_with(start))
        };
        let patterns = self.tenants().and_then(|tenants| tenants.service_annotations.as_ref());
        if patterns.is_some_and(|patterns| !patterns.iter().any(matches)) {
            Some("is not among the class's tenants.serviceAnnotations")
        } else if is_security_annotation(key) {
            Some("would set a security context")
        } else {
            key_objection(key)
        }
    }

    /// The part of a Gateway's `infrastructure` that may go on the objects made for it. A Gateway that
    /// asks for more is not accepted, but keeps running.
    pub fn permitted(&self, infrastructure: &Infrastructure) -> Infrastructure {
        let mut permitted = infrastructure.clone();
        permitted.labels.retain(|key, value| label_objection(key, value).is_none());
        permitted.annotations.retain(|key, _| self.tenant_annotation_objection(key).is_none());
        permitted
    }
}
