//! Lists the encoders of policies, and the policies that a connection manager needs filters for.

use std::collections::BTreeMap;

use super::{hooks::Hooks, security, traffic};
use crate::translate::model::{Listener, policy::Policies};

/// In the order in which they are called.
pub(super) const HOOKS: [&dyn Hooks; 2] = [&traffic::Encoder, &security::Encoder];

/// The combinations of policies on some listeners and their routes, sorted, without repeats.
pub(super) fn used(listeners: &[Listener]) -> Vec<&Policies> {
    let mut used = BTreeMap::new();
    for listener in listeners {
        let routes = listener.routes.iter().flat_map(|route| {
            route.entries().iter().map(|entry| &entry.rule.policies).chain([&route.policies])
        });
        let all = routes.chain([&listener.policies]).filter(|policies| !policies.is_empty());
        used.extend(all.map(|policies| (policies.names(), policies)));
    }
    used.into_values().collect()
}
