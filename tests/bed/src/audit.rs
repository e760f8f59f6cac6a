//! The API server's own record of what the replicas wrote.

use std::fs;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::{Bed, api_server::ADMIN, wait::eventually};

/// One attempt by a replica to change something.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    pub replica: String,
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// For instance `leases` or `gateways/status`.
    pub resource: String,
    /// `NAMESPACE/NAME`, or `NAME`.
    pub key: String,
    /// The HTTP status of the answer.
    pub code: u64,
}

pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": [ADMIN, "system:apiserver"]},
            {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
        ],
    })
}

impl Bed {
    /// Every write so far, refused ones too, in order. To see those of one step, skip as many as there were
    /// before it.
    pub fn writes(&self) -> Vec<Write> {
        let log = fs::read_to_string(self.directory().join("audit.log")).unwrap_or_default();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| parse(&serde_json::from_str(line).expect("an audit event is JSON"))).collect()
    }

    /// [`Bed::writes`] less those to Leases, which never cease.
    pub fn writes_but_leases(&self) -> Vec<Write> {
        self.writes().into_iter().filter(|write| write.resource != "leases").collect()
    }

    /// Waits until the leader has renewed its Lease this many more times, about once a second. To show that
    /// something does not happen, this is a clock that stops when Berth gets no CPU.
    pub async fn heartbeats(&self, count: usize) {
        let is_renewal = |write: &&Write| write.key.ends_with("/berth-leader") && write.code == 200;
        let renewals = || self.writes().iter().filter(is_renewal).count();
        let goal = renewals() + count;
        eventually(&format!("{count} renewals of the leader's Lease"), async || {
            ensure!(renewals() >= goal, "{} are missing", goal - renewals());
            Ok(())
        })
        .await;
    }

    /// Waits until two heartbeats pass with no other write.
    pub async fn at_rest(&self) {
        eventually("Berth to stop writing", async || {
            let before = self.writes_but_leases().len();
            self.heartbeats(2).await;
            let since = self.writes_but_leases().split_off(before);
            ensure!(since.is_empty(), "it wrote {since:?}");
            Ok(())
        })
        .await;
    }
}

fn parse(event: &Value) -> Write {
    let path = |parts: [&str; 2]| {
        parts
            .map(|part| event["objectRef"][part].as_str())
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("/")
    };
    Write {
        replica: event["user"]["username"].as_str().unwrap_or_default().to_owned(),
        verb: event["verb"].as_str().unwrap_or_default().to_owned(),
        resource: path(["resource", "subresource"]),
        key: path(["namespace", "name"]),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
    }
}
