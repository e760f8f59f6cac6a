//! Sends continuous requests in the background, bounded in count and time, and counts their outcomes in a
//! [`Tally`].

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Connection, Request, process::lock, wait::eventually};

const LONGEST: Duration = Duration::from_secs(600);
const MOST_PER_FLOW: u32 = 200_000;
const PAUSE: Duration = Duration::from_millis(4);
/// A flow reconnects this often, so that it notices a closed port as well as a closed connection.
const REQUESTS_PER_CONNECTION: u32 = 20;
const EXAMPLES_KEPT: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct Tally {
    pub sent: u64,
    /// Got no 200 from a backend.
    pub failed: u64,
    /// Were answered by a backend that is not their own.
    pub crossed: u64,
    pub by_backend: BTreeMap<String, u64>,
    /// The first few that failed or crossed.
    pub examples: Vec<String>,
}

impl Tally {
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.sent > 0 && self.failed == 0 && self.crossed == 0, "{self:#?}");
    }
}

#[derive(Default)]
pub struct Load {
    tally: Arc<Mutex<Tally>>,
    /// Each yields whether it ran until it was stopped.
    flows: JoinSet<bool>,
    stopped: CancellationToken,
    pause: Option<Duration>,
    keeps_connections: bool,
}

impl Load {
    /// With this pause after each request, in place of 4 ms. A long test needs a lighter load.
    pub fn paced(pause: Duration) -> Self {
        Self { pause: Some(pause), ..Self::default() }
    }

    /// Each flow keeps its connection until the server asks it to leave.
    pub fn without_reconnecting(self) -> Self {
        Self { keeps_connections: true, ..self }
    }

    /// Starts repeating a request that only these backends may answer. Nothing is retried.
    pub fn add(&mut self, request: Request, backends: &[&str]) {
        let backends: Vec<String> = backends.iter().map(|&backend| backend.to_owned()).collect();
        let (tally, stopped, start) = (self.tally.clone(), self.stopped.clone(), Instant::now());
        let (pause, reconnects) = (self.pause.unwrap_or(PAUSE), !self.keeps_connections);
        self.flows.spawn(async move {
            let mut connection = None;
            for count in (0..MOST_PER_FLOW).take_while(|_| start.elapsed() < LONGEST) {
                if stopped.is_cancelled() {
                    return true;
                }
                let answer =
                    exchange(&request, &mut connection, reconnects && count % REQUESTS_PER_CONNECTION == 0)
                        .await;
                count_answer(&mut lock(&tally), answer, &backends, || {
                    format!("{request}, {:.3?} in", start.elapsed())
                });
                tokio::time::sleep(pause).await;
            }
            false
        });
    }

    pub fn tally(&self) -> Tally {
        lock(&self.tally).clone()
    }

    /// Waits until this many more requests have been sent.
    pub async fn run_for(&self, requests: u64) {
        let goal = self.tally().sent + requests;
        eventually(&format!("{requests} more requests"), async || {
            ensure!(self.tally().sent >= goal, "{:?}", self.tally());
            Ok(())
        })
        .await;
    }

    /// Lets the requests in flight finish.
    pub async fn stop(self) -> Tally {
        self.stopped.cancel();
        let lasted = self.flows.join_all().await;
        assert!(lasted.iter().all(|&lasted| lasted), "the load reached its bound before it was stopped");
        lock(&self.tally).clone()
    }
}

/// The name of the backend that answered.
async fn exchange(request: &Request, kept: &mut Option<Connection>, reconnect: bool) -> Result<String> {
    let mut connection = match kept.take() {
        Some(connection) if !reconnect => connection,
        _ => request.connect().await?,
    };
    // An HTTP/2 server's notice comes between requests.
    if request.is_http2() && !connection.is_open().await {
        connection = request.connect().await?;
    }
    let response = match connection.send(request).await {
        // A GOAWAY with NO_ERROR, which says that the request was not taken. Every client then sends it again.
        Err(error) if format!("{error:#}").contains("not a result of an error") => {
            connection = request.connect().await?;
            connection.send(request).await?
        }
        response => response?,
    };
    // A server that drains says so, and a client that heeds it loses nothing.
    if response.header("connection") != Some("close") && connection.is_open().await {
        *kept = Some(connection);
    }
    Ok(response.ok()?.echo()?.backend)
}

fn count_answer(tally: &mut Tally, answer: Result<String>, allowed: &[String], request: impl Fn() -> String) {
    tally.sent += 1;
    let fault = match answer {
        Ok(backend) => {
            *tally.by_backend.entry(backend.clone()).or_default() += 1;
            if allowed.contains(&backend) {
                return;
            }
            tally.crossed += 1;
            format!("answered by {backend}")
        }
        Err(error) => {
            tally.failed += 1;
            format!("{error:#}")
        }
    };
    if tally.examples.len() < EXAMPLES_KEPT {
        tally.examples.push(format!("{}: {fault}", request()));
    }
}
