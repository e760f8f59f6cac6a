//! An HTTP/1.1 and HTTP/2 client, with or without TLS, that sends exactly what it is told to an exact address.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, header::HOST};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    Certificate, Echo,
    certificate::{AnyServer, provider, roots},
    wait::eventually,
};

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
enum Target {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

#[derive(Clone)]
#[must_use]
pub struct Request {
    target: Target,
    method: String,
    host: String,
    path: String,
    headers: Vec<(String, String)>,
    body: Bytes,
    http2: bool,
    /// The server name, and the CAs to trust in PEM, unless any server is.
    tls: Option<(String, Option<String>)>,
    identity: Option<Certificate>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The one that the server showed.
    pub certificate: Option<CertificateDer<'static>>,
}

/// An open connection, for several requests.
pub struct Connection {
    sender: Sender,
    certificate: Option<CertificateDer<'static>>,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Request {
    /// `GET /` for the host `example.com`.
    pub fn to(address: impl Into<SocketAddr>) -> Self {
        Self::new(Target::Tcp(address.into()))
    }

    pub fn to_socket(path: PathBuf) -> Self {
        Self::new(Target::Unix(path))
    }

    fn new(target: Target) -> Self {
        let (method, host, path) = ("GET".into(), "example.com".into(), "/".into());
        Self {
            target,
            method,
            host,
            path,
            headers: Vec::new(),
            body: Bytes::new(),
            http2: false,
            tls: None,
            identity: None,
        }
    }

    pub fn method(self, method: &str) -> Self {
        Self { method: method.into(), ..self }
    }

    pub fn host(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    /// With the query, if any.
    pub fn path(self, path: &str) -> Self {
        Self { path: path.into(), ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// By ALPN with TLS, and by prior knowledge without.
    pub fn http2(self) -> Self {
        Self { http2: true, ..self }
    }

    pub(crate) fn is_http2(&self) -> bool {
        self.http2
    }

    /// Also sets the host; call [`Request::host`] afterwards to make the two differ.
    pub fn tls(self, server_name: &str, authority_pem: &str) -> Self {
        Self { tls: Some((server_name.into(), Some(authority_pem.into()))), ..self.host(server_name) }
    }

    /// As the API server's pod proxy does, and Prometheus with `insecure_skip_verify`.
    pub fn unverified_tls(self) -> Self {
        Self { tls: Some((self.host.clone(), None)), ..self }
    }

    pub fn client_certificate(self, certificate: &Certificate) -> Self {
        Self { identity: Some(certificate.clone()), ..self }
    }

    pub async fn connect(&self) -> Result<Connection> {
        let connection = async { timeout(DEADLINE, self.open()).await? };
        connection.await.with_context(|| format!("connecting to {:?}", self.target))
    }

    /// An HTTP/2 connection for a gRPC client, which pings at this interval until the sender and its streams are
    /// dropped.
    pub async fn grpc(&self, pings: Duration) -> Result<http2::SendRequest<tonic::body::Body>> {
        let (stream, _) = timeout(DEADLINE, self.clone().http2().dial()).await??;
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new()).keep_alive_interval(pings);
        let (sender, driver) = http.handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(sender)
    }

    async fn dial(&self) -> Result<(Box<dyn Stream>, Option<CertificateDer<'static>>)> {
        let mut stream: Box<dyn Stream> = match &self.target {
            Target::Unix(path) => Box::new(UnixStream::connect(path).await?),
            Target::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
        };
        let mut certificate = None;
        if let Some((name, authority)) = &self.tls {
            let config = rustls::ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?;
            let config = match authority {
                Some(authority) => config.with_root_certificates(roots(authority)),
                None => config.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer)),
            };
            let mut config = match self.identity.as_ref().map(Certificate::for_rustls) {
                Some((chain, key)) => config.with_client_auth_cert(chain, key)?,
                None => config.with_no_client_auth(),
            };
            config.alpn_protocols = vec![if self.http2 { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
            let secured = TlsConnector::from(Arc::new(config))
                .connect(ServerName::try_from(name.clone())?, stream)
                .await?;
            certificate = secured.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());
            stream = Box::new(secured);
        }
        Ok((stream, certificate))
    }

    async fn open(&self) -> Result<Connection> {
        let (stream, certificate) = self.dial().await?;
        let sender = if self.http2 {
            let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(driver);
            Sender::Http2(sender)
        } else {
            let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(driver);
            Sender::Http1(sender)
        };
        Ok(Connection { sender, certificate })
    }

    fn build(&self) -> Result<http::Request<Full<Bytes>>> {
        let mut request = http::Request::builder().method(self.method.as_str());
        request = if self.http2 {
            let scheme = if self.tls.is_some() { "https" } else { "http" };
            request.uri(format!("{scheme}://{}{}", self.host, self.path))
        } else {
            request.uri(&self.path).header(HOST, &self.host)
        };
        for (name, value) in &self.headers {
            request = request.header(name, value.as_bytes());
        }
        Ok(request.body(Full::new(self.body.clone()))?)
    }

    /// Once, on a new connection.
    pub async fn send(&self) -> Result<Response> {
        self.connect().await?.send(self).await
    }

    /// Sends it once, and a backend must answer.
    pub async fn echo(&self) -> Echo {
        self.send()
            .await
            .and_then(|response| response.echo())
            .unwrap_or_else(|error| panic!("{self}: {error:#}"))
    }

    /// Sends it until `backend` answers.
    pub async fn reaches(&self, backend: &str) -> Echo {
        eventually(&format!("{self} to reach {backend}"), async || {
            let echo = self.send().await?.echo()?;
            ensure!(echo.backend == backend, "{} answered", echo.backend);
            Ok(echo)
        })
        .await
    }

    /// Sends it until the answer has this status.
    pub async fn answers(&self, status: u16) -> Response {
        eventually(&format!("{self} to get {status}"), async || {
            let response = self.send().await?;
            ensure!(response.status == status, "it got {}: {}", response.status, response.text());
            Ok(response)
        })
        .await
    }
}

impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}{} at {:?}", self.method, self.host, self.path, self.target)
    }
}

impl Connection {
    /// Waits until it can take a request. False if the server has closed it.
    pub async fn is_open(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    pub async fn send(&mut self, request: &Request) -> Result<Response> {
        let exchange = async {
            ensure!(self.is_open().await, "the server has closed the connection");
            let (head, body) = match &mut self.sender {
                Sender::Http1(sender) => sender.send_request(request.build()?).await?.into_parts(),
                Sender::Http2(sender) => sender.send_request(request.build()?).await?.into_parts(),
            };
            let (body, certificate) = (body.collect().await?.to_bytes(), self.certificate.clone());
            Ok(Response { status: head.status.as_u16(), headers: head.headers, body, certificate })
        };
        timeout(DEADLINE, exchange).await.context("no answer")?
    }
}

impl Response {
    /// An error unless the status is 200.
    pub fn ok(self) -> Result<Self> {
        ensure!(self.status == 200, "status {}: {}", self.status, self.text());
        Ok(self)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {}", self.text()))
    }

    /// What the backend received. An error if the answer is not a backend's.
    pub fn echo(&self) -> Result<Echo> {
        serde_json::from_slice(&self.body)
            .ok()
            .with_context(|| format!("status {}: {}", self.status, self.text()))
    }
}
