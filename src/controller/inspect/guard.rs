//! Guards the inspection port. Any pod can connect to it, but only requests with an operator's token get through.
//!
//! The API server's pod proxy does not say who called it. So a caller proves its rights by having been allowed
//! to create a token for [`INSPECTOR`], and the API server is asked whether the token is good.
//!
//! It speaks only TLS, so that the token cannot be read on its way. The pod proxy checks no certificate, so each replica
//! signs its own, and can be asked even while there is no CA.
//!
//! Callers are spread over lanes by address. Each lane has its own connections and its own pace of reviews, so a
//! pod without a token can use up neither the replica's sockets nor the API server, and rarely shares a lane with
//! the operators.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{Router, http::StatusCode, response::IntoResponse};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::Api;
use ring::digest::{SHA256, digest};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::wire::{AUDIENCE, INSPECTOR, TOKEN_HEADER};
use crate::k8s::client::describe;

const LANES: usize = 16;
const CONNECTIONS_PER_LANE: usize = 16;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_DEADLINE: Duration = Duration::from_secs(5);
const CONNECTION_DEADLINE: Duration = Duration::from_secs(30);
/// How long a lane makes no review after one that failed.
const PAUSE: Duration = Duration::from_millis(500);
/// How long a review holds, and so how long a token can outlive its expiry or its account.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Guard {
    reviews: Api<TokenReview>,
    user: String,
    tls: TlsAcceptor,
    /// Until when each token is trusted, by its SHA-256.
    trusted: Mutex<HashMap<Vec<u8>, Instant>>,
}

struct Lane {
    connections: Arc<Semaphore>,
    next_review: tokio::sync::Mutex<Instant>,
}

type ErrorResponse = (StatusCode, String);

impl Guard {
    pub(crate) fn new(client: kube::Client, namespace: &str) -> Arc<Self> {
        let user = format!("system:serviceaccount:{namespace}:{INSPECTOR}");
        Arc::new(Self { reviews: Api::all(client), user, tls: self_signed(), trusted: Mutex::default() })
    }

    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener, router: Router) {
        let lanes: [Arc<Lane>; LANES] = std::array::from_fn(|_| {
            let connections = Arc::new(Semaphore::new(CONNECTIONS_PER_LANE));
            Arc::new(Lane { connections, next_review: Instant::now().into() })
        });
        let spread = RandomState::new();
        loop {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(PAUSE).await;
                continue;
            };
            let lane = &lanes[spread.hash_one(peer.ip()) as usize % LANES];
            if let Ok(place) = lane.connections.clone().try_acquire_owned() {
                let exchange = self.clone().exchange(socket, lane.clone(), router.clone());
                tokio::spawn(async move {
                    let _ = timeout(CONNECTION_DEADLINE, exchange).await;
                    drop(place);
                });
            }
        }
    }

    async fn exchange(self: Arc<Self>, socket: TcpStream, lane: Arc<Lane>, router: Router) {
        let Ok(Ok(socket)) = timeout(HEAD_DEADLINE, self.tls.accept(socket)).await else { return };
        let service = service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let (guard, lane, router) = (self.clone(), lane.clone(), router.clone());
            async move {
                let token = request.headers().get(TOKEN_HEADER).and_then(|token| token.to_str().ok());
                match guard.admit(token.unwrap_or_default().to_owned(), &lane).await {
                    Ok(()) => router.oneshot(request).await,
                    Err(refusal) => Ok(refusal.into_response()),
                }
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_DEADLINE);
        http.keep_alive(false).max_buf_size(MAX_HEAD_BYTES);
        let _ = http.serve_connection(TokioIo::new(socket), service).await;
    }

    async fn admit(&self, token: String, lane: &Lane) -> Result<(), ErrorResponse> {
        if token.is_empty() {
            return Err(unauthorized());
        }
        let fingerprint = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        if self.trusted().get(&fingerprint).is_some_and(|until| *until > Instant::now()) {
            return Ok(());
        }
        let mut next_review = lane.next_review.lock().await;
        sleep_until(*next_review).await;
        // Set beforehand, or a caller could hang up to be spared the pause.
        *next_review = Instant::now() + PAUSE;
        self.review(token).await?;
        let now = Instant::now();
        *next_review = now;
        let mut trusted = self.trusted();
        trusted.retain(|_, until| *until > now);
        trusted.insert(fingerprint, now + TRUSTED_FOR);
        Ok(())
    }

    async fn review(&self, token: String) -> Result<(), ErrorResponse> {
        let spec = TokenReviewSpec { audiences: Some(vec![AUDIENCE.to_owned()]), token: Some(token) };
        let review = TokenReview { spec, ..Default::default() };
        let review = self.reviews.create(&Default::default(), &review).await.map_err(|error| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("it cannot have the token reviewed: {}", describe(&error)),
            )
        })?;
        let status = review.status.unwrap_or_default();
        // An authenticator that knows no audiences passes a token without naming ours.
        let is_good = status.authenticated == Some(true)
            && status.audiences.iter().flatten().any(|audience| audience == AUDIENCE)
            && status.user.and_then(|user| user.username).as_ref() == Some(&self.user);
        is_good.then_some(()).ok_or_else(unauthorized)
    }

    fn trusted(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Instant>> {
        self.trusted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn self_signed() -> TlsAcceptor {
    let made =
        rcgen::generate_simple_self_signed([INSPECTOR.to_owned()]).expect("the system gives random numbers");
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(crate::base::crypto::provider())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key));
    Arc::new(config.expect("the key is the certificate's, and of a kind that the provider has")).into()
}

fn unauthorized() -> ErrorResponse {
    let text =
        format!("{TOKEN_HEADER} must be a token of ServiceAccount {INSPECTOR} for audience {AUDIENCE}");
    (StatusCode::UNAUTHORIZED, text)
}
