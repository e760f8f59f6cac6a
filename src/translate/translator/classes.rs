//! Follows what a GatewayClass's parameters and policies depend on, whether or not it has Gateways.

use serde_json::Value;

use super::{Effects, Translator};
use crate::{
    api::{
        Kind, ObjectRef,
        class::GatewayClass,
        policy::{self, Policy},
        reference::ParentRef,
    },
    base::key::ObjectKey,
    translate::{
        parameters::{self, Keep},
        resolve::Baseline,
        status::{self, Resolution, Subject},
    },
};

impl Translator {
    pub(super) fn review_class(&mut self, class: ObjectRef, effects: &mut Effects) {
        let (reader, settings) = (self.index.reader(), &self.settings);
        let found = reader.get::<GatewayClass>(&class.key);
        if let Some(ours) = found.filter(|it| *it.controller_name == *settings.controller_name) {
            parameters::of_class(&reader, &settings.namespace, ours);
            Baseline::new(&reader, settings, &class.key);
            effects.statuses.push(class.clone());
        }
        let policies = self.index.policies(&policy::class_target(&settings.namespace, &class.key));
        effects.statuses.extend(policies.map(|policy| policy.reference()));
        let lookups = if found.is_some() { reader.into_lookups() } else { Vec::new() };
        self.follow(vec![(class, lookups)], effects);
    }

    /// The write that keeps the last valid parameters of a class or a Gateway, and a class's policies.
    pub(crate) fn to_keep(&self, subject: &ObjectRef) -> Option<Keep> {
        let settings = &self.settings;
        let baseline = match subject.kind {
            Kind::GatewayClass => Baseline::new(&self.index.reader(), settings, &subject.key),
            _ => Baseline::default(),
        };
        parameters::to_keep(
            &self.index,
            &settings.namespace,
            &settings.controller_name,
            subject,
            baseline.kept,
        )
    }

    /// Such a policy has its classes for its ancestors.
    pub(super) fn class_policy_status(&self, subject: &Subject, policy: &Policy) -> Value {
        let is_ours = |class: &ObjectKey| {
            self.index
                .get::<GatewayClass>(class)
                .is_none_or(|class| class.controller_name == subject.controller)
        };
        let verdicts: Vec<_> = (policy.classes().into_iter().filter(is_ours))
            .map(|class| (Baseline::verdict(&self.index, &self.settings, subject.object, &class), class))
            .collect();
        let ancestors = verdicts.iter().map(|(verdict, class)| {
            let ancestor = ParentRef { namespace: None, ..ParentRef::to(Kind::GatewayClass, class) };
            (ancestor, verdict.as_ref().map_or(Resolution::Unknown, Resolution::Known))
        });
        status::policy(subject, ancestors.collect())
    }
}
