//! Serves the proxy over mutual TLS to whoever has a fleet's certificate.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Context;
use envoy_types::pb::envoy::service::ratelimit::v3::{
    RateLimitRequest, RateLimitResponse,
    rate_limit_service_server::{RateLimitService, RateLimitServiceServer},
};
use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Request, Response, Status};

use super::Proxy;
use crate::{
    base::{fleet::FleetId, retry_log::RetryLog},
    replica::pki::{Credentials, Peer, Tls},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the credentials are read again, and idle tenants are forgotten.
const UPKEEP: Duration = Duration::from_secs(10);
/// An Envoy then connects anew, which checks its certificate again and spreads Envoys over new pods.
const CONNECTION_AGE: Duration = Duration::from_mins(10);
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// One connection's end of the proxy.
struct Caller {
    fleet: FleetId,
    proxy: Arc<Proxy>,
    trouble: Arc<Mutex<RetryLog>>,
}

#[tonic::async_trait]
impl RateLimitService for Caller {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let answer = self.proxy.answer(&self.fleet, request.get_ref()).await;
        if let Err(status) = &answer {
            let cause = format!("fleet {}: {}", self.fleet, status.message());
            self.trouble.lock().unwrap_or_else(PoisonError::into_inner).failed(cause);
        }
        answer.map(Response::new)
    }
}

fn acceptor(dir: &Path) -> anyhow::Result<TlsAcceptor> {
    let credentials = Credentials::from_dir(dir)
        .with_context(|| format!("{} must hold tls.crt, tls.key and ca.crt", dir.display()))?;
    Ok(Tls::new(&credentials)?.server.into())
}

/// Returns after `shutdown`, once the calls under way are answered.
pub(crate) async fn serve(
    socket: TcpListener,
    credentials: &Path,
    proxy: Proxy,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (mut tls, proxy, connections) = (acceptor(credentials)?, Arc::new(proxy), TaskTracker::new());
    let trouble = Arc::new(Mutex::new(RetryLog::new("count a request")));
    let (mut upkeep, mut reading) = (tokio::time::interval(UPKEEP), RetryLog::new("read the credentials"));
    loop {
        tokio::select! {
            () = shutdown.cancelled() => break,
            _ = upkeep.tick() => {
                proxy.sweep();
                match acceptor(credentials) {
                    Ok(renewed) => tls = renewed,
                    Err(error) => reading.failed(error),
                }
            }
            accepted = socket.accept() => match accepted {
                Ok((stream, _)) => {
                    let (proxy, trouble) = (proxy.clone(), trouble.clone());
                    let caller = |fleet| Caller { fleet, proxy, trouble };
                    connections.spawn(connection(stream, tls.clone(), caller, shutdown.clone()));
                }
                // Most likely out of descriptors, which trying again at once would not cure.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }
    drop(socket);
    connections.close();
    let _ = tokio::time::timeout(HANDSHAKE_TIMEOUT, connections.wait()).await;
    Ok(())
}

async fn connection(
    stream: TcpStream,
    tls: TlsAcceptor,
    caller: impl FnOnce(FleetId) -> Caller,
    shutdown: CancellationToken,
) -> Option<()> {
    let _ = stream.set_nodelay(true);
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?;
    let Peer::Fleet(fleet) = Peer::of(stream.get_ref().1.peer_certificates()?.first()?)? else { return None };
    let service = RateLimitServiceServer::new(caller(fleet)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let served = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    tokio::pin!(served);
    tokio::select! {
        _ = &mut served => return None,
        _ = tokio::time::timeout(CONNECTION_AGE, shutdown.cancelled()) => served.as_mut().graceful_shutdown(),
    }
    tokio::time::timeout(HANDSHAKE_TIMEOUT, served).await.ok()?.ok()
}
