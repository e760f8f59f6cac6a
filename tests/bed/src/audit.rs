//! The API server's own record of what the replicas wrote.

use std::fs;

use serde_json::{Value, json};

use crate::{Bed, api_server::ADMIN};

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
