//! A connection on which the test writes and reads the bytes itself.

use std::{net::SocketAddr, time::Duration};

use berth_testbed::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

/// Shorter than each of Envoy's default timeouts, so that none of them can pass for a policy's.
const DEADLINE: Duration = Duration::from_secs(12);

pub(super) const GET: &str = "GET / HTTP/1.1\r\nhost: example.com\r\n\r\n";
/// What the body of a backend's answer ends with.
pub(super) const ECHOED: &str = "}\n";

pub(super) struct Wire {
    stream: TcpStream,
    unread: Vec<u8>,
}

impl Wire {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, unread: Vec::new() }
    }

    pub(super) async fn open(address: SocketAddr) -> Result<Self> {
        Ok(Self::new(TcpStream::connect(address).await?))
    }

    pub(super) async fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        Ok(self.stream.write_all(bytes.as_ref()).await?)
    }

    /// False once the peer has closed or reset the connection.
    async fn fill(&mut self) -> Result<bool> {
        let read = timeout(DEADLINE, self.stream.read_buf(&mut self.unread)).await;
        Ok(read
            .with_context(|| format!("open and silent after {:?}", self.text()))?
            .is_ok_and(|count| count > 0))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.unread).into_owned()
    }

    pub(super) async fn take(&mut self, count: usize) -> Result<Vec<u8>> {
        while self.unread.len() < count {
            ensure!(self.fill().await?, "closed after {:?}", self.text());
        }
        Ok(self.unread.drain(..count).collect())
    }

    /// All that arrives up to the end of `text`.
    pub(super) async fn until(&mut self, text: &str) -> Result<String> {
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|window| window == text.as_bytes()) {
                return Ok(String::from_utf8_lossy(&self.take(at + text.len()).await?).into_owned());
            }
            ensure!(self.fill().await?, "closed without {text:?} after {:?}", self.text());
        }
    }

    /// The next response must have this status.
    pub(super) async fn answers(&mut self, status: u16) -> Result<()> {
        let line = self.until("\r\n").await?;
        ensure!(line.contains(&format!(" {status} ")), "{line}");
        Ok(())
    }

    /// All that arrives before the peer closes the connection.
    pub(super) async fn closed(&mut self) -> Result<String> {
        while self.fill().await? {}
        Ok(self.text())
    }
}
