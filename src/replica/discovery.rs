//! Serves [`Ads`] over gRPC. A client gets the configuration of the fleet that its certificate names, or is
//! refused.

use std::{pin::Pin, time::Duration};

use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tonic::{Status, metadata::MetadataMap};

use super::{
    gatekeeper::{Gatekeeper, Pass},
    shard::Denial,
    usage::UsageReader,
};
use crate::{
    base::fleet::{FleetId, NodeId},
    translate::envoy::bootstrap::NODE_HEADER,
    xds::{
        Ads,
        grpc::{Entrance, Requests, Responses, Service},
    },
};

/// A reconnecting Envoy's first request names every resource of a type that it holds. A tenant can read a
/// dedicated fleet's key, and one Gateway needs far less.
const MAX_SHARED_REQUEST_BYTES: usize = 128 << 20;
const MAX_DEDICATED_REQUEST_BYTES: usize = 8 << 20;
const FIRST_REQUEST: Duration = Duration::from_secs(5);

/// Serves one connection.
pub(super) struct Discovery {
    fleet: FleetId,
    usage: UsageReader,
    ads: Ads,
    gatekeeper: Gatekeeper,
}

impl Discovery {
    pub(super) fn server(
        fleet: FleetId,
        usage: UsageReader,
        ads: Ads,
        gatekeeper: Gatekeeper,
    ) -> Service<Self> {
        let limit = match fleet {
            FleetId::Shared { .. } | FleetId::Edge(_) => MAX_SHARED_REQUEST_BYTES,
            FleetId::Dedicated(_) => MAX_DEDICATED_REQUEST_BYTES,
        };
        Self { fleet, usage, ads, gatekeeper }.into_service().max_decoding_message_size(limit)
    }

    /// Hashes have no order, so a stale replica could roll back an Envoy that holds anything. An Envoy says what
    /// it holds type by type, so every request is checked; the first before the fleet is built for nothing.
    async fn if_empty(&self, requests: Requests, pass: &Pass) -> Result<Requests, Status> {
        let revoked = pass.revoked.clone();
        let mut requests = requests
            .take_while(move |request| {
                let empty =
                    request.as_ref().is_ok_and(|request| request.initial_resource_versions.is_empty());
                if !empty {
                    revoked.cancel();
                }
                std::future::ready(empty)
            })
            .peekable();
        match tokio::time::timeout(FIRST_REQUEST, Pin::new(&mut requests).peek()).await {
            Ok(Some(_)) => Ok(requests.boxed()),
            _ => Err(self.gatekeeper.turn_away(Denial::Stale)),
        }
    }
}

/// An Envoy that claims another fleet gets nothing: that fleet's Services select it, so serving it even its
/// certificate's own fleet would cross two tenants' traffic.
fn identify(fleet: &FleetId, headers: &MetadataMap) -> Result<NodeId, Status> {
    let header = headers.get(NODE_HEADER).and_then(|value| value.to_str().ok());
    let missing =
        || Status::invalid_argument(format!("no {NODE_HEADER} header: start Envoy from Berth's bootstrap"));
    let claimed: NodeId = header
        .ok_or_else(missing)?
        .parse()
        .map_err(|e| Status::invalid_argument(format!("{NODE_HEADER}: {e}")))?;
    if claimed.fleet != *fleet {
        return Err(Status::permission_denied(format!(
            "the certificate is fleet {fleet}'s, but the node is {claimed}"
        )));
    }
    Ok(NodeId { fleet: fleet.clone(), pod: claimed.pod })
}

/// Ends with `UNAVAILABLE` as soon as the pass is revoked, which drops the session.
fn while_valid(responses: Responses, pass: Pass) -> Responses {
    let responses = responses.take_until(CancellationToken::cancelled_owned(pass.revoked.clone()));
    let farewell = async move {
        drop(pass);
        Err(Status::unavailable("this replica let go of the stream; try the next"))
    };
    responses.chain(stream::once(farewell)).boxed()
}

impl Entrance for Discovery {
    async fn enter(&self, headers: MetadataMap, requests: Requests) -> Result<Responses, Status> {
        let node = identify(&self.fleet, &headers)?;
        let pass = self.gatekeeper.admit(&node).await?;
        let mut requests = requests.take_until(pass.revoked.clone().cancelled_owned()).boxed();
        if pass.only_if_empty {
            requests = self.if_empty(requests, &pass).await?;
        }
        Ok(while_valid(self.ads.serve_reading(node, requests, self.usage.clone().readings()), pass))
    }
}
