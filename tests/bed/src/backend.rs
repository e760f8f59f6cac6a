//! Backends in the test's own process, which say whose they are and what they received.
//!
//! | Service port | name | answers |
//! |---|---|---|
//! | 80 | `http` | HTTP/1.1 and h2c, with an [`Echo`] |
//! | 443 | `https` | the same over TLS, after [`Backend::serve_tls`] |
//! | 9000 | `tcp` | the backend's name and a newline, then whatever it is sent |
//! | 9000 | `udp` | the backend's name, a newline and the datagram |
//!
//! A request can ask for a status with `x-echo-status`, a delay with `x-echo-delay-ms`, and headers in the answer
//! with `x-echo-header: NAME: VALUE`.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{
    Bed, Certificate,
    certificate::{provider, roots},
    network,
    objects::{metadata, split},
};

/// Name, protocol, the Service's port and the backend's.
const PORTS: [(&str, &str, u16, u16); 4] = [
    ("http", "TCP", 80, Backend::HTTP_PORT),
    ("https", "TCP", 443, Backend::TLS_PORT),
    ("tcp", "TCP", 9000, Backend::RAW_PORT),
    ("udp", "UDP", 9000, Backend::RAW_PORT),
];

/// A request as a backend received it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Echo {
    pub backend: String,
    pub method: String,
    pub host: String,
    /// With the query.
    pub path: String,
    /// `HTTP/1.1` or `HTTP/2.0`.
    pub version: String,
    /// By name in lower case. Repeated headers are joined with commas.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The SNI, over TLS.
    pub server_name: Option<String>,
}

/// It serves until [`Backend::stop`] or the end of the bed, also when dropped.
#[derive(Clone)]
pub struct Backend {
    pub name: Arc<str>,
    pub ip: Ipv4Addr,
    requests: Arc<AtomicU64>,
    stopped: CancellationToken,
}

impl Backend {
    pub const HTTP_PORT: u16 = 8080;
    pub const TLS_PORT: u16 = 8443;
    pub const RAW_PORT: u16 = 9090;

    /// At an address that this host has.
    pub async fn start_at(name: &str, ip: Ipv4Addr) -> Self {
        let backend =
            Backend { name: name.into(), ip, requests: Arc::default(), stopped: CancellationToken::new() };
        backend.listen(Backend::HTTP_PORT, |backend, stream| backend.serve_http(stream, None)).await;
        backend.listen(Backend::RAW_PORT, Backend::serve_tcp).await;
        let socket = UdpSocket::bind((ip, Backend::RAW_PORT)).await.expect("the backend's own address");
        backend.spawn(backend.clone().serve_udp(socket));
        backend
    }

    /// Where it serves plain HTTP.
    pub fn address(&self) -> SocketAddr {
        (self.ip, Self::HTTP_PORT).into()
    }

    /// It serves TCP at this address too, if the kernel has IPv6.
    pub fn ipv6(&self) -> Ipv6Addr {
        network::ipv6(self.ip)
    }

