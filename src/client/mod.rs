//! The Kubernetes client. In: a cluster's configuration. Out: a client whose calls end in bounded time
//! and are never repeated behind the caller's back.

mod follow;
mod trouble;
mod write_fault;

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use kube::client::{Body, ClientBuilder};
use tower::{BoxError, Service, layer::layer_fn, util::BoxService};

pub(crate) use follow::{Objects, follow};
pub use trouble::Trouble;
pub use write_fault::WriteFault;

/// Long enough for a page of a list from a busy API server.
const CALL_DEADLINE: Duration = Duration::from_secs(20);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, BoxError>>;
pub(crate) type Stack = BoxService<Request<Body>, Reply, BoxError>;

#[derive(Debug, thiserror::Error)]
#[error("no answer within {}", humantime::format_duration(*.0))]
struct Overdue(Duration);

#[derive(Debug, thiserror::Error)]
#[error("the API server is unreachable")]
struct Unreachable(#[source] BoxError);

/// The HTTP client's own text does not say what it could not connect to.
fn name_the_server(error: BoxError) -> BoxError {
    let connecting = error.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect);
    if connecting { Unreachable(error).into() } else { error }
}

/// A call must end within the deadline, its body included. A watch must only begin within it: whoever
/// holds the watch judges its silence.
pub fn connect(config: kube::Config) -> Result<kube::Client, kube::Error> {
    Ok(builder(config, CALL_DEADLINE)?.build())
}

pub(crate) fn builder(
    mut config: kube::Config,
    deadline: Duration,
) -> Result<ClientBuilder<Stack>, kube::Error> {
    // A write that is repeated late would carry a decision made on what was known long before.
    config.default_retry = false;
    config.connect_timeout = Some(deadline.min(CONNECT_DEADLINE));
    Ok(ClientBuilder::try_from(config)?
        .with_layer(&layer_fn(|inner| BoxService::new(Deadline { inner, deadline }))))
}

struct Deadline<S> {
    inner: S,
    deadline: Duration,
}

impl<S, B> Service<Request<Body>> for Deadline<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = BoxError>,
    S::Future: Send + 'static,
    B: hyper::body::Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    type Response = Reply;
    type Error = BoxError;
    type Future = futures::future::BoxFuture<'static, Result<Reply, BoxError>>;

    fn poll_ready(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let watch = request.uri().query().is_some_and(|q| q.split('&').any(|pair| pair == "watch=true"));
        let (call, deadline) = (self.inner.call(request), self.deadline);
        let reply = async move {
            let (head, body) = call.await.map_err(name_the_server)?.into_parts();
            let body = if watch {
                body.boxed_unsync()
            } else {
                Full::new(body.collect().await?.to_bytes()).map_err(BoxError::from).boxed_unsync()
            };
            Ok(Response::from_parts(head, body))
        };
        Box::pin(async move { tokio::time::timeout(deadline, reply).await.map_err(|_| Overdue(deadline))? })
    }
}

/// How [`describe`] begins when no answer came, whatever the call was.
const UNREACHABLE: &str = "the API server is unreachable";

/// An error with its causes on one line, since kube's own text often stops short of the useful one.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = || std::iter::successors(Some(error), |cause| cause.source());
    match chain().find_map(|cause| cause.downcast_ref()) {
        Some(kube::Error::Api(status)) => format!("{} ({})", status.message, status.code),
        Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => {
            format!("{UNREACHABLE}: {}", chain().last().unwrap_or(error))
        }
        _ => chain().map(ToString::to_string).fold(String::new(), |text, cause| match &*text {
            "" => cause,
            _ if text.contains(&cause) => text,
            _ => format!("{text}: {cause}"),
        }),
    }
}

/// Whether the API server answered with this HTTP status.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use futures::StreamExt;
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::Api;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const DEADLINE: Duration = Duration::from_secs(1);

    /// A server that writes `reply` for each request and then falls silent, and its count of requests.
    async fn server(reply: &'static str) -> (Api<ConfigMap>, Arc<AtomicUsize>) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let requests = Arc::new(AtomicUsize::new(0));
        let count = requests.clone();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                while socket.read(&mut [0; 4096]).await.is_ok_and(|length| length > 0) {
                    count.fetch_add(1, Ordering::SeqCst);
                    socket.write_all(reply.as_bytes()).await.unwrap();
                }
            }
        });
        let client = builder(kube::Config::new(url), DEADLINE).unwrap().build();
        (Api::namespaced(client, "default"), requests)
    }

    const ENDLESS: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

    #[tokio::test]
    async fn a_call_whose_body_never_ends_fails_at_the_deadline() {
        let error = server(ENDLESS).await.0.get("a").await.unwrap_err();
        assert_eq!(describe(&error), "the API server is unreachable: no answer within 1s");
    }

    #[tokio::test]
    async fn a_watch_outlives_the_deadline() {
        let mut events = server(ENDLESS).await.0.watch(&Default::default(), "0").await.unwrap().boxed();
        assert!(tokio::time::timeout(DEADLINE * 2, events.next()).await.is_err());
    }

    #[tokio::test]
    async fn a_throttled_call_is_not_repeated() {
        let (api, requests) = server("HTTP/1.1 429 Too Many Requests\r\ncontent-length: 0\r\n\r\n").await;
        assert!(has_code(&api.get("a").await.unwrap_err(), 429));
        assert_eq!(requests.load(Ordering::SeqCst), 1);
    }
}
