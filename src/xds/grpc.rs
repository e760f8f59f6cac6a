//! Whatever opens a delta stream in; Envoy's aggregated discovery service out.

use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
    aggregated_discovery_service_server::{AggregatedDiscoveryService, AggregatedDiscoveryServiceServer},
};
use futures::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming, metadata::MetadataMap};

pub type Messages<T> = BoxStream<'static, Result<T, Status>>;
pub type Requests = Messages<DeltaDiscoveryRequest>;
pub type Responses = Messages<DeltaDiscoveryResponse>;

/// Decides whose a stream is, and whether to serve it.
pub trait Entrance: Sized + Send + Sync + 'static {
    fn enter(
        &self,
        headers: MetadataMap,
        requests: Requests,
    ) -> impl Future<Output = Result<Responses, Status>> + Send;

    /// Answers every other service and method with `UNIMPLEMENTED`.
    fn into_service(self) -> Service<Self> {
        AggregatedDiscoveryServiceServer::new(DeltaOnly(self))
    }
}

pub type Service<E> = AggregatedDiscoveryServiceServer<DeltaOnly<E>>;

pub struct DeltaOnly<E>(E);

#[tonic::async_trait]
impl<E: Entrance> AggregatedDiscoveryService for DeltaOnly<E> {
    type StreamAggregatedResourcesStream = Messages<DiscoveryResponse>;
    type DeltaAggregatedResourcesStream = Responses;

    async fn stream_aggregated_resources(
        &self,
        _: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Messages<DiscoveryResponse>>, Status> {
        Err(Status::unimplemented("Berth serves delta ADS alone: set api_type to DELTA_GRPC"))
    }

    async fn delta_aggregated_resources(
        &self,
        request: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Responses>, Status> {
        let (headers, _, requests) = request.into_parts();
        self.0.enter(headers, requests.boxed()).await.map(Response::new)
    }
}
