//! Tells the budgets of changes in placement and status, and finds the Gateways for which they now decide
//! otherwise.

use super::{Effects, Translator};
use crate::{
    api::{Kind, ObjectRef, listener_set::ListenerSet, route},
    base::{fleet::FleetId, key::ObjectKey},
};

impl Translator {
    /// Tells it the fleet whose memory a Gateway takes.
    pub fn place(&mut self, gateway: &ObjectKey, fleet: Option<&FleetId>) -> Effects {
        if self.budgets.place(gateway, fleet) { self.resolve_again(gateway) } else { Effects::default() }
    }

    pub(super) fn resolve_again(&mut self, gateway: &ObjectKey) -> Effects {
        self.routes.disturb(gateway, &ObjectRef::new(Kind::Gateway, gateway.clone()));
        self.unresolved.insert(gateway.clone());
        Effects { gateways: vec![gateway.clone()], ..Effects::default() }
    }

    /// The bytes of each Envoy's memory that new configuration may still take. `None` if the fleet has no limit, or no
    /// Gateway.
    pub fn memory_left(&self, fleet: &FleetId) -> Option<u64> {
        self.budgets.memory_left(fleet)
    }

    /// An estimate of the bytes that a Gateway takes in each of its Envoys, while an update is applied.
    pub fn memory_of(&self, gateway: &ObjectKey) -> u64 {
        self.budgets.memory_of(gateway)
    }

    /// The bytes of each Envoy's memory that replaced listeners may take: those of a namespace, and those of all.
    pub fn room_to_drain(&self, fleet: &FleetId, namespace: &str) -> Option<(u64, u64)> {
        self.budgets.room_to_drain(fleet, namespace)
    }

    /// The bytes of each Envoy's memory that a namespace's connections and buffers may take.
    pub fn room_for_traffic(&self, fleet: &FleetId, namespace: &str) -> Option<u64> {
        self.budgets.room_for_traffic(fleet, namespace)
    }

    /// Each fleet, with the estimate for all its Gateways, and the most that this may be.
    pub fn memory_usage(&self) -> impl Iterator<Item = (&FleetId, u64, Option<u64>)> {
        self.budgets.usage()
    }

    /// An object's status says whether it is served, and so whether it comes before others.
    pub(super) fn reread_status(&mut self, subject: &ObjectRef, effects: &mut Effects) {
        let Some(object) = self.index.object(subject.kind, &subject.key) else { return };
        let parent = object.view::<ListenerSet>().and_then(|set| set.gateway(set.meta));
        let gateways = match subject.kind {
            Kind::Gateway => std::slice::from_ref(&subject.key),
            kind if route::KINDS.contains(&kind) => self.judges.get(subject),
            _ => parent.as_slice(),
        };
        for gateway in gateways {
            self.budgets.reread(gateway, object, &self.index, &self.settings.controller_name);
        }
        self.follow_budgets(effects);
    }

    pub(super) fn follow_budgets(&mut self, effects: &mut Effects) {
        for (gateway, object) in self.budgets.take_overturned() {
            self.routes.disturb(&gateway, &object);
            effects.gateways.push(gateway);
        }
    }
}
