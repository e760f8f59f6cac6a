//! Reports as they travel between replicas, which may be of two releases.
//!
//! The gRPC method's name holds the version. Within one, a report may gain only fields that can be ignored.

use std::hash::Hash;

use ahash::HashSet;

use super::store::BATCH;
use crate::{
    base::{fleet::NodeId, key::ObjectKey},
    xds::report::Report,
};

pub(crate) const METHOD: &str = "/berth.report.v1.Reports/Stream";
pub(super) const MAX_FRAME_BYTES: usize = 64 << 20;

/// A stream's frames make up a snapshot until one says that it is complete. The rest are changes.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Frame {
    /// A JSON array.
    #[prost(bytes = "vec", tag = "1")]
    reports: Vec<u8>,
    #[prost(bool, tag = "2")]
    pub completes_snapshot: bool,
    /// A JSON array of the reports of overload, which follow the others. Some releases cannot read these.
    #[prost(bytes = "vec", tag = "3")]
    overloads: Vec<u8>,
}

impl Frame {
    pub(super) fn of(reports: &[Report]) -> Self {
        let (overloads, reports) =
            reports.iter().partition(|report| matches!(report, Report::Overload { .. }));
        let [reports, overloads] = [reports, overloads].map(|reports: Vec<&Report>| {
            serde_json::to_vec(&reports).expect("a report has no map whose keys are not text")
        });
        Self { reports, completes_snapshot: false, overloads }
    }

    /// Encodes each frame only as it is taken.
    pub(crate) fn snapshot(reports: Vec<Report>) -> impl Iterator<Item = Self> {
        let starts = (0..reports.len()).step_by(BATCH);
        let parts = starts.map(move |start| Self::of(&reports[start..reports.len().min(start + BATCH)]));
        parts.chain([Self { completes_snapshot: true, ..Self::of(&[]) }])
    }

    pub(super) fn reports(&self) -> serde_json::Result<Vec<Report>> {
        let mut reports: Vec<Report> = serde_json::from_slice(&self.reports)?;
        if !self.overloads.is_empty() {
            reports.extend(serde_json::from_slice::<Vec<Report>>(&self.overloads)?);
        }
        Ok(reports)
    }
}

/// A snapshot as it arrives. It names each Envoy and each Gateway hundreds of times, so their names are kept once.
#[derive(Default)]
pub(super) struct Snapshot {
    pub reports: Vec<Report>,
    nodes: HashSet<NodeId>,
    gateways: HashSet<ObjectKey>,
}

impl Snapshot {
    pub(super) fn extend(&mut self, reports: Vec<Report>) {
        for mut report in reports {
            if let Report::Gateway { node, gateway, .. } = &mut report {
                share(node, &mut self.nodes);
                share(gateway, &mut self.gateways);
            }
            self.reports.push(report);
        }
    }
}

fn share<T: Clone + Eq + Hash>(name: &mut T, known: &mut HashSet<T>) {
    match known.get(name) {
        Some(first) => name.clone_from(first),
        None => drop(known.insert(name.clone())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::key::Transport,
        translate::envoy::ResourceKind,
        xds::report::{Acceptance, Rejection},
    };

    fn node() -> NodeId {
        "berth:0/a".parse().unwrap()
    }

    #[test]
    fn version_one_is_read_the_same_by_every_release() {
        let json = r#"[
            {"Connected": {"node": "berth:0/a", "ready": true, "added_later": 1}},
            {"Gateway": {"node": "berth:0/a", "gateway": "n/g", "acceptance": {"stamp": 18446744073709551615,
                "ports": [10080], "rejections": [{"kind": "Routes", "name": "n/g/x", "cause": "bad"}]}}},
            {"Disconnected": {"node": "berth:0/a"}}]"#;
        let rejections =
            vec![Rejection { kind: ResourceKind::Routes, name: "n/g/x".into(), cause: "bad".into() }];
        let acceptance = Some(Acceptance {
            stamp: Some(u64::MAX),
            ports: vec![(Transport::Tcp, 10080), (Transport::Udp, 10080)],
            rejections,
        });
        let expected = [
            Report::Connected { node: node(), ready: true },
            Report::Gateway { node: node(), gateway: "n/g".parse().unwrap(), acceptance },
            Report::Disconnected { node: node() },
        ];
        assert_eq!(Frame { reports: json.into(), ..Frame::default() }.reports().unwrap(), expected);
        assert_eq!(Frame::of(&expected).reports().unwrap(), expected);
    }

    #[test]
    fn an_accepted_port_keeps_its_transport_beside_its_bare_number() {
        let acceptance = Acceptance { ports: vec![(Transport::Tcp, 10053)], ..Acceptance::default() };
        let json = serde_json::json!(acceptance);
        assert_eq!(json["ports"], serde_json::json!([10053]));
        assert_eq!(serde_json::from_value::<Acceptance>(json).unwrap(), acceptance);
    }

    #[test]
    fn overload_travels_where_a_release_that_does_not_know_it_does_not_look() {
        let reports = [
            Report::Connected { node: node(), ready: true },
            Report::Overload { node: node(), overload: Default::default() },
        ];
        let frame = Frame::of(&reports);
        assert_eq!(frame.reports, Frame::of(&reports[..1]).reports);
        assert_eq!(frame.reports().unwrap(), reports);
    }

    #[test]
    fn a_snapshot_of_any_size_is_complete_only_at_its_last_frame() {
        for size in [0, 1, BATCH, BATCH * 2 + 1] {
            let frames: Vec<_> = Frame::snapshot(vec![Report::Disconnected { node: node() }; size]).collect();
            assert_eq!(frames.iter().map(|frame| frame.reports().unwrap().len()).sum::<usize>(), size);
            assert_eq!(frames.iter().position(|frame| frame.completes_snapshot), Some(frames.len() - 1));
        }
    }
}
