//! The API server's own record of what the replicas wrote.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::{Bed, api_server::ADMIN, process::lock, wait::eventually};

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

/// As much of the log as has been read.
#[derive(Default)]
pub(crate) struct Audit {
    offset: u64,
    writes: Vec<Write>,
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
        self.read_audit(<[Write]>::to_vec)
    }

    /// Parses only what is new, since waits call this many times a second.
    fn read_audit<T>(&self, read: impl FnOnce(&[Write]) -> T) -> T {
        let mut audit = lock(&self.audit);
        let mut news = Vec::new();
        if let Ok(mut log) = File::open(self.directory().join("audit.log")) {
            log.seek(SeekFrom::Start(audit.offset))
                .and_then(|_| log.read_to_end(&mut news))
                .expect("a readable log");
        }
        for line in news.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            audit.offset += line.len() as u64;
            audit.writes.push(parse(&serde_json::from_slice(line).expect("an audit event is JSON")));
        }
        read(&audit.writes)
    }

    /// [`Bed::writes`] less those to Leases, which never cease.
    pub fn writes_but_leases(&self) -> Vec<Write> {
        self.writes().into_iter().filter(|write| write.resource != "leases").collect()
    }

    /// Waits until the leader has renewed its Lease this many more times, about once a second. To show that
    /// something does not happen, this is a clock that stops when Berth gets no CPU.
    pub async fn heartbeats(&self, count: usize) {
        let is_renewal = |write: &&Write| write.key.ends_with("/berth-leader") && write.code == 200;
        let renewals = || self.read_audit(|writes| writes.iter().filter(is_renewal).count());
        let goal = renewals() + count;
        eventually(&format!("{count} renewals of the leader's Lease"), async || {
            let missing = goal.saturating_sub(renewals());
            ensure!(missing == 0, "{missing} are missing");
            Ok(())
        })
        .await;
    }

    /// Waits until four heartbeats pass with no other write, which outlasts a new leader's pause before a Service grows.
    pub async fn at_rest(&self) {
        eventually("Berth to stop writing", async || {
            let before = self.writes_but_leases().len();
            self.heartbeats(4).await;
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
