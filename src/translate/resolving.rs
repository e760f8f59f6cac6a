//! Resolving one Gateway, and the books that follow from it: lookups, on-demand objects and verdicts.

use std::collections::BTreeSet;

use super::{Effects, Resolved, Translator};
use crate::{
    api::{Kind, ObjectRef, Presence, listener_set::ListenerSet, route},
    index::Lookup,
    key::ObjectKey,
    resolve,
};

impl Translator {
    /// `None` if it is gone, cannot be decoded, or is not this controller's.
    pub fn resolved(&self, gateway: &ObjectKey) -> Option<&Resolved> {
        self.resolved.get(gateway)
    }

    /// To be called for each of [`Effects::gateways`]. A Gateway that is `held`, by having this controller's
    /// port record, stays this controller's while its class is missing.
    pub fn resolve(&mut self, gateway: &ObjectKey, held: bool) -> Effects {
        let old = self.resolved.remove(gateway);
        self.unresolved.remove(gateway);
        let reader = self.index.reader();
        let request = resolve::Request { settings: &self.settings, gateway, held };
        let new = self.stages.resolve(&reader, &request, &mut self.routes, old.as_ref());
        let exists = self.index.object(Kind::Gateway, gateway).is_some();
        let mut lookups = vec![(
            ObjectRef::new(Kind::Gateway, gateway.clone()),
            if exists { reader.into_lookups() } else { Vec::new() },
        )];
        let fresh = self.routes.take_fresh();

        let mut effects = Effects::default();
        let mut changed = changed_verdicts(gateway, old.as_ref(), new.as_ref());
        let mut unjudged = self.update_judges(gateway, &changed, new.as_ref());
        unjudged.extend(
            fresh.iter().map(|(route, _)| route.clone()).filter(|route| !self.judges.contains_key(route)),
        );
        lookups.extend(fresh);
        for route in unjudged {
            self.routes.forget(&route);
            lookups.push((route, Vec::new()));
        }
        self.follow(lookups, &mut effects);

        if new.as_ref().is_some_and(|new| new.waiting) {
            self.deferred.entry(gateway.clone()).or_default().extend(changed);
        } else {
            if let Some(deferred) = self.deferred.remove(gateway) {
                // Any of them may have been passed over while the Gateway waited.
                changed.extend(deferred.into_iter().chain(changed_verdicts(gateway, None, new.as_ref())));
            }
            if old.as_ref().is_none_or(|old| old.waiting) {
                let ancestor = Lookup::Object(ObjectRef::new(Kind::Gateway, gateway.clone()));
                changed.extend(self.ancestors.of(&ancestor).cloned());
            }
            if old.is_none() && new.is_none() {
                changed.extend(self.children(gateway));
            }
            effects.statuses = changed.into_iter().collect();
        }
        if let Some(new) = new {
            self.resolved.insert(gateway.clone(), new);
        }
        effects
    }

    /// The routes that name a Gateway or its ListenerSets, and the policies that name any of these. If it
    /// turns out not to be this controller's, they may still have entries from when it was.
    fn children(&self, gateway: &ObjectKey) -> Vec<ObjectRef> {
        let gateway = ObjectRef::new(Kind::Gateway, gateway.clone());
        let sets = self
            .index
            .linked::<ListenerSet>(&gateway)
            .map(|set| ObjectRef::new(Kind::ListenerSet, set.meta.key.clone()));
        let mut children = Vec::new();
        for parent in sets.chain([gateway.clone()]) {
            let routes = route::KINDS.iter().flat_map(|kind| self.index.linked_objects(*kind, &parent));
            for object in routes.map(|route| route.reference()).chain([parent.clone()]) {
                children.extend(self.index.policies(&object).map(|policy| policy.reference()));
                children.extend((object != parent).then_some(object));
            }
        }
        children
    }

    /// Returns the routes and policies on which no Gateway has a verdict any more.
    fn update_judges(
        &mut self,
        gateway: &ObjectKey,
        changed: &BTreeSet<ObjectRef>,
        new: Option<&Resolved>,
    ) -> Vec<ObjectRef> {
        let mut unjudged = Vec::new();
        for subject in
            changed.iter().filter(|subject| !matches!(subject.kind, Kind::Gateway | Kind::ListenerSet))
        {
            let judges = self.judges.entry(subject.clone()).or_default();
            if new.is_some_and(|new| new.routes.contains_key(subject) || new.policies.contains_key(subject)) {
                judges.insert(gateway.clone());
            } else {
                judges.remove(gateway);
            }
            if judges.is_empty() {
                self.judges.remove(subject);
                unjudged.push(subject.clone());
            }
        }
        unjudged
    }

    /// Records each dependent's lookups, and follows exactly the on-demand objects that somebody looks up.
    fn follow(&mut self, lookups: Vec<(ObjectRef, Vec<Lookup>)>, effects: &mut Effects) {
        let on_demand = |lookup: &Lookup| match lookup {
            Lookup::Object(object) if object.kind.presence() == Presence::OnDemand => Some(object.clone()),
            _ => None,
        };
        let mut touched = BTreeSet::new();
        for (dependent, lookups) in lookups {
            touched.extend(lookups.iter().filter_map(on_demand));
            touched.extend(self.dependents.set(&dependent, lookups).iter().filter_map(on_demand));
        }
        for object in touched {
            let wanted = self.dependents.of(&Lookup::Object(object.clone())).next().is_some();
            if wanted && self.followed.insert(object.clone()) {
                effects.fetch.push(object);
            } else if !wanted && self.followed.remove(&object) {
                self.index.forget(&object);
                effects.release.push(object);
            }
        }
    }
}

/// The objects on which the two differ.
fn changed_verdicts(
    gateway: &ObjectKey,
    old: Option<&Resolved>,
    new: Option<&Resolved>,
) -> BTreeSet<ObjectRef> {
    let mut changed = BTreeSet::new();
    let mut compare = |ours: Option<&Resolved>, theirs: Option<&Resolved>| {
        let Some(ours) = ours else { return };
        if theirs.is_none_or(|theirs| ours.verdict != theirs.verdict || ours.served != theirs.served) {
            changed.insert(ObjectRef::new(Kind::Gateway, gateway.clone()));
        }
        for (set, verdict) in &ours.set_verdicts {
            if theirs.and_then(|theirs| theirs.set_verdicts.get(set)) != Some(verdict) {
                changed.insert(ObjectRef::new(Kind::ListenerSet, set.clone()));
                changed.insert(ObjectRef::new(Kind::Gateway, gateway.clone()));
            }
        }
        let routes = ours
            .routes
            .iter()
            .filter(|(key, verdict)| theirs.and_then(|theirs| theirs.routes.get(key)) != Some(verdict));
        changed.extend(routes.map(|(key, _)| key.clone()));
        let policies = ours
            .policies
            .iter()
            .filter(|(key, verdict)| theirs.and_then(|theirs| theirs.policies.get(key)) != Some(verdict));
        changed.extend(policies.map(|(key, _)| key.clone()));
    };
    compare(new, old);
    compare(old, new);
    changed
}
