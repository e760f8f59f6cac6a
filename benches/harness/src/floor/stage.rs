//! Starts two backends, and fresh Envoys that route to them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use berth_testbed::{Backend, Bed, Envoy, Request, Usage};

use super::{
    bootstrap::{FLAGS, bootstrap},
    probe::{self, Answer},
    resources::{PORT, Route},
    server::{PATIENCE, Server, Stream},
    way::Way,
};

/// Longer than a tick of the kernel, which is how stale a running thread's CPU time can be.
const IDLE_WINDOW: Duration = Duration::from_millis(12);
const IDLE_CPU: Duration = Duration::from_micros(100);

pub(super) struct Stage<'a> {
    bed: &'a Bed,
    backends: [Backend; 2],
}

impl<'a> Stage<'a> {
    pub(super) async fn new(bed: &'a Bed) -> Self {
        Self { bed, backends: [bed.start_backend("even").await, bed.start_backend("odd").await] }
    }

    /// Numbers take turns between the backends.
    pub(super) fn backend(&self, number: usize) -> &Backend {
        &self.backends[number % 2]
    }

    pub(super) fn answer(&self, number: usize) -> Answer {
        Answer::Backend(self.backend(number).name.to_string())
    }

    pub(super) fn route(&self, number: usize) -> Route {
        Route::new(number, self.backend(number).address())
    }

    /// Also yields the time until the first route answers. Until then the port must be closed: a 404 is an error.
    pub(super) async fn start(&self, way: Way, routes: &[Route]) -> Result<(Proxy, Duration)> {
        let mut server = Server::listen((self.bed.ip(), 0).into()).await?;
        let (envoy, bootstrap) = (self.bed.add_envoy(), bootstrap(server.address));
        let responses = way.everything(routes);
        let start = Instant::now();
        let first = &routes[0];
        let served =
            probe::watch(request(&envoy, &first.hostname), Answer::Refused, self.answer(first.number));
        let feed = async {
            let mut stream = server.accept().await?;
            stream.initialise(responses).await.map(|()| stream)
        };
        let ((), stream) = tokio::join!(envoy.start(&bootstrap, &FLAGS), feed);
        Ok((Proxy { envoy, stream: stream? }, served.await?? - start))
    }
}

pub(super) struct Proxy {
    envoy: Envoy,
    pub stream: Stream,
}

impl Proxy {
    pub(super) fn request(&self, host: &str) -> Request {
        request(&self.envoy, host)
    }

    /// What Envoy has used, once it has stopped working. It frees an old configuration after its ACK of the new.
    pub(super) async fn idle(&self) -> Result<Usage> {
        let (start, mut last) = (Instant::now(), Usage::of(self.envoy.pid())?);
        while start.elapsed() < PATIENCE {
            tokio::time::sleep(IDLE_WINDOW).await;
            let now = Usage::of(self.envoy.pid())?;
            if now.cpu - last.cpu < IDLE_CPU {
                return Ok(now);
            }
            last = now;
        }
        bail!("Envoy never came to rest")
    }

    pub(super) fn stop(self) {
        self.envoy.kill();
    }
}

fn request(envoy: &Envoy, host: &str) -> Request {
    envoy.request(PORT).host(host)
}
