//! Lists a Gateway and the ListenerSets that name it, with their listeners, in order of precedence.

use super::{
    listener::{Checker, Listener},
    namespaces::Admission,
    order::by_age,
};
use crate::{
    api::{Kind, Meta, ObjectRef, View, gateway::Gateway, listener, listener_set::ListenerSet},
    translate::index::Reader,
};

/// An object that routes can name as their parent.
pub(super) struct Member {
    pub reference: ObjectRef,
    pub generation: i64,
    pub allowed: bool,
    /// None unless it is allowed.
    pub listeners: Vec<Listener>,
}

/// The Gateway comes first, and then its ListenerSets, oldest first.
pub(super) fn members<'a>(
    reader: &Reader<'a>,
    gateway: View<'a, Gateway>,
    admission: &Admission,
) -> Vec<Member> {
    let mut checker = Checker::new(reader, gateway);
    let mut member = |kind, meta: &Meta, specs: &[listener::Listener], allowed| {
        let reference = ObjectRef::new(kind, meta.key.clone());
        let specs = if allowed { specs } else { &[] };
        let listeners =
            specs.iter().enumerate().map(|(at, spec)| checker.check(&reference, at, spec)).collect();
        Member { reference, generation: meta.generation, allowed, listeners }
    };
    let mut members = vec![member(Kind::Gateway, gateway.meta, &gateway.listeners, true)];
    let mut sets: Vec<_> = reader.linked::<ListenerSet>(&members[0].reference).collect();
    sets.sort_by(|a, b| by_age(a.meta, b.meta));
    for set in sets {
        let allowed = admission.admits(reader, &set.meta.key.namespace);
        members.push(member(Kind::ListenerSet, set.meta, &set.listeners, allowed));
    }
    members
}

/// A listener, by position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub member: usize,
    pub listener: usize,
}
