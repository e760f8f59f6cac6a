//! Watches one hostname go from one answer to the next. Any third answer is an error.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use berth_testbed::Request;
use tokio::{runtime::Handle, task::JoinHandle};

use super::server::PATIENCE;

const PERIOD: Duration = Duration::from_micros(500);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Answer {
    Refused,
    NotFound,
    Backend(String),
}

/// On a new connection.
pub(super) async fn answer(request: &Request) -> Result<Answer> {
    let Ok(mut connection) = request.connect().await else { return Ok(Answer::Refused) };
    match connection.send(request).await? {
        response if response.status == 404 => Ok(Answer::NotFound),
        response => Ok(Answer::Backend(response.ok()?.echo()?.backend)),
    }
}

/// Yields the moment of the first answer that is `after`.
pub(super) fn watch(request: Request, before: Answer, after: Answer) -> JoinHandle<Result<Instant>> {
    // On a thread of its own, since Tokio's timers round up to a millisecond.
    tokio::task::spawn_blocking(move || {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            let asked = Instant::now();
            let answer = Handle::current().block_on(answer(&request))?;
            if answer == after {
                return Ok(Instant::now());
            }
            ensure!(answer == before, "{request} got {answer:?} between {before:?} and {after:?}");
            thread::sleep(PERIOD.saturating_sub(asked.elapsed()));
        }
        bail!("{request} never got {after:?}")
    })
}
