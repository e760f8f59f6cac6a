//! Groups resources and removals into responses, in an order that Envoy can apply.

use std::{num::NonZeroU64, sync::Arc};

use envoy_types::pb::{
    envoy::{
        config::core::v3::ControlPlane,
        service::discovery::v3::{self as discovery, DeltaDiscoveryResponse},
    },
    google::protobuf::Any,
};

use crate::translate::envoy::{Resource, ResourceKind};

/// Shares its bytes with the fleet until it is written.
#[derive(Debug)]
pub(super) struct Response {
    pub kind: ResourceKind,
    pub nonce: NonZeroU64,
    pub resources: Vec<Resource>,
    pub removed: Vec<Arc<str>>,
}

impl Response {
    pub(super) fn into_message(self, replica: &str) -> DeltaDiscoveryResponse {
        let type_url = self.kind.type_url();
        let resource = |resource: Resource| discovery::Resource {
            name: resource.name.to_string(),
            version: resource.version.to_string(),
            resource: Some(Any { type_url: type_url.into(), value: resource.body.to_vec() }),
            ..Default::default()
        };
        DeltaDiscoveryResponse {
            type_url: type_url.into(),
            nonce: self.nonce.to_string(),
            resources: self.resources.into_iter().map(resource).collect(),
            removed_resources: self.removed.iter().map(ToString::to_string).collect(),
            control_plane: Some(ControlPlane { identifier: replica.into() }),
            ..Default::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    responses: Vec<Response>,
    /// By kind, the response that gathers its resources and the one that gathers its removals.
    batches: [Option<usize>; ResourceKind::ALL.len()],
    removals: [Option<usize>; ResourceKind::ALL.len()],
    nonces: u64,
}

impl Outbox {
    fn start(&mut self, kind: ResourceKind) -> usize {
        let nonce = NonZeroU64::MIN.saturating_add(self.nonces);
        self.nonces += 1;
        self.responses.push(Response { kind, nonce, resources: Vec::new(), removed: Vec::new() });
        self.responses.len() - 1
    }

    /// Sees that a response of this kind goes out, be it empty.
    pub(crate) fn batch(&mut self, kind: ResourceKind) -> usize {
        let at = self.batches[kind as usize].unwrap_or_else(|| self.start(kind));
        *self.batches[kind as usize].insert(at)
    }

    pub(super) fn send(&mut self, resource: Resource, alone: bool) -> NonZeroU64 {
        let at = if alone { self.start(resource.kind) } else { self.batch(resource.kind) };
        self.responses[at].resources.push(resource);
        self.responses[at].nonce
    }

    /// Removals have responses of their own, which nothing can make Envoy reject.
    pub(super) fn remove(&mut self, kind: ResourceKind, name: Arc<str>) {
        let at = self.removals[kind as usize].unwrap_or_else(|| self.start(kind));
        self.removals[kind as usize] = Some(at);
        self.responses[at].removed.push(name);
    }

    /// By kind, which puts clusters before their endpoints and secrets before their listeners. Removals lead,
    /// so that a port is free before another listener asks for it.
    pub(super) fn take(&mut self) -> Vec<Response> {
        (self.batches, self.removals) = Default::default();
        let mut responses = std::mem::take(&mut self.responses);
        responses.sort_by_key(|response| (response.kind, response.removed.is_empty()));
        responses
    }
}
