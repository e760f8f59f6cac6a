//! Takes in what DNS says of the names that Gateways have asked for.

use super::{Effects, Translator};
use crate::{
    base::key::ObjectKey,
    translate::index::{DnsAnswer, Lookup},
};

impl Translator {
    /// To be called for each name in [`Effects::names`] that is wanted, and again whenever its answer changes.
    pub fn answer(&mut self, name: ObjectKey, answer: DnsAnswer) -> Effects {
        let mut effects = Effects::default();
        if self.followed_names.contains(&name) && self.index.set_dns_answer(&name, Some(answer)) {
            // The routes that have such a name are looked at each time, so what is kept of the others still holds.
            let gateways = self.dependents.of(&Lookup::Name(name));
            effects.gateways.extend(gateways.map(|gateway| gateway.key.clone()));
            self.unresolved.extend(effects.gateways.iter().cloned());
        }
        effects
    }

    /// For a name whose dependents have changed.
    pub(super) fn follow_name(&mut self, name: ObjectKey, effects: &mut Effects) {
        let is_wanted = self.dependents.of(&Lookup::Name(name.clone())).next().is_some();
        if is_wanted && self.followed_names.insert(name.clone()) {
            effects.names.push((name, true));
        } else if !is_wanted && self.followed_names.remove(&name) {
            self.index.set_dns_answer(&name, None);
            effects.names.push((name, false));
        }
    }
}
