//! Assigns a port of this machine to each listener port, and says which assignments to remember.
//!
//! A listener gets its own port if that is free, and otherwise one from 10000 up. It then keeps what it got.

use std::collections::{BTreeMap, BTreeSet};

use super::node;
use crate::{
    base::{
        key::{ListenerPort, ObjectKey, PortMap, Transport},
        names,
    },
    ports::{Claim, ClaimState, Memo, Record, Released, Slot},
    tools::files::Ports,
};

const FIRST_SPARE: u16 = 10_000;
/// For so many seconds, a spare port that was given up goes to its last holder alone.
const QUARANTINE: u64 = 3600;

/// A port of the machine.
type Socket = (Transport, u16);

#[derive(Debug, Default)]
pub struct PortAssignments {
    held: BTreeMap<ObjectKey, PortMap>,
    released: BTreeMap<Socket, Released>,
}

impl PortAssignments {
    pub fn new(memos: Vec<Memo>) -> Self {
        let mut assignments = Self::default();
        for memo in memos {
            match memo {
                Memo::Record(gateway, Some(record)) => {
                    let ports = record.claims.into_iter().map(|(listener, claim)| (listener, claim.port));
                    assignments.held.insert(gateway, ports.collect());
                }
                Memo::Released(slot, Some(released)) => {
                    assignments.released.insert((slot.transport, slot.port), released);
                }
                Memo::Record(_, None) | Memo::Released(_, None) => {}
            }
        }
        assignments
    }

    /// `wanted` is all that there is, in order of precedence. `now` is in seconds since the Unix epoch.
    pub(super) fn assign(
        &mut self,
        wanted: &[(ObjectKey, Vec<ListenerPort>)],
        now: u64,
        is_free: impl Fn(Transport, u16) -> bool,
    ) -> Vec<Memo> {
        let before = Self { held: self.held.clone(), released: self.released.clone() };
        let asked: Vec<_> = wanted
            .iter()
            .flat_map(|(gateway, ports)| ports.iter().map(move |port| (gateway, *port)))
            .collect();
        // Envoy still has these, so they do not look free.
        let just_released = self.release_all_but(&asked.iter().copied().collect(), now);
        let mut taken: BTreeSet<Socket> =
            self.held.values().flatten().map(|(own, to)| (own.transport, *to)).collect();
        let mut take = |socket: Socket| {
            !taken.contains(&socket)
                && (just_released.contains(&socket) || is_free(socket.0, socket.1))
                && taken.insert(socket)
        };
        let last_held: BTreeMap<_, _> =
            self.released.iter().map(|(socket, it)| ((it.gateway.clone(), it.listener), socket.1)).collect();
        let quarantined: BTreeSet<Socket> = self.released.keys().copied().collect();

        // Each choice is offered to all before the next, so no spare port is one that another listener names.
        self.offer(&asked, |gateway, own| {
            last_held.get(&(gateway.clone(), own)).copied().filter(|last| take((own.transport, *last)))
        });
        self.offer(&asked, |_, own| take((own.transport, own.number)).then_some(own.number));
        let mut spare = FIRST_SPARE..=u16::MAX;
        self.offer(&asked, |_, own| {
            spare.find(|port| !quarantined.contains(&(own.transport, *port)) && take((own.transport, *port)))
        });
        self.released.retain(|socket, _| !taken.contains(socket));
        self.changes_since(&before)
    }

    pub fn ports(&self, gateway: &ObjectKey, declared: &[ListenerPort]) -> Ports {
        let port = |own: &ListenerPort| self.held.get(gateway)?.get(own).copied();
        declared.iter().map(|own| (*own, port(own).ok_or_else(|| "no port is free".to_owned()))).collect()
    }

    fn release_all_but(&mut self, kept: &BTreeSet<(&ObjectKey, ListenerPort)>, now: u64) -> BTreeSet<Socket> {
        self.released.retain(|_, released| now < released.at.saturating_add(QUARANTINE));
        let mut sockets = BTreeSet::new();
        for (gateway, ports) in &mut self.held {
            for (listener, port) in ports.extract_if(.., |own, _| !kept.contains(&(gateway, *own))) {
                let socket = (listener.transport, port);
                self.released.insert(socket, Released { gateway: gateway.clone(), listener, at: now });
                sockets.insert(socket);
            }
        }
        self.held.retain(|_, ports| !ports.is_empty());
        sockets
    }

