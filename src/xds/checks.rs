//! Keeps a health check that hangs from keeping its cluster warming.
//!
//! Envoy holds a new or changed cluster back until every endpoint has been checked once, however long that takes.
//! Meanwhile it acknowledges no cluster, and if it is starting, asks for no listener. It does not wait for an
//! endpoint whose check is turned off. So a cluster that takes too long gets its endpoints in that form, and once
//! it is in place, as they are.

use std::time::{Duration, Instant};

use envoy_types::pb::envoy::config::{
    cluster::v3::Cluster,
    endpoint::v3::{ClusterLoadAssignment, lb_endpoint::HostIdentifier},
};
use prost::Message;

use super::{published::Entry, resource_table::ResourceTable, slot::AckState};
use crate::translate::envoy::{Resource, ResourceKind};

/// Longer than a check's default timeout. Waiting is better where it works: no request meets a failed endpoint.
const FIRST_CHECKS: Duration = Duration::from_secs(2);

/// Of one Gateway in one Envoy.
#[derive(Default, PartialEq)]
pub(super) struct FirstChecks {
    /// It runs from the oldest wait, so that further edits do not put it off.
    deadline: Option<Instant>,
    pub overdue: bool,
}

impl FirstChecks {
    /// Returns when to look again.
    pub(crate) fn observe(
        &mut self,
        clusters: &[&Entry],
        table: &ResourceTable,
        now: Instant,
    ) -> Option<Instant> {
        let waiting = clusters.iter().any(|cluster| may_wait(cluster, table));
        self.deadline = waiting.then(|| self.deadline.unwrap_or(now + FIRST_CHECKS));
        self.overdue = self.deadline.is_some_and(|deadline| deadline <= now);
        self.deadline.filter(|_| !self.overdue)
    }

    pub(crate) fn offer(
        &self,
        cluster: Option<&Entry>,
        endpoints: &Entry,
        table: &mut ResourceTable,
        now: Instant,
    ) {
        if self.overdue && cluster.is_some_and(|cluster| may_wait(cluster, table)) {
            table.offer(&Entry::new(unchecked(endpoints.resource())), now);
        } else {
            table.offer(endpoints, now);
        }
    }
}

/// A starting Envoy acknowledges its clusters before they are warm, but asks for listeners only after.
pub(super) fn may_wait(cluster: &Entry, table: &ResourceTable) -> bool {
    cluster.is_checked
        && table.slot(ResourceKind::Cluster, &cluster.name).is_some()
        && (table.ack_state(cluster) == AckState::Pending || !table.is_open(ResourceKind::Listener))
}

pub(crate) fn is_checked(resource: &Resource) -> bool {
    resource.kind == ResourceKind::Cluster
        && Cluster::decode(resource.body.clone()).is_ok_and(|cluster| !cluster.health_checks.is_empty())
}

fn unchecked(endpoints: Resource) -> Resource {
    let mut assignment = ClusterLoadAssignment::decode(endpoints.body).unwrap_or_default();
    for each in assignment.endpoints.iter_mut().flat_map(|locality| &mut locality.lb_endpoints) {
        if let Some(HostIdentifier::Endpoint(endpoint)) = &mut each.host_identifier {
            endpoint.health_check_config.get_or_insert_default().disable_active_health_check = true;
        }
    }
    Resource::new(ResourceKind::Endpoints, endpoints.name, assignment.encode_to_vec())
}
