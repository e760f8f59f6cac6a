//! Where each of a large Gateway's routes is attached, kept so that a change of one route costs that route.
//!
//! It holds for as long as only routes change. Routes bear on one another in two ways, through the budgets and through
//! the verdicts of policies. So a route is looked at again when its refusal changes, and one with a part in a verdict
//! every time.

use std::{cmp::Ordering, collections::BTreeSet, sync::Arc};

use super::{
    attachment::{Place, by_name},
    members::Member,
};
use crate::{
    api::{Object, ObjectRef},
    translate::model::Route,
};

/// With fewer routes, a seating would take more memory than its time is worth.
const FEWEST_SEATS: usize = 8;

#[derive(Debug, Default)]
pub struct Seating {
    /// Oldest first.
    seats: Vec<Seat>,
    /// The routes to look at next time.
    pub unsettled: BTreeSet<ObjectRef>,
    /// Some route is closed for the sake of another, so the verdicts hold only if all routes were looked at.
    pub is_entangled: bool,
}

#[derive(Debug)]
pub struct Seat {
    reference: ObjectRef,
    created: Box<str>,
    usable: bool,
    /// Its model on each listener that takes it.
    models: Box<[(Place, Arc<Route>)]>,
}

impl Seat {
    pub fn new(route: &Object, usable: bool, models: Box<[(Place, Arc<Route>)]>) -> Self {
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

impl Seating {
    pub fn is_worth_keeping(&self) -> bool {
        self.seats.len() >= FEWEST_SEATS && !self.is_entangled
    }

    /// Frees the seats of the unsettled routes, and returns those.
    pub fn vacate(&mut self) -> BTreeSet<ObjectRef> {
        self.seats.retain(|seat| !self.unsettled.contains(&seat.reference));
        std::mem::take(&mut self.unsettled)
    }

    pub fn seat(&mut self, seat: Seat) {
        let at = match self.seats.last() {
            Some(last) if last.by_age(&seat).is_gt() => {
                self.seats.partition_point(|other| other.by_age(&seat).is_lt())
            }
            _ => self.seats.len(),
        };
        self.seats.insert(at, seat);
    }

    /// Gives the listeners their routes. One with no valid rule is not counted, but its matches still answer with
    /// an error.
    pub fn fill(&self, members: &mut [Member]) {
        for seat in &self.seats {
            for (place, model) in &seat.models {
                let listener = &mut members[place.member].listeners[place.listener];
                listener.verdict.attached_routes += usize::from(seat.usable);
                if listener.verdict.served {
                    listener.routes.push(model.clone());
                }
            }
        }
    }
}