    /// To each listener that has no port yet.
    fn offer(
        &mut self,
        asked: &[(&ObjectKey, ListenerPort)],
        mut choose: impl FnMut(&ObjectKey, ListenerPort) -> Option<u16>,
    ) {
        for &(gateway, own) in asked {
            if self.held.get(gateway).is_none_or(|ports| !ports.contains_key(&own))
                && let Some(port) = choose(gateway, own)
            {
                self.held.entry(gateway.clone()).or_default().insert(own, port);
            }
        }
    }

    fn changes_since(&self, before: &Self) -> Vec<Memo> {
        let fleet = node().fleet;
        let record = |ports: &PortMap| {
            let claim = |port| Claim { fleet: fleet.clone(), port, state: ClaimState::Granted };
            let claims = ports.iter().map(|(own, port)| (*own, claim(*port))).collect();
            Record { controller: names::CONTROLLER.into(), class: super::LOCAL.into(), claims, other: None }
        };
        let records = differences(&before.held, &self.held)
            .map(|(gateway, ports)| Memo::Record(gateway.clone(), ports.map(record)));
        let releases = differences(&before.released, &self.released).map(|(&(transport, port), released)| {
            Memo::Released(Slot { fleet: fleet.clone(), transport, port }, released.cloned())
        });
        records.chain(releases).collect()
    }
}

fn differences<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>)> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter().filter(|key| old.get(key) != new.get(key)).map(|key| (key, new.get(key)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `wanted` is a Gateway's name and its one port. Ports under 1024 cannot be bound.
    fn assign(assignments: &mut PortAssignments, now: u64, wanted: &[(&str, u16)]) -> (Vec<u16>, Vec<Memo>) {
        let entry = |(name, port): &(&str, u16)| (ObjectKey::new("n", *name), vec![ListenerPort::tcp(*port)]);
        let wanted: Vec<_> = wanted.iter().map(entry).collect();
        let memos = assignments.assign(&wanted, now, |_, port| port >= 1024);
        let ports = wanted.iter().flat_map(|(gateway, own)| assignments.ports(gateway, own).into_values());
        (ports.map(Result::unwrap).collect(), memos)
    }

    #[test]
    fn a_listener_gets_its_own_port_if_it_can_and_no_spare_one_is_anothers_own() {
        let wanted = [("a", 80), ("b", 8080), ("c", 8080), ("d", 10_000)];
        assert_eq!(assign(&mut PortAssignments::default(), 0, &wanted).0, [10_001, 8080, 10_002, 10_000]);
    }

    #[test]
    fn ports_stay_through_additions_reordering_and_a_restart() {
        let mut assignments = PortAssignments::default();
        let (_, mut memos) = assign(&mut assignments, 0, &[("a", 80), ("c", 80)]);
        let (ports, more) = assign(&mut assignments, 0, &[("c", 80), ("b", 80), ("a", 80)]);
        assert_eq!(ports, [10_001, 10_002, 10_000]);
        memos.extend(more);
        let (ports, more) = assign(&mut PortAssignments::new(memos), 0, &[("a", 80), ("b", 80), ("c", 80)]);
        assert_eq!((ports, more.len()), (vec![10_000, 10_002, 10_001], 0));
    }

    #[test]
    fn a_spare_port_waits_for_its_last_holder_for_an_hour() {
        let mut assignments = PortAssignments::default();
        assign(&mut assignments, 0, &[("a", 80)]);
        assert_eq!(assign(&mut assignments, 1, &[("b", 80)]).0, [10_001]);
        assert_eq!(assign(&mut assignments, 2, &[("c", 80), ("a", 80)]).0, [10_002, 10_000]);
        assert_eq!(assign(&mut assignments, 2 + QUARANTINE, &[("d", 80)]).0, [10_001]);
    }

    #[test]
    fn a_renamed_gateway_has_its_own_port_at_once() {
        let mut assignments = PortAssignments::default();
        assign(&mut assignments, 0, &[("a", 8080)]);
        let wanted = [(ObjectKey::new("n", "b"), vec![ListenerPort::tcp(8080)])];
        assignments.assign(&wanted, 1, |_, port| port != 8080);
        assert_eq!(
            assignments.ports(&wanted[0].0, &wanted[0].1).into_values().collect::<Vec<_>>(),
            [Ok(8080)]
        );
    }
}
