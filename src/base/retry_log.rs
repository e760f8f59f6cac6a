//! Logs the outcomes of an operation that is retried, without repeating the same message.

use std::{
    fmt::Display,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

/// How the cause of a failed call to the API server begins when no answer came.
pub(crate) const UNREACHABLE: &str = "the API server is unreachable";

const REMINDER: Duration = Duration::from_mins(5);
/// Causes may hold a port number or a version, and so differ each time.
const NEW_CAUSE: Duration = Duration::from_secs(30);

/// An outage of the API server fails every task in the process at once, and one of them speaks for all.
static OUTAGE: Mutex<Told> = Mutex::new(Told(None));

/// The last cause that was logged, and when.
struct Told(Option<(Instant, String)>);

impl Told {
    /// Notes the cause if it is worth logging.
    fn is_news(&mut self, cause: &str, now: Instant) -> bool {
        let quiet =
            |(at, told): &(Instant, String)| now < *at + if told == cause { REMINDER } else { NEW_CAUSE };
        let news = !self.0.as_ref().is_some_and(quiet);
        if news {
            self.0 = Some((now, cause.to_owned()));
        }
        news
    }
}

pub(crate) struct RetryLog {
    task: String,
    told: Told,
    in_outage: bool,
}

impl RetryLog {
    /// `task` completes "cannot ...".
    pub(crate) fn new(task: impl Into<String>) -> Self {
        Self { task: task.into(), told: Told(None), in_outage: false }
    }

    pub(crate) fn failed(&mut self, cause: impl Display) {
        let (cause, now) = (cause.to_string(), Instant::now());
        if cause.starts_with(UNREACHABLE) {
            self.in_outage = true;
            if !OUTAGE.lock().unwrap_or_else(PoisonError::into_inner).is_news(&cause, now) {
                return;
            }
            self.told = Told(None);
        }
        if self.told.is_news(&cause, now) {
            tracing::warn!(%cause, "cannot {}; still trying", self.task);
        }
    }

    pub(crate) fn succeeded(&mut self) {
        if std::mem::take(&mut self.in_outage) {
            *OUTAGE.lock().unwrap_or_else(PoisonError::into_inner) = Told(None);
        }
        if self.told.0.take().is_some() {
            tracing::info!("can {} again", self.task);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_repeated_rarely_and_a_changing_one_cannot_flood_the_log() {
        let (mut told, start) = (Told(None), Instant::now());
        let tries = [(0, "a"), (1, "a"), (2, "b"), (30, "a"), (31, "b"), (330, "b"), (331, "b")];
        let news = tries.map(|(second, cause)| told.is_news(cause, start + Duration::from_secs(second)));
        assert_eq!(news, [true, false, false, false, true, false, true]);
    }
}
