//! Bounds the size of the API server's answers, and makes them safe to parse.
//!
//! Every client is built on this, so no reader needs defences of its own against what a tenant can store.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, Uri, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, combinators::UnsyncBoxBody};
use kube::client::Body;
use tower::BoxError;

use crate::base::json::sanitize;

/// A page of a list that is larger is asked for again with fewer items.
const PAGE_BYTES: usize = 16 << 20;

type Reply = Response<UnsyncBoxBody<Bytes, BoxError>>;

#[derive(Debug, thiserror::Error)]
#[error("no answer within {}", humantime::format_duration(*.0))]
struct Overdue(Duration);

#[derive(Debug, thiserror::Error)]
#[error("the API server is unreachable")]
struct Unreachable(#[source] BoxError);

/// The HTTP client's own text does not say what it could not connect to.
fn name_the_server(error: kube::Error) -> BoxError {
    match error {
        kube::Error::Service(cause)
            if cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect) =>
        {
            Unreachable(cause).into()
        }
        error => error.into(),
    }
}

pub(super) struct Replies {
    inner: kube::Client,
    deadline: Duration,
    /// By path, how many items to ask for, where that is fewer than the caller wants.
    page_sizes: Mutex<HashMap<String, usize>>,
}

impl Replies {
    pub(super) fn new(inner: kube::Client, deadline: Duration) -> Self {
        Self { inner, deadline, page_sizes: Mutex::default() }
    }

    pub(super) async fn to(&self, request: Request<Body>) -> Result<Reply, BoxError> {
        let limit = parameters(request.uri()).find_map(|pair| pair.strip_prefix("limit=")?.parse().ok());
        match limit.filter(|limit| *limit > 1 && request.method() == Method::GET) {
            Some(limit) => self.page(request, limit).await,
            None => self.call(request, usize::MAX).await,
        }
    }

    /// A list may always answer with fewer items than its `limit`, so the caller need not know.
    async fn page(&self, request: Request<Body>, wanted: usize) -> Result<Reply, BoxError> {
        let (head, _) = request.into_parts();
        let path = head.uri.path();
        let others =
            Vec::from_iter(parameters(&head.uri).filter(|pair| !pair.starts_with("limit="))).join("&");
        loop {
            let size = self.page_sizes().get(path).map_or(wanted, |size| wanted.min(*size));
            let mut request = Request::from_parts(head.clone(), Body::empty());
            *request.uri_mut() = format!("{path}?{others}&limit={size}").parse()?;
            // One object is as large as the API server allows, and must be read whatever that is.
            let reply = self.call(request, if size > 1 { PAGE_BYTES } else { usize::MAX }).await;
            let next = match &reply {
                Err(error) if error.is::<LengthLimitError>() || error.is::<Overdue>() => size.div_ceil(4),
                Ok(page) if hyper::body::Body::size_hint(page.body()).lower() < PAGE_BYTES as u64 / 4 => {
                    size * 2
                }
                _ => size,
            };
            if next < wanted {
                self.page_sizes().insert(path.to_owned(), next);
            } else {
                self.page_sizes().remove(path);
            }
            if !reply.as_ref().is_err_and(|error| error.is::<LengthLimitError>()) {
                return reply;
            }
        }
    }

    fn page_sizes(&self) -> MutexGuard<'_, HashMap<String, usize>> {
        self.page_sizes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn call(&self, request: Request<Body>, most_bytes: usize) -> Result<Reply, BoxError> {
        let is_watch = parameters(request.uri()).any(|pair| pair == "watch=true");
        let reply = async {
            let (head, body) = self.inner.send(request).await.map_err(name_the_server)?.into_parts();
            let is_json = head
                .headers
                .get(CONTENT_TYPE)
                .is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
            let body = if is_watch && head.status.is_success() {
                let mut pending = Vec::new();
                let events = body.map_frame(move |frame| frame.map_data(|chunk| lines(&mut pending, &chunk)));
                events.map_err(BoxError::from).boxed_unsync()
            } else {
                let text = Limited::new(body, most_bytes).collect().await?.to_bytes();
                let text = if is_json { sanitize(&text).into() } else { text };
                Full::new(text).map_err(BoxError::from).boxed_unsync()
            };
            Ok(Response::from_parts(head, body))
        };
        tokio::time::timeout(self.deadline, reply).await.map_err(|_| Overdue(self.deadline))?
    }
}

fn parameters(uri: &Uri) -> impl Iterator<Item = &str> {
    uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty())
}

/// The watch events that `chunk` completes. Each is one line.
fn lines(pending: &mut Vec<u8>, chunk: &[u8]) -> Bytes {
    let end = chunk.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
    if end == 0 {
        pending.extend(chunk);
        return Bytes::new();
    }
    let mut whole = std::mem::replace(pending, chunk[end..].to_vec());
    whole.extend(&chunk[..end]);
    sanitize(&whole).into()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_watch_event_is_sanitized_whole_wherever_its_chunks_end() {
        let stream = b"{\"a\":\"\xc3\xa9\"}\n{\"b\":1e999}\n{\"cut";
        for size in 1..stream.len() {
            let mut pending = Vec::new();
            let passed: Vec<u8> = stream.chunks(size).flat_map(|chunk| lines(&mut pending, chunk)).collect();
            assert_eq!(String::from_utf8(passed).unwrap(), "{\"a\":\"é\"}\n{\"b\":\"out of range\"}\n");
        }
    }

    #[tokio::test]
    async fn pages_shrink_while_their_items_are_large_and_then_grow_again() {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let log = asked.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let (path, limit) = request
                .uri()
                .to_string()
                .split_once("&limit=")
                .map(|(a, b)| (a.to_owned(), b.to_owned()))
                .unwrap();
            let limit: usize = limit.parse().unwrap();
            log.lock().unwrap().push(limit);
            let each = if path.ends_with("large") { 1 << 20 } else { 1 };
            async move { Ok::<_, BoxError>(Response::new(Body::from(vec![b' '; limit * each]))) }
        });
        let replies = Replies::new(kube::Client::new(server, "default"), Duration::from_mins(1));
        for items in ["large", "large", "small", "small", "small", "small"] {
            let request = Request::get(format!("/all?&limit=40&continue={items}")).body(Body::empty());
            replies.to(request.unwrap()).await.unwrap();
        }
        assert_eq!(*asked.lock().unwrap(), [40, 10, 10, 10, 20, 40, 40]);
    }
}
