//! Reports what a cluster would close when manifests have both Envoy Gateway's policies and Berth's Gateways.
//!
//! Everywhere else such a policy is read as if it had been migrated. In a cluster it is not, so the objects are
//! resolved once more as they are.

use std::collections::HashMap;

use super::{Cluster, EPOCH, Loaded, Manifest, Problem};
use crate::{
    api::{Kind, ObjectRef},
    translate::{
        Settings,
        resolve::{Fault, Reason},
    },
};

/// A class that is not in the files may be either project's, unless it has one of the chart's names.
const OWN_CLASSES: [&str; 2] = ["berth", "berth-dedicated"];

impl Loaded {
    /// An error for each route and listener of Berth's that is closed because only Envoy Gateway's policy guards it.
    pub(crate) fn closed_by_envoy_gateway(&self, settings: Settings) -> Vec<Problem> {
        if self.originals.policies.is_empty() {
            return Vec::new();
        }
        let written: HashMap<_, _> = self.manifests.iter().map(|it| (&it.reference, it)).collect();
        let cluster = self.unconverted(&written, settings);
        let mut problems = Vec::new();
        let mut report = |object: &ObjectRef, field: &str, fault: &Fault| {
            if let (Some(manifest), Reason::EnvoyGatewayPolicy) = (written.get(object), fault.reason) {
                let message = fault.to_string();
                let cause = message.strip_prefix(&format!("{field}: ")).unwrap_or(&message);
                problems
                    .push(Problem { reason: fault.reason.as_str().into(), ..manifest.error(field, cause) });
            }
        };
        for (key, resolved) in cluster.gateways() {
            let sets =
                resolved.set_verdicts.iter().map(|(key, set)| (Kind::ListenerSet, key, &set.listeners));
            for (kind, key, listeners) in sets.chain([(Kind::Gateway, key, &resolved.verdict.listeners)]) {
                for (at, listener) in listeners.iter().enumerate() {
                    for fault in listener.refusal.iter().chain(&listener.unresolved) {
                        report(&ObjectRef::new(kind, key.clone()), &format!("spec.listeners[{at}]"), fault);
                    }
                }
            }
            for (route, verdict) in &resolved.routes {
                if let (Some(fault), Some((at, _))) = (&verdict.closed, verdict.parents.first()) {
                    report(route, &format!("spec.parentRefs[{at}]"), fault);
                }
            }
        }
        problems
    }

    fn unconverted(&self, written: &HashMap<&ObjectRef, &Manifest>, settings: Settings) -> Cluster {
        let mut cluster = Cluster::new(settings, EPOCH.into());
        let own = self.cluster.objects.iter().filter(|(it, _)| !self.originals.converted.contains(it));
        let theirs = self.originals.policies.iter().map(|policy| (&policy.reference, &policy.object));
        for (reference, object) in own.chain(theirs) {
            let mut object = object.clone();
            match (reference.kind, written.contains_key(reference)) {
                (Kind::GatewayClass, false) if !OWN_CLASSES.contains(&&*reference.key.name) => continue,
                (Kind::Gateway, false) => object["spec"]["gatewayClassName"] = "".into(),
                _ => {}
            }
            // Admission has reported metadata that cannot be read.
            let _ = cluster.apply(reference.kind, object);
        }
        cluster.settle();
        cluster
    }
}
