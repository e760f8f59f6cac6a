//! Waits for a condition. A check is repeated until it succeeds, and if time runs out the test panics with
//! its last error.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// Generous, because it only decides how soon a broken test fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// Repeats `check` until it succeeds. `what` completes "gave up waiting for".
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> T {
    must(within(PATIENCE, what, check).await)
}

/// [`eventually`] with a deadline of the caller's, and an error in place of the panic.
pub async fn within<T>(patience: Duration, what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    poll(patience, Duration::from_millis(200), what, check).await
}

/// [`eventually`] for a measurement: it checks every 10 ms, and also returns how long it waited.
pub async fn timed<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> (T, Duration) {
    let start = Instant::now();
    (must(poll(PATIENCE, Duration::from_millis(10), what, check).await), start.elapsed())
}

pub(crate) fn must<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}

async fn poll<T>(
    patience: Duration,
    longest_pause: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let mut complaint = anyhow!("the check never returned");
    while let Ok(outcome) = timeout_at(start + patience, check()).await {
        match outcome {
            Ok(value) => return Ok(value),
            Err(error) => complaint = error,
        }
        if start.elapsed() >= patience {
            break;
        }
        // A short wait is noticed promptly, and a long one costs little.
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), longest_pause)).await;
    }
    Err(complaint.context(format!("gave up waiting for {what} after {patience:?}")))
}
