//! Streams a member's reports to the leader, starting each stream with all that its store holds. It also
//! notices when this replica is cut off from a leader that is alive.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{net::TcpStream, sync::watch, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;
use tonic_prost::ProstCodec;
use tower::BoxError;

use super::{
    Inbox, ReportStore,
    wire::{Frame, METHOD},
};
use crate::{
    base::{backoff::Backoff, retry_log::RetryLog},
    k8s::client::describe,
    replica::{
        lease::{Roster, Term},
        pki::{SERVER_NAME, Tls},
    },
};

/// A new leader's Lease is seen a moment before it accepts streams, so the first retry is quick.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Link {
    pub identity: Arc<str>,
    pub store: ReportStore,
    pub inbox: Inbox,
    pub leadership: watch::Receiver<Option<Term>>,
    pub roster: watch::Receiver<Option<Roster>>,
    pub tls: watch::Receiver<Option<Arc<Tls>>>,
    pub lease_term: Duration,
    pub cut_off: watch::Sender<bool>,
}

#[derive(Clone, PartialEq)]
enum Leader {
    Unknown,
    Here(Term),
    At(Arc<str>, SocketAddr),
}

impl Link {
    pub(crate) async fn run(self) {
        let (mut leadership, mut roster) = (self.leadership.clone(), self.roster.clone());
        loop {
            let leader = self.leader();
            let changed = async {
                while self.leader() == leader {
                    tokio::select! {
                        Ok(()) = leadership.changed() => {}
                        Ok(()) = roster.changed() => {}
                        else => std::future::pending().await,
                    }
                }
            };
            tokio::select! {
                () = changed => {}
                never = self.report_to(&leader) => match never {},
            }
        }
    }

    fn leader(&self) -> Leader {
        if let Some(term) = self.leadership.borrow().clone() {
            return Leader::Here(term);
        }
        let elsewhere = self.roster.borrow().as_ref().and_then(|roster| {
            let leader = roster.leader.as_ref().filter(|leader| **leader != self.identity)?;
            Some(Leader::At(leader.clone(), roster.members.get(leader)?.address))
        });
        elsewhere.unwrap_or(Leader::Unknown)
    }

    async fn report_to(&self, leader: &Leader) -> Infallible {
        if let Leader::At(identity, address) = leader {
            return self.report_remotely(identity, *address).await;
        }
        self.set_cut_off(false);
        if *leader == Leader::Unknown {
            return std::future::pending().await;
        }
        loop {
            self.inbox.take_own(self.identity.clone(), &self.store).await;
            tokio::time::sleep(FIRST_RETRY).await;
        }
    }

    async fn report_remotely(&self, leader: &str, address: SocketAddr) -> Infallible {
        let mut trouble =
            RetryLog::new(format!("report to the leader, {leader} at {address} (its --pod-ip)"));
        let _ = self.tls.clone().wait_for(Option::is_some).await.map(drop);
        let (mut failing_since, mut failures) = (Instant::now(), 0_u32);
        loop {
            let opened = tokio::time::timeout(self.lease_term / 2, self.open(address)).await;
            let cause = match opened.unwrap_or_else(|_| Err("no answer".into())) {
                Ok((_connection, mut response)) => {
                    self.set_cut_off(false);
                    trouble.succeeded();
                    let began = Instant::now();
                    let cause = response.message().await.err().map(|status| status.message().to_owned());
                    failing_since = Instant::now();
                    if began.elapsed() > LAST_RETRY {
                        failures = 0;
                    }
                    cause.unwrap_or_default()
                }
                Err(error) => describe(&*error),
            };
            // A leader that died is off the roster well within two terms, so this one is alive.
            if failing_since.elapsed() >= self.lease_term * 2 {
                trouble.failed(cause);
                self.set_cut_off(true);
            } else {
                tracing::debug!(leader, cause, "the stream of reports ended");
            }
            tokio::time::sleep(Backoff::doubling(FIRST_RETRY, LAST_RETRY).pause(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Returns once the leader has accepted the stream. The handle keeps the connection going.
    async fn open(
        &self,
        address: SocketAddr,
    ) -> Result<(AbortOnDropHandle<hyper::Result<()>>, Streaming<()>), BoxError> {
        let config = self.tls.borrow().as_ref().ok_or("this replica has no certificate")?.client.clone();
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let socket =
            tokio_rustls::TlsConnector::from(config).connect(SERVER_NAME.try_into()?, socket).await?;
        let (mut sender, connection) = hyper::client::conn::http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(self.lease_term / 2)
            .keep_alive_timeout(self.lease_term)
            .handshake(TokioIo::new(socket))
            .await?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));

        let (snapshot, changes) = self.store.read();
        let frames = stream::iter(Frame::snapshot(snapshot))
            .chain(ReceiverStream::new(changes).map(|batch| Frame::of(&batch)));
        let service = tower::service_fn(move |request| sender.send_request(request));
        let mut grpc = tonic::client::Grpc::with_origin(service, format!("https://{SERVER_NAME}").parse()?);
        let method = http::uri::PathAndQuery::from_static(METHOD);
        let response =
            grpc.streaming(tonic::Request::new(frames), method, ProstCodec::<Frame, ()>::default()).await?;
        Ok((connection, response.into_inner()))
    }

    fn set_cut_off(&self, cut_off: bool) {
        self.cut_off.send_if_modified(|held| std::mem::replace(held, cut_off) != cut_off);
    }
}
