//! Keeps resolved routes and policies until one of their lookups changes.

use std::sync::Arc;

use ahash::HashMap;

use super::{
    Settings,
    attachment_cache::AttachmentCache,
    baseline::Baselines,
    policy,
    route::{ResolvedRoute, resolve},
    variants::RouteVariants,
};
use crate::{
    api::{
        Object, ObjectRef,
        route::{self, Route},
    },
    base::key::ObjectKey,
    translate::{
        index::{Lookup, Reader},
        parameters::Parameters,
    },
};

/// The routes and policies that have been resolved, until their owner forgets them.
#[derive(Debug, Default)]
pub(crate) struct RouteMemo {
    held: HashMap<ObjectRef, Arc<ResolvedRoute>>,
    fresh: Vec<(ObjectRef, Vec<Lookup>)>,
    route_variants: HashMap<ObjectRef, RouteVariants>,
    pub(super) policies: policy::Memo,
    pub(crate) baselines: Baselines,
    /// By Gateway.
    pub(super) attachment_caches: HashMap<ObjectKey, AttachmentCache>,
    /// Those that were last in force for a Gateway. The next one's are nearly always the same.
    pub(super) parameters: Option<Arc<Parameters>>,
}

impl RouteMemo {
    /// Must be called when the answer to one of the object's lookups changes.
    pub(crate) fn forget(&mut self, object: &ObjectRef) {
        self.held.remove(object);
        self.route_variants.remove(object);
        self.policies.forget(object);
    }

    /// Must be called when a Gateway has to be resolved again, with the object that is the cause.
    pub(crate) fn disturb(&mut self, gateway: &ObjectKey, cause: &ObjectRef) {
        match self.attachment_caches.get_mut(gateway) {
            Some(attachment_cache) if route::KINDS.contains(&cause.kind) => {
                attachment_cache.unsettled.insert(cause.clone());
            }
            _ => drop(self.attachment_caches.remove(gateway)),
        }
    }

    /// Those resolved since the last call, with their lookups.
    pub(crate) fn take_fresh(&mut self) -> Vec<(ObjectRef, Vec<Lookup>)> {
        self.fresh.append(&mut self.policies.fresh);
        std::mem::take(&mut self.fresh)
    }

    pub(super) fn variants(&mut self, route: &ObjectRef) -> &mut RouteVariants {
        self.route_variants.entry(route.clone()).or_default()
    }

    pub(super) fn get(
        &mut self,
        reader: &Reader,
        settings: &Settings,
        object: &Object,
        spec: &Route,
    ) -> Arc<ResolvedRoute> {
        let reference = object.reference();
        if let Some(held) = self.held.get(&reference) {
            return held.clone();
        }
        let own = reader.fork();
        own.object(reference.kind, &reference.key);
        let route = Arc::new(resolve(&own, settings, object, spec));
        self.fresh.push((reference.clone(), own.into_lookups()));
        self.held.insert(reference, route.clone());
        route
    }
}
