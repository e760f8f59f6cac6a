//! Adds up every member's reports, to say how far a fleet's Envoys have accepted a Gateway.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Arrival,
    holdings::{Holdings, Pool},
};
use crate::{
    base::{
        fleet::FleetId,
        key::{ContainerPort, ObjectKey},
    },
    xds::report::{Acceptance, Overload, Rejection, Report},
};

#[derive(Debug, Default)]
struct Envoy {
    /// Orders the streams of one pod, since a frozen member still reports one that has ended.
    connected: u64,
    ready: bool,
    gateways: Holdings,
    overload: Overload,
}

/// By pod, then by the member that reports it.
type Fleet = BTreeMap<(Arc<str>, Arc<str>), Envoy>;

#[derive(Debug, Default)]
pub(crate) struct Tally {
    fleets: HashMap<FleetId, Fleet>,
    pool: Pool,
    members: BTreeSet<Arc<str>>,
    heard: BTreeSet<Arc<str>>,
    connections: u64,
}

/// What may have a different [`AckSummary`] now.
#[derive(Debug, Default)]
pub(crate) struct Affected {
    pub everything: bool,
    pub fleets: BTreeSet<FleetId>,
    pub gateways: BTreeSet<ObjectKey>,
}

/// Which Envoys of a fleet receive traffic.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Readiness<'a> {
    /// Those that are connected and have accepted their readiness listener.
    Reported,
    /// These pods, connected or not.
    Pods(&'a BTreeSet<Arc<str>>),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct AckSummary {
    /// Some Envoy that receives traffic may be missing from the reports.
    pub partial: bool,
    pub any_ready: bool,
    /// A Ready Envoy has accepted the Gateway's current configuration.
    pub confirmed: bool,
    /// The container ports that every Ready Envoy, and at least one, has accepted.
    pub ports: Vec<ContainerPort>,
    pub rejections: Vec<Rejection>,
    /// Some Envoy is short of memory.
    pub is_shedding: bool,
    /// Some Envoy turns away the Gateway's traffic, which is at its part of its namespace's budget.
    pub is_refusing: bool,
}

impl Tally {
    pub(crate) fn set_members(&mut self, members: BTreeSet<Arc<str>>, affected: &mut Affected) {
        affected.everything |= self.members != members;
        self.members = members;
    }

    pub(crate) fn apply(&mut self, arrival: Arrival, affected: &mut Affected) {
        let (member, reports) = match arrival {
            Arrival::Changes { member, reports } => (member, reports),
            Arrival::Snapshot { member, reports } => {
                self.forget(&member, affected);
                self.heard.insert(member.clone());
                (member, reports)
            }
            Arrival::Lost { member } => return self.forget(&member, affected),
        };
        for report in reports {
            self.note(&member, report, affected);
        }
    }

    fn forget(&mut self, member: &Arc<str>, affected: &mut Affected) {
        self.heard.remove(member);
        self.fleets.retain(|_, fleet| {
            fleet.retain(|(_, reporter), _| reporter != member);
            !fleet.is_empty()
        });
        affected.everything = true;
    }

    fn note(&mut self, member: &Arc<str>, report: Report, affected: &mut Affected) {
        let (Report::Connected { node, .. }
        | Report::Gateway { node, .. }
        | Report::Overload { node, .. }
        | Report::Disconnected { node }) = &report;
        let (id, stream) = (node.fleet.clone(), (node.pod.clone(), member.clone()));
        let is_connected = || self.fleets.get(&id).is_some_and(|fleet| fleet.contains_key(&stream));
        if matches!(report, Report::Overload { .. }) && !is_connected() {
            return;
        }
        let fleet = self.fleets.entry(id.clone()).or_default();
        self.connections += 1;
        let envoy =
            fleet.entry(stream.clone()).or_insert(Envoy { connected: self.connections, ..Envoy::default() });
        match report {
            Report::Gateway { gateway, acceptance, .. } => {
                envoy.gateways.set(gateway.clone(), acceptance, &mut self.pool);
                affected.gateways.insert(gateway);
                return;
            }
            Report::Overload { overload, .. } => {
                let before = std::mem::replace(&mut envoy.overload, overload);
                affected
                    .gateways
                    .extend(before.refusing.symmetric_difference(&envoy.overload.refusing).cloned());
                if before.is_shedding == envoy.overload.is_shedding {
                    return;
                }
            }
            Report::Connected { ready, .. } => envoy.ready = ready,
            Report::Disconnected { .. } => {
                fleet.remove(&stream);
                if fleet.is_empty() {
                    self.fleets.remove(&id);
                }
            }
        }
        affected.fleets.insert(id);
    }

    /// Whether every live member has reported.
    fn is_complete(&self) -> bool {
        !self.members.is_empty() && self.members.is_subset(&self.heard)
    }

    /// Each pod's newest stream at a live member.
    fn envoys(&self, fleet: &FleetId) -> BTreeMap<&Arc<str>, &Envoy> {
        let mut newest = BTreeMap::new();
        let streams = self.fleets.get(fleet).into_iter().flatten();
        for ((pod, _), envoy) in streams.filter(|((_, member), _)| self.members.contains(member)) {
            let held: &mut &Envoy = newest.entry(pod).or_insert(envoy);
            if envoy.connected > held.connected {
                *held = envoy;
            }
        }
        newest
    }

