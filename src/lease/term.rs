//! One unbroken stretch of leadership.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

/// Clones are equal and share one deadline. Once a term has ended it never holds again.
#[derive(Debug, Clone)]
pub struct Term(Arc<Mutex<Option<Instant>>>);

impl Term {
    pub fn until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(deadline))))
    }

    /// Ask before each write. It reads the monotonic clock, so it is false for a process that was paused
    /// past the deadline even before the election has had its turn to notice.
    pub fn holds(&self) -> bool {
        self.lock().is_some_and(|deadline| Instant::now() < deadline)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Term {}
