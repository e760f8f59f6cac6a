//! Holds back what an edge Envoy says of a Gateway until it has accepted the shared table that goes with that.
//!
//! A Gateway's hostnames are in resources that all of the edge's Gateways share. Without this, a Gateway would count
//! as accepted while its names are still unknown, and as gone while its address is still in use.

use std::collections::VecDeque;

use super::report::Report;
use crate::{base::key::ObjectKey, translate::envoy::edge::table_key};

pub(super) struct EdgeGate {
    table: ObjectKey,
    /// The stamps of the table, which grow: the newest that the stream knows, and the last that was accepted.
    latest: u64,
    accepted: u64,
    /// Each with the stamp that it waits for.
    held: VecDeque<(u64, Report)>,
}

impl EdgeGate {
    pub(super) fn new() -> Self {
        Self { table: table_key(), latest: 0, accepted: 0, held: VecDeque::new() }
    }

    pub(super) fn table(&self) -> &ObjectKey {
        &self.table
    }

    /// `None` once the edge has no table, when nothing is left to wait for.
    pub(super) fn aim_at(&mut self, stamp: Option<u64>) {
        match stamp {
            Some(stamp) => self.latest = stamp,
            None => self.accepted = self.latest,
        }
    }

    /// Gives the reports that are now due, in their order.
    pub(super) fn pass(&mut self, reports: Vec<Report>) -> Vec<Report> {
        let mut due = Vec::new();
        for report in reports {
            match &report {
                Report::Gateway { gateway, acceptance, .. } if *gateway == self.table => {
                    self.accepted =
                        self.accepted.max(acceptance.as_ref().and_then(|it| it.stamp).unwrap_or(0));
                    due.push(report);
                }
                _ => self.held.push_back((self.latest, report)),
            }
        }
        let count = self.held.partition_point(|(needed, _)| *needed <= self.accepted);
        due.extend(self.held.drain(..count).map(|(_, report)| report));
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xds::report::Acceptance;

    fn report(gateway: ObjectKey, stamp: Option<u64>) -> Report {
        let acceptance = stamp.map(|stamp| Acceptance { stamp: Some(stamp), ..Acceptance::default() });
        Report::Gateway { node: "edge:edge/a".parse().unwrap(), gateway, acceptance }
    }

    #[test]
    fn a_gateway_is_reported_only_with_a_table_at_least_as_new_as_its_change() {
        let mut gate = EdgeGate::new();
        let (came, went) =
            (report(ObjectKey::new("a", "web"), Some(7)), report(ObjectKey::new("b", "web"), None));
        gate.aim_at(Some(1));
        assert_eq!(gate.pass(vec![came.clone()]), []);
        gate.aim_at(Some(2));
        assert_eq!(
            gate.pass(vec![went.clone(), report(table_key(), Some(1))]),
            [report(table_key(), Some(1)), came]
        );
        assert_eq!(gate.pass(vec![report(table_key(), Some(3))]), [report(table_key(), Some(3)), went]);
    }
}
