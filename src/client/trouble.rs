//! In: the outcome of each try at something that is retried. Out: a log that does not repeat itself.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

const REMINDER: Duration = Duration::from_mins(5);
/// Causes may hold a port number or a version, and so differ each time.
const NEW_CAUSE: Duration = Duration::from_secs(30);

pub struct Trouble {
    task: String,
    told: Option<(Instant, String)>,
}

impl Trouble {
    /// `task` completes "cannot ...".
    pub fn new(task: impl Into<String>) -> Self {
        Self { task: task.into(), told: None }
    }

    pub fn failed(&mut self, cause: impl Display) {
        let cause = cause.to_string();
        let quiet =
            |(at, told): &(Instant, String)| at.elapsed() < if *told == cause { REMINDER } else { NEW_CAUSE };
        if !self.told.as_ref().is_some_and(quiet) {
            tracing::warn!(%cause, "cannot {}; still trying", self.task);
            self.told = Some((Instant::now(), cause));
        }
    }

    pub fn succeeded(&mut self) {
        if self.told.take().is_some() {
            tracing::info!("can {} again", self.task);
        }
    }
}
