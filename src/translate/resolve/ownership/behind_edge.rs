//! Admits the listeners of a Gateway and of its ListenerSets to the edge that it is behind.
//!
//! A listener whose claim has not been seen yet is built all the same, and answers nothing. So its port, its Service and
//! its backends are made ready while the claim is written.

use super::claimer::{Asker, Claimer, PortUse, Standing};
use crate::translate::{
    parameters::EdgeSettings,
    resolve::{listener::Listener, members::Member},
};

/// It takes this many namespaces to use up an edge's range of ports.
const PORT_SHARES: usize = 10;

pub(super) fn admit_listeners(claimer: &mut Claimer, edge: &EdgeSettings, members: &mut [Member]) {
    let share = edge.range.clone().map_or(0, |range| range.len().div_ceil(PORT_SHARES));
    let most_ports = claimer.rules.ports_per_namespace.unwrap_or(share);
    let host = members[0].reference.key.namespace.clone();
    for Member { reference, listeners, .. } in members {
        let (asker, is_guest) = (Asker::new(reference), reference.key.namespace != host);
        for listener in listeners {
            listener.may_reserve = claimer.may_close(asker.namespace, &listener.hostname, is_guest);
            match PortUse::of(listener, most_ports) {
                Some(used) if used.protocol.has_hostnames() => {
                    admit_hostname(claimer, asker, listener, is_guest)
                }
                Some(used) => {
                    let ruling = claimer.port(asker, used);
                    settle(&claimer.commit(ruling), listener);
                }
                // It is invalid. It keeps a hostname that it has, and takes nothing.
                None => {
                    listener.declares_port = !is_guest;
                    if !listener.hostname.is_any() {
                        let ruling = claimer.hostname(asker, &listener.hostname);
                        claimer.set_aside(ruling);
                    }
                }
            }
        }
    }
}

/// A guest's listener must own its hostname, or it could stand in the way of a neighbour's.
fn admit_hostname(claimer: &mut Claimer, asker: Asker, listener: &mut Listener, is_guest: bool) {
    let hostname = listener.hostname.clone();
    let names = listener.owned.only.insert(Default::default());
    if hostname.is_any() && !is_guest {
        listener.follows_routes = true;
        return;
    }
    let standing = claimer.claim_hostname(asker, &hostname);
    match standing {
        Standing::Owned if hostname.is_any() => listener.follows_routes = true,
        Standing::Owned => {
            listener.owned.closed.extend(claimer.foreign_beneath(asker.namespace, &hostname));
            names.insert(hostname);
            standing.tell(listener);
        }
        Standing::Refused(_) if !hostname.is_precise() && !is_guest => {
            listener.follows_routes = true;
            standing.tell(listener);
        }
        _ => settle(&standing, listener),
    }
}

fn settle(standing: &Standing, listener: &mut Listener) {
    if standing.is_refused() { standing.enforce(listener) } else { standing.tell(listener) }
}
