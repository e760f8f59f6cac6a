//! Resolves a Gateway that is moving once more for each further placement, under that placement's class and within
//! that fleet's budget.

use std::{collections::BTreeSet, sync::Arc};

use super::{Effects, Resolved, Translator, containment::Stages};
use crate::{
    api::{Kind, ObjectRef},
    base::{fleet::FleetId, key::ObjectKey},
    translate::{
        index::Reader,
        resolve::{Attachment, Budgets, ListenerVerdict, Request, RouteMemo, RouteVerdict},
    },
};

/// A placement other than the one that the Gateway's status speaks of.
pub(super) struct Further {
    pub fleet: FleetId,
    class: Arc<str>,
    pub resolved: Option<Resolved>,
}

impl Further {
    pub(super) fn resolve(
        &mut self,
        reader: &Reader,
        request: &Request,
        (stages, routes, budgets): (&mut Stages, &mut RouteMemo, &mut Budgets),
    ) {
        // What is cached of one resolution's attachments does not hold for another.
        let gateway = ObjectRef::new(Kind::Gateway, request.gateway.clone());
        routes.disturb(request.gateway, &gateway);
        let request = Request { further: Some((&self.fleet, &*self.class)), ..*request };
        self.resolved = stages.resolve(reader, &request, routes, budgets, self.resolved.as_ref());
        routes.disturb(request.gateway, &gateway);
    }

    /// Makes `own` answer for the objects that only this resolution reads, so that their changes are followed, and
    /// for the hostnames that only this one claims.
    pub(super) fn merge_into(&self, own: &mut Resolved) {
        let Some(resolved) = &self.resolved else { return };
        own.waiting |= resolved.waiting;
        own.memoized.extend(resolved.memoized.iter().cloned());
        own.wants =
            own.wants.iter().chain(&*resolved.wants).cloned().collect::<BTreeSet<_>>().into_iter().collect();
        for (policy, verdict) in &resolved.policies {
            own.policies.entry(policy.clone()).or_insert_with(|| verdict.clone());
        }
    }
}

impl Translator {
    /// Tells it the fleets on which a Gateway is served beside that of [`place`](Self::place), each with a class.
    pub(crate) fn place_further(
        &mut self,
        gateway: &ObjectKey,
        placements: Vec<(FleetId, Arc<str>)>,
    ) -> Effects {
        let held = self.further.get(gateway).into_iter().flatten().map(|it| (&it.fleet, &it.class));
        if held.eq(placements.iter().map(|(fleet, class)| (fleet, class))) {
            return Effects::default();
        }
        let further: Vec<_> =
            placements.into_iter().map(|(fleet, class)| Further { fleet, class, resolved: None }).collect();
        self.further.remove(gateway);
        self.further.extend((!further.is_empty()).then(|| (gateway.clone(), further)));
        self.resolve_again(gateway)
    }

    /// What a fleet serves of the Gateway. Unless it is moving, that is [`resolved`](Self::resolved).
    pub fn resolved_on(&self, gateway: &ObjectKey, fleet: &FleetId) -> Option<&Resolved> {
        let own = self.resolved(gateway)?;
        let further = self.further.get(gateway).into_iter().flatten().find(|it| it.fleet == *fleet);
        further.map_or(Some(own), |further| further.resolved.as_ref())
    }

    /// [`resolved`](Self::resolved), and then one for each further placement of a Gateway that is moving.
    pub fn resolutions(&self, gateway: &ObjectKey) -> impl Iterator<Item = &Resolved> + use<'_> {
        let own = self.resolved(gateway);
        let further = own.and(self.further.get(gateway)).into_iter().flatten();
        own.into_iter().chain(further.filter_map(|further| further.resolved.as_ref()))
    }
}

impl Resolved {
    /// Names something that `other`, of the same Gateway on another fleet, serves and this does not.
    pub(crate) fn loss_beside(&self, other: &Self) -> Option<String> {
        let is_lost =
            |(ours, theirs): &(&ListenerVerdict, &ListenerVerdict)| theirs.is_reached() && !ours.is_reached();
        let sets = self.set_verdicts.iter().filter_map(|(key, ours)| {
            Some(ours.listeners.iter().zip(&other.set_verdicts.get(key)?.listeners))
        });
        let mut listeners = self.verdict.listeners.iter().zip(&other.verdict.listeners).chain(sets.flatten());
        if let Some((lost, _)) = listeners.find(is_lost) {
            return Some(format!("listener {} is not served there", lost.name));
        }
        let attached =
            |it: &RouteVerdict| it.parents.iter().filter(|(_, it)| *it == Attachment::Attached).count();
        let is_worse = |ours: &RouteVerdict, theirs: &RouteVerdict| {
            attached(ours) < attached(theirs)
                || ours.closed.is_some() && theirs.closed.is_none()
                || ours.unowned.is_some() && theirs.unowned.is_none()
                || ours.endpoint_limit.unwrap_or(u32::MAX) < theirs.endpoint_limit.unwrap_or(u32::MAX)
        };
        let served = other.routes.iter().filter(|(_, theirs)| attached(theirs) > 0);
        let lost =
            served.filter(|(route, theirs)| self.routes.get(route).is_none_or(|ours| is_worse(ours, theirs)));
        lost.map(|(route, _)| route).min().map(|route| format!("{route} is not served there as it is now"))
    }
}

impl ListenerVerdict {
    fn is_reached(&self) -> bool {
        self.served && self.ownership.as_ref().is_none_or(|ownership| ownership.status)
    }
}