    /// How many HTTP requests it has received.
    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// Closes its ports and its connections.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// A Service with the ports in this module's table.
    pub fn service(key: &str) -> Value {
        let ports = PORTS.map(|(name, protocol, port, target)| json!({"name": name, "protocol": protocol, "port": port, "targetPort": target}));
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(key), "spec": {"ports": ports}})
    }

    /// An EndpointSlice, named as its Service is, in which `backends` are ready.
    pub fn endpoint_slice(service: &str, backends: &[&Backend]) -> Value {
        let mut metadata = metadata(service);
        metadata["labels"] = json!({"kubernetes.io/service-name": split(service).1});
        let endpoints =
            backends.iter().map(|backend| json!({"addresses": [backend.ip], "conditions": {"ready": true}}));
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4",
            "ports": PORTS.map(|(name, protocol, _, port)| json!({"name": name, "protocol": protocol, "port": port})),
            "endpoints": endpoints.collect::<Vec<_>>(),
        })
    }

    /// Opens the TLS port. With `client_authority`, in PEM, clients must show a certificate that it issued.
    pub async fn serve_tls(&self, certificate: &Certificate, client_authority: Option<&str>) {
        let verifier = match client_authority {
            Some(pem) => WebPkiClientVerifier::builder_with_provider(roots(pem), provider())
                .build()
                .expect("an authority"),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = certificate.for_rustls();
        let config = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has them")
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key);
        let mut config = config.expect("a certificate with its own key");
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        self.listen(Self::TLS_PORT, move |backend, stream| {
            let handshake = acceptor.accept(stream);
            async move {
                let stream = handshake.await?;
                let server_name = stream.get_ref().1.server_name().map(str::to_owned);
                backend.serve_http(stream, server_name).await
            }
        })
        .await;
    }

    fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    async fn listen<F>(&self, port: u16, serve: impl Fn(Backend, TcpStream) -> F + Clone + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let first = TcpListener::bind((self.ip, port)).await.expect("the backend's own address");
        for listener in [first].into_iter().chain(TcpListener::bind((self.ipv6(), port)).await) {
            let (backend, serve) = (self.clone(), serve.clone());
            self.spawn(async move {
                loop {
                    let (stream, _) = listener.accept().await?;
                    let _ = stream.set_nodelay(true);
                    backend.spawn(serve(backend.clone(), stream));
                }
            });
        }
    }

    async fn serve_http(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        server_name: Option<String>,
    ) -> Result<()> {
        let service = service_fn(|request| self.clone().answer(request, server_name.clone()));
        let server = auto::Builder::new(TokioExecutor::new());
        server.serve_connection(TokioIo::new(stream), service).await.map_err(anyhow::Error::from_boxed)
    }

    async fn answer(
        self,
        request: http::Request<Incoming>,
        server_name: Option<String>,
    ) -> Result<http::Response<Full<Bytes>>> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        let (head, body) = request.into_parts();
        let values = |name: &str| {
            head.headers.get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        let joined = |name: &str| values(name).collect::<Vec<_>>().join(",");
        let echo = Echo {
            backend: self.name.to_string(),
            method: head.method.to_string(),
            host: head.uri.authority().map_or_else(|| joined("host"), ToString::to_string),
            path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            version: format!("{:?}", head.version),
            headers: head.headers.keys().map(|name| (name.to_string(), joined(name.as_str()))).collect(),
            body: String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned(),
            server_name,
        };
        if let Ok(delay) = joined("x-echo-delay-ms").parse() {
            tokio::time::sleep(Duration::from_millis(delay)).await;
        }
        let mut response = http::Response::builder().status(joined("x-echo-status").parse().unwrap_or(200));
        for header in values("x-echo-header") {
            let (name, value) = header.split_once(':').unwrap_or((&header, ""));
            response = response.header(name, value.trim());
        }
        let body = serde_json::to_string(&echo)? + "\n";
        Ok(response.header("content-type", "application/json").body(body.into())?)
    }

    async fn serve_tcp(self, mut stream: TcpStream) -> Result<()> {
        let (mut reader, mut writer) = stream.split();
        writer.write_all(format!("{}\n", self.name).as_bytes()).await?;
        tokio::io::copy(&mut reader, &mut writer).await?;
        Ok(())
    }

    async fn serve_udp(self, socket: UdpSocket) -> Result<()> {
        let mut datagram = [0; 2048];
        loop {
            let (length, peer) = socket.recv_from(&mut datagram).await?;
            socket.send_to(&[self.name.as_bytes(), b"\n", &datagram[..length]].concat(), peer).await?;
        }
    }
}

impl Bed {
    /// Starts a backend at an address of its own, and tells Kubernetes nothing.
    pub async fn start_backend(&self, name: &str) -> Backend {
        let ip = self.network.add_address().expect("an address on the bridge");
        Backend::start_at(name, ip).await
    }

    /// Starts a backend, with a Service and an EndpointSlice. All three are called `key`.
    pub async fn backend(&self, key: &str) -> Backend {
        let backend = self.start_backend(key).await;
        self.apply(Backend::service(key)).await;
        self.apply(Backend::endpoint_slice(key, &[&backend])).await;
        backend
    }
}
