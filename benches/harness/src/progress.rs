//! Says on standard error what a run is doing, in whole lines, so that a log reads like the terminal.

use std::{
    fmt::Display,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const QUIET: Duration = Duration::from_secs(5);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static LAST: Mutex<Duration> = Mutex::new(Duration::ZERO);

pub(crate) fn say(what: impl Display) {
    let now = START.elapsed();
    *LAST.lock() = now;
    eprintln!("[{:2}:{:02}] {what}", now.as_secs() / 60, now.as_secs() % 60);
}

/// For every turn of a loop: it prints only after some seconds of silence.
pub(crate) fn count(what: &str, done: usize, of: usize) {
    if START.elapsed().saturating_sub(*LAST.lock()) >= QUIET {
        say(format_args!("  {what}: {done} of {of}"));
    }
}
