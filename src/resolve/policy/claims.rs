//! A target and the policies that name or select it in; the one that holds it, and each of its sections, out.

use kube::core::SelectorExt;

use super::ledger::Ledger;
use crate::{
    api::{Meta, Object, ObjectRef, policy::Policy},
    index::Index,
    resolve::{Fault, PolicyVerdict, Reason, attachment::by_age, fault::quoted},
};

/// A policy that asks for a target.
#[derive(Clone)]
pub struct Claim<'a> {
    pub reference: ObjectRef,
    pub meta: &'a Meta,
    pub policy: &'a Policy,
}

impl<'a> Claim<'a> {
    pub fn new(object: &'a Object) -> Option<Self> {
        Some(Self { reference: object.reference(), meta: &object.meta, policy: object.body.policy()? })
    }

    pub fn selects(&self, target: &Object) -> bool {
        let mut selectors = self.policy.selectors.iter();
        selectors.any(|(kind, selector)| *kind == target.kind && selector.matches(&target.meta.labels))
    }

    /// The sections of the target that it asks for, and `None` for the whole.
    fn sections(&self, target: &Object) -> impl Iterator<Item = Option<&'a str>> {
        let named = self.policy.targets.iter();
        let named =
            named.filter(|each| each.object.kind == target.kind && each.object.key == target.meta.key);
        named.map(|each| each.section.as_deref()).chain(self.selects(target).then_some(None))
    }
}

/// The policies of one kind that hold an object and its sections.
#[derive(Default)]
pub struct Holders<'a>(Vec<(Option<&'a str>, Claim<'a>)>);

impl<'a> Holders<'a> {
    /// The oldest claim wins. The others, and those for a section that does not exist, are told so.
    pub fn new(
        target: &Object,
        has_section: impl Fn(&str) -> bool,
        mut claims: Vec<&Claim<'a>>,
        ledger: &mut Ledger,
    ) -> Self {
        claims.sort_by(|a, b| by_age(a.meta, b.meta));
        let noun = if target.body.route().is_some() { "rule" } else { "listener" };
        let mut holders = Self::default();
        for claim in claims {
            for section in claim.sections(target) {
                let fault = match (holders.of(section), section) {
                    (Some(holder), _) if holder.reference == claim.reference => continue,
                    (Some(holder), _) => {
                        let part =
                            section.map(|name| format!("{noun} {} of ", quoted(name))).unwrap_or_default();
                        let cause = format!("{part}{} is held by {}", target.reference(), holder.reference);
                        Fault::new(Reason::Conflicted, cause)
                    }
                    (None, Some(name)) if !has_section(name) => {
                        let cause = format!("{} has no {noun} named {}", target.reference(), quoted(name));
                        Fault::new(Reason::TargetNotFound, cause)
                    }
                    (None, _) => {
                        holders.0.push((section, claim.clone()));
                        continue;
                    }
                };
                ledger.refuse(claim, fault);
            }
        }
        holders
    }

    pub fn of(&self, section: Option<&str>) -> Option<&Claim<'a>> {
        self.0.iter().find(|(held, _)| *held == section).map(|(_, claim)| claim)
    }

    pub fn has_sections(&self) -> bool {
        self.0.iter().any(|(section, _)| section.is_some())
    }
}

/// The objects that a policy names and that do not exist, and so lead to no Gateway, each with its verdict.
pub fn missing_targets(index: &Index, policy: &Object) -> Vec<(ObjectRef, PolicyVerdict)> {
    let targets =
        policy.body.policy().into_iter().flat_map(|policy| &policy.targets).map(|target| &target.object);
    let mut missing: Vec<_> =
        targets.filter(|target| index.object(target.kind, &target.key).is_none()).collect();
    missing.sort();
    missing.dedup();
    let verdict = |target: &ObjectRef| {
        let refusal = Some(Fault::new(Reason::TargetNotFound, format!("{target} does not exist")));
        (target.clone(), PolicyVerdict { generation: policy.meta.generation, refusal, ..Default::default() })
    };
    missing.into_iter().map(verdict).collect()
}
