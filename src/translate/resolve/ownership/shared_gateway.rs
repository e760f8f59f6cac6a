//! Admits the listeners of ListenerSets to a Gateway that other namespaces may share.
//!
//! Each needs its hostname and its port. The Gateway's own listeners need neither, since the address is theirs.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::claimer::{Asker, Claimer, PortUse, Ruling, Standing, port_taken, protocol_conflict, refusal};
use crate::{
    api::{ObjectRef, hostname_claim::PortProtocol},
    base::key::ListenerPort,
    translate::{
        index::Served,
        model::Hostname,
        resolve::{
            fault::{Fault, Reason},
            listener::Listener,
            members::{Member, Place},
            want::{Stance, Want},
        },
    },
};

/// Of the 64 that a Gateway can have.
const PORTS_OF_A_GUEST: usize = 8;

/// A port whose protocol has been settled.
struct Opened {
    protocol: PortProtocol,
    /// The first to use it.
    by: ObjectRef,
    standing: Standing,
    /// Other namespaces may use it too.
    is_shareable: bool,
    is_shared: bool,
}

pub(super) fn admit_listeners(claimer: &mut Claimer, members: &mut [Member]) {
    let mut opened: BTreeMap<ListenerPort, Opened> = BTreeMap::new();
    for used in members[0].listeners.iter().filter_map(|it| PortUse::of(it, 0)) {
        opened.entry(used.port).or_insert_with(|| Opened {
            protocol: used.protocol,
            by: members[0].reference.clone(),
            standing: Standing::Owned,
            is_shareable: used.protocol.has_hostnames(),
            is_shared: false,
        });
    }
    let users = users(members);
    let own_names: HashSet<_> = members[0].listeners.iter().map(|it| it.hostname.clone()).collect();
    let mut admitted = Vec::new();
    for (served, place) in in_turn(claimer, members) {
        let member = &members[place.member];
        let listener = &member.listeners[place.listener];
        let asker = Asker { served, ..Asker::new(&member.reference) };
        let is_guest = *asker.namespace != members[0].reference.key.namespace;
        let name = judge_hostname(claimer, asker, listener, is_guest.then_some(&own_names));
        let may_reserve = name.as_ref().is_none_or(|it| match it.standing {
            Standing::Refused(_) => claimer.may_close(asker.namespace, &listener.hostname, is_guest),
            ref standing => *standing != Standing::Asked,
        });
        let most_ports = claimer.rules.ports_per_namespace.unwrap_or(PORTS_OF_A_GUEST);
        let Some(mut used) = PortUse::of(listener, if is_guest { most_ports } else { usize::MAX }) else {
            // It is invalid. It may keep its hostname closed, and opens no port.
            name.into_iter().for_each(|it| drop(claimer.commit(it)));
            let listener = &mut members[place.member].listeners[place.listener];
            listener.may_reserve = may_reserve;
            listener.declares_port = claimer.holder(listener.verdict.port).is_some();
            continue;
        };
        let held = claimer.holder(used.port);
        let sharers = held.and_then(|held| users.get(&(used.port, held.protocol?)));
        used.is_shared = sharers.is_some_and(|all| all.iter().any(|it| it != &**asker.namespace));

        let (port, opening) = match opened.get(&used.port) {
            Some(open) => (join(open, asker, used), None),
            None if !used.is_shared && contradicts_itself(member, used) => {
                let cause =
                    format!("another listener uses port {} for a protocol that cannot share it", used.port);
                (Standing::Refused(Fault::new(Reason::ProtocolConflict, cause)), None)
            }
            None => {
                let ruling = claimer.port(asker, used);
                (ruling.standing.clone(), Some(ruling))
            }
        };
        let standing = name.as_ref().map_or(Standing::Owned, |it| it.standing.clone()).and(port.clone());
        let is_opening = opening.is_some();
        if standing.is_refused() {
            let rival = opened.get(&used.port).filter(|it| it.by != members[0].reference);
            if port.is_refused()
                && rival.is_some_and(|it| it.is_shared || it.by.key.namespace != *asker.namespace)
            {
                let want = claimer.want(asker, &claimer.claimable(used.port), Stance::IsRefused);
                claimer.wants.push(want);
            }
            // Its port's claim is wanted by whichever listener does open the port.
            name.into_iter()
                .chain(opening.filter(|_| port.is_refused()))
                .for_each(|it| claimer.set_aside(it));
        } else {
            name.into_iter().chain(opening).for_each(|it| drop(claimer.commit(it)));
            let open = opened.entry(used.port).or_insert_with(|| Opened {
                protocol: used.protocol,
                by: member.reference.clone(),
                standing: port,
                is_shareable: used.protocol.has_hostnames() && held.is_none_or(|it| it.protocol.is_some()),
                is_shared: held.is_some_and(|it| it.is_shared || !it.is_for(asker.namespace)),
            });
            open.is_shared |= open.by.key.namespace != *asker.namespace;
            if !is_opening && open.by == members[0].reference {
                // The claim keeps the port as it is if the Gateway's own listener goes.
                let stance = if held.is_some() { Stance::Holds } else { Stance::Asks(Served::WithClaim) };
                let want = claimer.want(Asker::new(&open.by), &claimer.claimable(used.port), stance);
                claimer.wants.push(Want { protocol: Some(used.protocol), ..want });
            }
        }
        let listener = &mut members[place.member].listeners[place.listener];
        standing.enforce(listener);
        listener.may_reserve = may_reserve;
        admitted.extend(listener.claim.filter(|_| is_guest).map(|_| place));
    }
    for want in claimer.wants.iter_mut().filter(|it| it.protocol.is_some() && it.stance != Stance::IsRefused)
    {
        let open = want.claimed.name.parse().ok().and_then(|port: ListenerPort| opened.get(&port));
        want.is_shared = open.is_some_and(|it| it.is_shared);
    }
    for place in admitted {
        let member = &mut members[place.member];
        let listener = &mut member.listeners[place.listener];
        if PortUse::of(listener, 0).is_some_and(|it| it.protocol.has_hostnames()) {
            let wildcard = &listener.hostname;
            let mut closed = claimer.foreign_beneath(&member.reference.key.namespace, wildcard);
            closed.extend(own_names.iter().filter(|it| wildcard.covers(it) && *it != wildcard).cloned());
            listener.owned.closed = closed.into_iter().collect();
        }
    }
}

