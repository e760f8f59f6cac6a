//! A server of one key set, which counts its requests. `/hang` never answers, and `/fail` answers 503.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use berth_testbed::{Certificate, Result};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Default)]
pub(crate) struct KeyServer {
    keys: Arc<Mutex<String>>,
    asked: Arc<Mutex<Vec<String>>>,
}

impl KeyServer {
    pub(crate) fn publish(&self, keys: String) {
        *self.keys.lock().unwrap() = keys;
    }

    pub(crate) fn requests(&self, target: &str) -> usize {
        self.asked.lock().unwrap().iter().filter(|asked| *asked == target).count()
    }

    /// Returns the port.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
    pub(crate) fn serve(&self, listener: TcpListener, certificate: Option<&Certificate>) -> u16 {
        let tls = certificate.map(|certificate| {
            let key = PrivateKeyDer::from_pem_slice(certificate.key_pem.as_bytes()).unwrap();
            let config = rustls::ServerConfig::builder().with_no_client_auth();
            TlsAcceptor::from(Arc::new(config.with_single_cert(vec![certificate.der()], key).unwrap()))
        });
        let (server, port) = (self.clone(), listener.local_addr().unwrap().port());
        listener.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, tls) = (server.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => server.answer(tls.accept(stream).await?).await,
                        None => server.answer(stream).await,
                    }
                });
            }
        });
        port
    }

    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
        let target = head.split(' ').nth(1).unwrap_or_default();
        self.asked.lock().unwrap().push(target.to_owned());
        if target == "/hang" {
            std::future::pending::<()>().await;
        }
        let (status, keys) =
            (if target.starts_with("/fail") { 503 } else { 200 }, self.keys.lock().unwrap().clone());
        let answer = format!(
            "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{keys}",
            keys.len()
        );
        stream.write_all(answer.as_bytes()).await?;
        Ok(stream.shutdown().await?)
    }
}
