//! Keeps each namespace's allowance in one shared fleet in step with the Gateways that are built for it.

use std::{collections::HashMap, mem, sync::Arc};

use crate::{
    base::key::ObjectKey,
    translate::{
        envoy::{
            Resource,
            allowance::{Allowance, Costs},
        },
        parameters::TrafficBudget,
    },
};

#[derive(Default)]
pub(super) struct Allowances {
    by_namespace: HashMap<Arc<str>, Arc<Allowance>>,
    /// `None` for a namespace that has none any more.
    changed: HashMap<Arc<str>, Option<Arc<Allowance>>>,
    rebuilt: Vec<ObjectKey>,
}

pub(super) struct Changes {
    pub allowances: HashMap<Arc<str>, Option<Arc<Allowance>>>,
    pub body_limits: Vec<(ObjectKey, Resource)>,
}

impl Allowances {
    pub(super) fn budget(&self, namespace: &str) -> Option<TrafficBudget> {
        Some(self.by_namespace.get(namespace)?.budget)
    }

    /// `None` for a Gateway that has left, or whose Envoys have no budget.
    pub(super) fn set(&mut self, key: &ObjectKey, built: Option<(TrafficBudget, Costs)>) {
        let namespace = &key.namespace;
        self.rebuilt.extend(built.as_ref().map(|_| key.clone()));
        let held = self.by_namespace.get(namespace).and_then(|it| Some((it.budget, it.gateways.get(key)?)));
        if held == built.as_ref().map(|(budget, costs)| (*budget, costs)) {
            return;
        }
        self.changed.remove(namespace);
        let mut allowance = self.by_namespace.remove(namespace).map(Arc::unwrap_or_clone);
        match built {
            Some((budget, costs)) => {
                let allowance = allowance.get_or_insert(Allowance { budget, gateways: Default::default() });
                allowance.budget = budget;
                allowance.gateways.insert(key.clone(), costs);
            }
            None => allowance.iter_mut().for_each(|allowance| drop(allowance.gateways.remove(key))),
        }
        let allowance = allowance.filter(|allowance| !allowance.gateways.is_empty()).map(Arc::new);
        self.by_namespace.extend(allowance.clone().map(|allowance| (namespace.clone(), allowance)));
        self.changed.insert(namespace.clone(), allowance);
    }

    /// Gives each namespace the bytes that `room` says it has now.
    pub(super) fn resize(&mut self, room: impl Fn(&str) -> Option<u64>) {
        for (namespace, allowance) in &mut self.by_namespace {
            if let Some(bytes) = room(namespace).filter(|bytes| *bytes != allowance.budget.bytes) {
                Arc::make_mut(allowance).budget.bytes = bytes;
                self.changed.insert(namespace.clone(), Some(allowance.clone()));
            }
        }
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        let (allowances, rebuilt) = (mem::take(&mut self.changed), mem::take(&mut self.rebuilt));
        let mut body_limits = Vec::new();
        for allowance in allowances.values().flatten() {
            body_limits.extend(allowance.body_limits().map(|(key, limit)| (key.clone(), limit())));
        }
        for key in rebuilt.into_iter().filter(|key| !allowances.contains_key(&key.namespace)) {
            let mut limits =
                self.by_namespace.get(&key.namespace).into_iter().flat_map(|it| it.body_limits());
            body_limits.extend(limits.find(|(other, _)| **other == key).map(|(_, limit)| (key, limit())));
        }
        Changes { allowances, body_limits }
    }
}
