//! Where each of a large Gateway's routes is attached, kept so that a change of one route costs that route.
//!
//! It holds for as long as only routes change. Routes bear on one another in two ways, through the budgets and through
//! the verdicts of policies. So a route is looked at again when its refusal changes, and one with a part in a verdict
//! every time.

use std::{cmp::Ordering, collections::BTreeSet, sync::Arc};

use super::{
    members::{Member, Place},
    order::by_name,
};
use crate::{
    api::{Object, ObjectRef},
    translate::model::Route,
};

/// With fewer routes, a cache would take more memory than the time that it saves is worth.
const FEWEST_ROUTES: usize = 8;

#[derive(Debug, Default)]
pub(super) struct AttachmentCache {
    /// Oldest first.
    attachments: Vec<CachedAttachment>,
    /// The routes to look at next time.
    pub unsettled: BTreeSet<ObjectRef>,
    /// Some route is closed for the sake of another, or needs a claim, so the verdicts hold only if all were looked at.
    pub is_entangled: bool,
}

#[derive(Debug)]
pub(super) struct CachedAttachment {
    reference: ObjectRef,
    created: Box<str>,
    usable: bool,
    /// Its model on each listener that takes it.
    models: Box<[(Place, Arc<Route>)]>,
}

impl CachedAttachment {
    pub(super) fn new(route: &Object, usable: bool, models: Box<[(Place, Arc<Route>)]>) -> Self {
        Self { reference: route.reference(), created: route.meta.created.clone(), usable, models }
    }

    fn by_age(&self, other: &Self) -> Ordering {
        let (ours, theirs) = (&self.reference, &other.reference);
        self.created
            .cmp(&other.created)
            .then_with(|| by_name(&ours.key, &theirs.key))
            .then(ours.kind.cmp(&theirs.kind))
    }
}

impl AttachmentCache {
    pub(super) fn is_worth_keeping(&self) -> bool {
        self.attachments.len() >= FEWEST_ROUTES && !self.is_entangled
    }

    /// Drops the attachments of the unsettled routes, and returns those.
    pub(super) fn vacate(&mut self) -> BTreeSet<ObjectRef> {
        self.attachments.retain(|cached| !self.unsettled.contains(&cached.reference));
        std::mem::take(&mut self.unsettled)
    }

    pub(crate) fn cached(&mut self, cached: CachedAttachment) {
        let at = match self.attachments.last() {
            Some(last) if last.by_age(&cached).is_gt() => {
                self.attachments.partition_point(|other| other.by_age(&cached).is_lt())
            }
            _ => self.attachments.len(),
        };
        self.attachments.insert(at, cached);
    }

    /// Gives the listeners their routes. One with no valid rule is not counted, but its matches still answer with
    /// an error.
    pub(super) fn fill(&self, members: &mut [Member]) {
        for cached in &self.attachments {
            for (place, model) in &cached.models {
                let listener = &mut members[place.member].listeners[place.listener];
                listener.verdict.attached_routes += usize::from(cached.usable);
                if listener.verdict.served {
                    listener.routes.push(model.clone());
                } else {
                    listener.idle_routes.push(model.clone());
                }
            }
        }
    }
}