/// The listeners of the ListenerSets: those that are being served, and then the rest, each by age.
fn in_turn(claimer: &Claimer, members: &[Member]) -> Vec<(Served, Place)> {
    let mut places = Vec::new();
    for (at, member) in members.iter().enumerate().skip(1) {
        let namespace = &member.reference.key.namespace;
        let has_claims = |listener: &Listener| {
            let holds = |name: String| claimer.holder(&name).filter(|it| *it.claimed.name == name);
            holds(listener.verdict.port.to_string()).zip(PortUse::of(listener, 0)).is_some_and(
                |(held, used)| {
                    held.protocol == Some(used.protocol)
                        && match used.protocol.has_hostnames() {
                            true => {
                                holds(listener.hostname.to_string()).is_some_and(|it| it.is_for(namespace))
                            }
                            false => held.is_for(namespace),
                        }
                },
            )
        };
        // A status is read only where it matters, since each change of it then resolves the Gateway again.
        let is_settled = member.listeners.iter().all(has_claims);
        let served =
            if is_settled { Vec::new() } else { claimer.reader.served_listeners(&member.reference.key) };
        for (listener, each) in member.listeners.iter().enumerate() {
            let how = served.iter().find(|(name, _)| *name == each.verdict.name).map(|(_, how)| *how);
            places.push((how.unwrap_or(Served::No), Place { member: at, listener }));
        }
    }
    places.sort_by_key(|(served, _)| *served);
    places
}

/// The namespaces whose ListenerSets ask for each port and protocol.
fn users(members: &[Member]) -> HashMap<(ListenerPort, PortProtocol), HashSet<String>> {
    let mut users: HashMap<_, HashSet<_>> = HashMap::new();
    for member in &members[1..] {
        for used in member.listeners.iter().filter_map(|it| PortUse::of(it, 0)) {
            users
                .entry((used.port, used.protocol))
                .or_default()
                .insert(member.reference.key.namespace.to_string());
        }
    }
    users
}

/// `None` if it needs no hostname. `own_names` are those of the Gateway's listeners, if this is a guest's.
fn judge_hostname(
    claimer: &Claimer,
    asker: Asker,
    listener: &Listener,
    own_names: Option<&HashSet<Hostname>>,
) -> Option<Ruling> {
    let hostname = &listener.hostname;
    let has_hostnames = PortUse::of(listener, 0).is_some_and(|it| it.protocol.has_hostnames());
    if hostname.is_any() && !(has_hostnames && own_names.is_some()) {
        return None;
    }
    let ruling = claimer.hostname(asker, hostname);
    let is_new = ruling.is_new() && asker.served == Served::No;
    Some(match own_names.is_some_and(|names| is_new && names.contains(hostname)) {
        true => {
            refusal(Reason::HostnameConflict, format!("a listener of the Gateway has hostname {hostname}"))
        }
        false => ruling,
    })
}

fn join(open: &Opened, asker: Asker, used: PortUse) -> Standing {
    if open.protocol != used.protocol {
        Standing::Refused(protocol_conflict(used.port, open.protocol))
    } else if !open.is_shareable && open.by.key.namespace != *asker.namespace {
        Standing::Refused(port_taken(used.port))
    } else {
        match (&open.standing, asker.served) {
            (Standing::Kept, Served::No) => Standing::Asked,
            (standing, _) => standing.clone(),
        }
    }
}

/// Within one object no listener wins a port.
fn contradicts_itself(member: &Member, used: PortUse) -> bool {
    let mut others = member.listeners.iter().filter(|it| it.verdict.port == used.port);
    others.any(|it| {
        PortUse::of(it, 0).map_or_else(
            || it.verdict.refusal.as_ref().is_some_and(|fault| fault.reason == Reason::ProtocolConflict),
            |other| other.protocol != used.protocol,
        )
    })
}
