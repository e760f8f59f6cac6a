//! A backend whose answers a test can change, and which remembers what it was sent.
//!
//! | path | answer |
//! |---|---|
//! | `/healthz`, and gRPC's health service | as [`Pod::set_health`] says |
//! | `/hang` | none |
//! | `/drip` | a body that never ends |
//! | `/slow` | 200, after a moment |
//! | `/fail/STATUS/TIMES` | that status so many times, and then 200. With status 0, none |
//! | any other | as [`Pod::set_status`] says |

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use berth_testbed::{Bed, Result, ensure, eventually};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::net::TcpListener;

/// In place of a status.
pub(super) const HANG: u16 = 0;
const GRPC_CHECK: &str = "/grpc.health.v1.Health/Check";

type Answer = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Debug, Clone)]
pub(super) struct Seen {
    pub connection: usize,
    pub method: String,
    pub host: String,
    pub path: String,
    pub version: http::Version,
    pub body: Bytes,
}

#[derive(Default)]
pub(super) struct State {
    status: u16,
    health: (u16, &'static str),
    pub requests: Vec<Seen>,
    pub probes: Vec<Seen>,
    pub opened: usize,
    pub closed: usize,
}

#[derive(Clone)]
pub(super) struct Pod {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

pub(super) async fn listen(bed: &Bed) -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind((bed.ip(), 0)).await.expect("the bed's own address");
    let address = listener.local_addr().expect("it is bound");
    (listener, address)
}

impl Pod {
    pub(super) async fn start(bed: &Bed) -> Self {
        let (listener, address) = listen(bed).await;
        let state = State { status: 200, health: (200, "fine"), ..State::default() };
        let pod = Self { address, state: Arc::new(state.into()) };
        let serving = pod.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let pod = serving.clone();
                let connection = pod.state().opened;
                pod.state().opened += 1;
                tokio::spawn(async move {
                    let service = service_fn(|request| pod.clone().answer(connection, request));
                    let server = auto::Builder::new(TokioExecutor::new());
                    let _ = server.serve_connection(TokioIo::new(stream), service).await;
                    pod.state().closed += 1;
                });
            }
        });
        pod
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while holding it")
    }

    pub(super) fn set_status(&self, status: u16) {
        self.state().status = status;
    }

    pub(super) fn set_health(&self, status: u16, body: &'static str) {
        self.state().health = (status, body);
    }

    pub(super) async fn until(&self, what: &str, wanted: impl Fn(&State) -> bool) {
        eventually(&format!("a pod {what}"), async || {
            ensure!(wanted(&self.state()), "not yet");
            Ok(())
        })
        .await;
    }

    pub(super) async fn probed_again(&self, times: usize) {
        let before = self.state().probes.len();
        self.until("to be probed", |state| state.probes.len() >= before + times).await;
    }

    async fn answer(self, connection: usize, request: http::Request<Incoming>) -> Result<Answer> {
        let (head, body) = request.into_parts();
        let host = head.headers.get("host").and_then(|host| host.to_str().ok()).or(head.uri.host());
        let seen = Seen {
            connection,
            method: head.method.to_string(),
            host: host.unwrap_or_default().into(),
            path: head.uri.path().into(),
            version: head.version,
            body: body.collect().await?.to_bytes(),
        };
        let (status, text) = self.decide(seen);
        if status == HANG {
            return std::future::pending().await;
        }
        let answer = http::Response::builder().header("x-pod", self.address.port());
        let body = match head.uri.path() {
            GRPC_CHECK => {
                let message = Bytes::from(vec![0, 0, 0, 0, 2, 8, if status == 200 { 1 } else { 2 }]);
                let trailers =
                    http::HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), 0.into())]);
                let frames = stream::iter([Frame::data(message), Frame::trailers(trailers)]).map(Ok);
                let answer = answer.header("content-type", "application/grpc");
                return Ok(answer.body(StreamBody::new(frames).boxed_unsync())?);
            }
            "/drip" => StreamBody::new(stream::repeat(()).then(async |()| {
                tokio::time::sleep(Duration::from_millis(50)).await;
                Ok(Frame::data(Bytes::from(".")))
            }))
            .boxed_unsync(),
            path => {
                if path == "/slow" {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                Full::from(text.repeat(20)).boxed_unsync()
            }
        };
        Ok(answer.status(status).header("content-type", "text/plain").body(body)?)
    }

    fn decide(&self, seen: Seen) -> (u16, &'static str) {
        let mut state = self.state();
        if seen.path == "/healthz" || seen.path == GRPC_CHECK {
            state.probes.push(seen);
            return state.health;
        }
        let before = state.requests.iter().filter(|earlier| earlier.path == seen.path).count();
        let status = match seen.path.split('/').collect::<Vec<_>>()[..] {
            [_, "hang"] => HANG,
            [_, "fail", status, times] if times.parse().is_ok_and(|times: usize| before < times) => {
                status.parse().expect("a status")
            }
            _ => state.status,
        };
        state.requests.push(seen);
        (status, "from a pod ")
    }
}
