//! A delta ADS server for one stream. It keeps no resources and compares nothing: it sends what it is handed.

use std::{collections::HashSet, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail};
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
    aggregated_discovery_service_server::{AggregatedDiscoveryService, AggregatedDiscoveryServiceServer},
};
use futures::{StreamExt, stream::BoxStream};
use prost::Message;
use tokio::{net::TcpListener, sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming, transport::server::TcpIncoming};

pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// Responses that are sent together. The next step waits for the ACK of the last.
pub(super) type Step = Vec<DeltaDiscoveryResponse>;

pub(super) struct Server {
    pub address: SocketAddr,
    streams: mpsc::UnboundedReceiver<Stream>,
}

impl Server {
    pub(super) async fn listen(address: SocketAddr) -> Result<Self> {
        let socket = TcpListener::bind(address).await?;
        let address = socket.local_addr()?;
        let (opened, streams) = mpsc::unbounded_channel();
        let service = AggregatedDiscoveryServiceServer::new(Service(opened));
        let service = service.max_decoding_message_size(usize::MAX);
        let incoming = TcpIncoming::from(socket).with_nodelay(Some(true));
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        Ok(Self { address, streams })
    }

    pub(super) async fn accept(&mut self) -> Result<Stream> {
        timeout(PATIENCE, self.streams.recv()).await.ok().flatten().context("Envoy opened no stream")
    }
}

pub(super) struct Stream {
    requests: Streaming<DeltaDiscoveryRequest>,
    responses: mpsc::UnboundedSender<DeltaDiscoveryResponse>,
    subscribed: HashSet<String>,
    nonce: u64,
}

impl Stream {
    /// Sends each response once Envoy has asked for its type.
    pub(super) async fn initialise(&mut self, responses: Step) -> Result<()> {
        for response in responses {
            while !self.subscribed.contains(&response.type_url) {
                self.receive().await?;
            }
            self.send(response)?;
        }
        self.acknowledged().await
    }

    pub(super) async fn play(&mut self, steps: Vec<Step>) -> Result<()> {
        for step in steps {
            step.into_iter().try_for_each(|response| self.send(response))?;
            self.acknowledged().await?;
        }
        Ok(())
    }

    fn send(&mut self, mut response: DeltaDiscoveryResponse) -> Result<()> {
        self.nonce += 1;
        response.nonce = self.nonce.to_string();
        self.responses.send(response).ok().context("Envoy ended its stream")
    }

    async fn acknowledged(&mut self) -> Result<()> {
        let last = self.nonce.to_string();
        while self.receive().await?.response_nonce != last {}
        Ok(())
    }

    async fn receive(&mut self) -> Result<DeltaDiscoveryRequest> {
        let request = timeout(PATIENCE, self.requests.message()).await.context("Envoy is silent")??;
        let request = request.context("Envoy ended its stream")?;
        if let Some(error) = &request.error_detail {
            bail!("Envoy rejected {}: {}", request.type_url, error.message);
        }
        self.subscribed.insert(request.type_url.clone());
        Ok(request)
    }
}

/// Without nonces and framing.
pub(super) fn bytes(steps: &[Step]) -> usize {
    steps.iter().flatten().map(Message::encoded_len).sum()
}

struct Service(mpsc::UnboundedSender<Stream>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Service {
    type StreamAggregatedResourcesStream = BoxStream<'static, Result<DiscoveryResponse, Status>>;
    type DeltaAggregatedResourcesStream = BoxStream<'static, Result<DeltaDiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        _: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        Err(Status::unimplemented("only delta ADS is served"))
    }

    async fn delta_aggregated_resources(
        &self,
        request: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Self::DeltaAggregatedResourcesStream>, Status> {
        let (responses, queue) = mpsc::unbounded_channel();
        let stream =
            Stream { requests: request.into_inner(), responses, subscribed: HashSet::new(), nonce: 0 };
        self.0.send(stream).map_err(|_| Status::unavailable("the measurement is over"))?;
        Ok(Response::new(UnboundedReceiverStream::new(queue).map(Ok).boxed()))
    }
}
