//! gRPC to a replica's xDS port, for what a real Envoy would not send and for more streams than fit here.

use std::{net::SocketAddr, path::Path, sync::Arc};

use berth::{
    replica::pki::{Credentials, SERVER_NAME, client_config},
    translate::envoy::{ResourceKind, bootstrap::NODE_HEADER},
};
use envoy_types::pb::envoy::{
    config::core::v3::Node,
    service::discovery::v3::{DeltaDiscoveryRequest, DeltaDiscoveryResponse},
};
use futures::{StreamExt, stream};
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use tonic::{Status, Streaming};

pub(super) const DELTA_ADS: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";

/// What `berth bootstrap` wrote.
pub(super) fn credentials_in(dir: &Path) -> Credentials {
    let read = |name| std::fs::read_to_string(dir.join(name)).expect("the credentials were written");
    Credentials { certificate: read("tls.crt"), key: read("tls.key"), trust: read("ca.crt") }
}

/// A wildcard subscription by an Envoy that holds nothing.
pub(super) fn subscription(kind: ResourceKind, node: &str) -> DeltaDiscoveryRequest {
    let node = Some(Node { id: node.into(), ..Default::default() });
    DeltaDiscoveryRequest { node, type_url: kind.type_url().into(), ..Default::default() }
}

#[derive(Clone)]
pub(super) struct Connection(SendRequest<tonic::body::Body>);

impl Connection {
    pub(super) async fn open(address: SocketAddr, credentials: &Credentials) -> anyhow::Result<Self> {
        Self::with_config(address, client_config(credentials)?).await
    }

    pub(super) async fn with_config(address: SocketAddr, config: ClientConfig) -> anyhow::Result<Self> {
        let socket = tokio::net::TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let socket = tokio_rustls::TlsConnector::from(Arc::new(config))
            .connect(SERVER_NAME.try_into()?, socket)
            .await?;
        let (sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Sends the requests, keeps the stream open, and returns the first response with the rest.
    pub(super) async fn call(
        &self,
        method: &'static str,
        header: Option<&str>,
        requests: Vec<DeltaDiscoveryRequest>,
    ) -> Result<(DeltaDiscoveryResponse, Streaming<DeltaDiscoveryResponse>), Status> {
        let mut request = tonic::Request::new(stream::iter(requests).chain(stream::pending()));
        if let Some(node) = header {
            request.metadata_mut().insert(NODE_HEADER, node.parse().expect("it is ASCII"));
        }
        let mut sender = self.0.clone();
        let service = tower::service_fn(move |request| sender.send_request(request));
        let origin = format!("https://{SERVER_NAME}").parse().expect("it is a URI");
        let (method, codec) =
            (http::uri::PathAndQuery::from_static(method), tonic_prost::ProstCodec::default());
        let response =
            tonic::client::Grpc::with_origin(service, origin).streaming(request, method, codec).await?;
        let mut responses: Streaming<DeltaDiscoveryResponse> = response.into_inner();
        let first = responses.message().await?.ok_or_else(|| Status::unknown("the stream ended"))?;
        Ok((first, responses))
    }

    /// As an Envoy that has just started would.
    pub(super) async fn subscribe(
        &self,
        node: &str,
    ) -> Result<(DeltaDiscoveryResponse, Streaming<DeltaDiscoveryResponse>), Status> {
        self.call(DELTA_ADS, Some(node), vec![subscription(ResourceKind::Cluster, node)]).await
    }
}