    /// The pods that have a stream, if every member has said.
    pub(crate) fn seen(&self, fleet: &FleetId) -> Option<BTreeSet<Arc<str>>> {
        self.is_complete().then(|| self.envoys(fleet).into_keys().cloned().collect())
    }

    /// Whether every ready Envoy that has a stream has accepted this stamp of the Gateway, or with `None` has nothing
    /// of it.
    pub(crate) fn all_hold(&self, fleet: &FleetId, gateway: &ObjectKey, stamp: Option<u64>) -> bool {
        let holds = |envoy: &Envoy| envoy.gateways.get(gateway).map(|held| held.stamp) == stamp.map(Some);
        self.envoys(fleet).into_values().all(|envoy| !envoy.ready || holds(envoy))
    }

    pub(crate) fn acks(
        &self,
        fleet: &FleetId,
        gateway: &ObjectKey,
        stamp: u64,
        readiness: Readiness<'_>,
    ) -> AckSummary {
        let envoys = self.envoys(fleet);
        let mut acks = match readiness {
            Readiness::Reported => AckSummary {
                partial: !self.is_complete(),
                any_ready: envoys.values().any(|envoy| envoy.ready),
                ..AckSummary::default()
            },
            Readiness::Pods(pods) => AckSummary {
                partial: pods.iter().any(|pod| !envoys.get(pod).is_some_and(|envoy| envoy.ready)),
                any_ready: !pods.is_empty(),
                ..AckSummary::default()
            },
        };
        let nothing = Acceptance::default();
        let mut common: Option<Vec<ContainerPort>> = None;
        for (pod, envoy) in envoys {
            let acceptance = envoy.gateways.get(gateway).unwrap_or(&nothing);
            acks.rejections.extend(acceptance.rejections.iter().cloned());
            acks.is_shedding |= envoy.overload.is_shedding;
            acks.is_refusing |= envoy.overload.refusing.contains(gateway);
            if envoy.ready {
                common
                    .get_or_insert_with(|| acceptance.ports.clone())
                    .retain(|port| acceptance.ports.contains(port));
                let has_traffic = !matches!(readiness, Readiness::Pods(pods) if !pods.contains(pod));
                acks.confirmed |= has_traffic && acceptance.stamp == Some(stamp);
            }
        }
        acks.rejections.sort_by(|a, b| (a.kind, &a.name, &a.cause).cmp(&(b.kind, &b.name, &b.cause)));
        acks.rejections.dedup_by(|a, b| (a.kind, &a.name) == (b.kind, &b.name));
        AckSummary { ports: common.filter(|_| !acks.partial).unwrap_or_default(), ..acks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp(ports: &[u16]) -> Vec<ContainerPort> {
        ports.iter().map(|port| (crate::base::key::Transport::Tcp, *port)).collect()
    }

    fn envoy(pod: &str, ports: &[u16]) -> Vec<Report> {
        let node: crate::base::fleet::NodeId = format!("berth:0/{pod}").parse().unwrap();
        let acceptance = Some(Acceptance { stamp: Some(7), ports: tcp(ports), rejections: Vec::new() });
        let gateway = Report::Gateway { node: node.clone(), gateway: "a/web".parse().unwrap(), acceptance };
        vec![gateway, Report::Connected { node, ready: true }]
    }

    fn tally(members: &[&str], snapshots: Vec<(&str, Vec<Report>)>) -> Tally {
        let mut tally = Tally::default();
        tally.set_members(members.iter().map(|member| (*member).into()).collect(), &mut Affected::default());
        for (member, reports) in snapshots {
            tally.apply(Arrival::Snapshot { member: member.into(), reports }, &mut Affected::default());
        }
        tally
    }

    fn acks(tally: &Tally, readiness: Readiness<'_>) -> AckSummary {
        tally.acks(&"berth:0".parse().unwrap(), &"a/web".parse().unwrap(), 7, readiness)
    }

    #[test]
    fn a_port_counts_once_every_ready_envoy_has_accepted_it() {
        let tally = tally(&["m", "n"], vec![("m", envoy("x", &[1, 2])), ("n", envoy("y", &[2]))]);
        assert_eq!(acks(&tally, Readiness::Reported).ports, tcp(&[2]));
    }

    #[test]
    fn no_port_counts_while_a_member_or_a_ready_pod_is_unheard() {
        let tally = tally(&["m", "n"], vec![("m", envoy("x", &[1]))]);
        let pods = |names: &[&str]| names.iter().map(|name| (*name).into()).collect();
        assert!(acks(&tally, Readiness::Reported).ports.is_empty());
        assert!(acks(&tally, Readiness::Pods(&pods(&["x", "y"]))).ports.is_empty());
        assert_eq!(acks(&tally, Readiness::Pods(&pods(&["x"]))).ports, tcp(&[1]));
        assert!(!acks(&tally, Readiness::Pods(&pods(&[]))).confirmed);
    }

    #[test]
    fn a_pods_newest_stream_speaks_for_it() {
        let tally = tally(&["m", "n"], vec![("n", envoy("x", &[1])), ("m", envoy("x", &[1, 2]))]);
        assert_eq!(acks(&tally, Readiness::Reported).ports, tcp(&[1, 2]));
    }
}
