//! Exposes delta streams as Envoy's aggregated discovery service over gRPC. An [`Entrance`] decides which
//! streams to serve.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, aggregated_discovery_service_server::SERVICE_NAME,
};
use futures::{FutureExt, future::BoxFuture, stream::BoxStream};
use tonic::{Status, body::Body, metadata::MetadataMap, server::NamedService};

use super::framing;

pub type Messages<T> = BoxStream<'static, Result<T, Status>>;
pub type Requests = Messages<DeltaDiscoveryRequest>;
pub type Responses = Messages<DeltaDiscoveryResponse>;

const DELTA: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";

/// Decides whose a stream is, and whether to serve it.
pub trait Entrance: Sized + Send + Sync + 'static {
    fn enter(
        &self,
        headers: MetadataMap,
        requests: Requests,
    ) -> impl Future<Output = Result<Responses, Status>> + Send;

    /// Answers every other service and method with `UNIMPLEMENTED`.
    fn into_service(self) -> Service<Self> {
        Service { entrance: Arc::new(self), most_bytes: 4 << 20 }
    }
}

pub struct Service<E> {
    entrance: Arc<E>,
    most_bytes: usize,
}

impl<E> Service<E> {
    /// In bytes. The default is 4 MiB.
    pub(crate) fn max_decoding_message_size(self, limit: usize) -> Self {
        Self { most_bytes: limit, ..self }
    }
}

impl<E> Clone for Service<E> {
    fn clone(&self) -> Self {
        Self { entrance: self.entrance.clone(), most_bytes: self.most_bytes }
    }
}

impl<E> NamedService for Service<E> {
    const NAME: &'static str = SERVICE_NAME;
}

impl<E: Entrance, B> tower::Service<http::Request<B>> for Service<E>
where
    B: hyper::body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>> + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let (Self { entrance, most_bytes }, (head, body)) = (self.clone(), request.into_parts());
        let requests = framing::decode(Body::new(body), most_bytes);
        let entered = async move {
            if head.uri.path() != DELTA {
                return Err(Status::unimplemented(
                    "Berth serves delta ADS alone: set api_type to DELTA_GRPC",
                ));
            }
            entrance.enter(MetadataMap::from_headers(head.headers), requests).await
        };
        entered.map(|entered| Ok(entered.map_or_else(Status::into_http, framing::encode))).boxed()
    }
}
