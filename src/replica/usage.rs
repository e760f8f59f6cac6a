//! Fetches the statistics of a shared Envoy's listeners, each time that they are asked for.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::TcpStream, sync::watch, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::pki::Tls;
use crate::{
    translate::envoy::allowance::{USAGE_PATH, USAGE_PORT, Usage},
    xds::Readings,
};

const TIMEOUT: Duration = Duration::from_secs(2);
const LARGEST_PAGE: usize = 16 << 20;

type Connection = (SendRequest<Empty<Bytes>>, AbortOnDropHandle<hyper::Result<()>>);

#[derive(Clone)]
pub(super) struct UsageReader {
    address: SocketAddr,
    tls: watch::Receiver<Option<Arc<Tls>>>,
}

impl UsageReader {
    pub(super) fn new(envoy: IpAddr, tls: watch::Receiver<Option<Arc<Tls>>>) -> Self {
        Self { address: SocketAddr::new(envoy.to_canonical(), USAGE_PORT), tls }
    }

    pub(crate) fn readings(self) -> Readings {
        let next = |(reader, kept): (Self, _)| async move {
            let read = timeout(TIMEOUT, reader.read(kept)).await.map_err(anyhow::Error::from).flatten();
            Some(match read.with_context(|| reader.address) {
                Ok((usage, connection)) => (Ok(usage), (reader, Some(connection))),
                Err(error) => (Err(error), (reader, None)),
            })
        };
        stream::unfold((self, None), next).boxed()
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let config = self.tls.borrow().as_ref().context("this replica has no certificate")?.to_envoy.clone();
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let socket = TlsConnector::from(config).connect(self.address.ip().into(), socket).await?;
        let (sender, driver) = handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        Ok((sender, AbortOnDropHandle::new(tokio::spawn(driver))))
    }

    async fn read(&self, kept: Option<Connection>) -> anyhow::Result<(Usage, Connection)> {
        let (mut sender, driver) = match kept {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let request =
            http::Request::get(format!("https://{}{USAGE_PATH}", self.address)).body(Empty::new())?;
        let response = sender.send_request(request).await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let page = Limited::new(response.into_body(), LARGEST_PAGE).collect().await;
        let page = page.map_err(anyhow::Error::from_boxed)?.to_bytes();
        Ok((Usage::parse(&String::from_utf8_lossy(&page)), (sender, driver)))
    }
}
