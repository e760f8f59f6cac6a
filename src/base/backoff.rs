//! The pauses between the tries at something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// After this many doublings, any pause has reached its longest.
const MOST_DOUBLINGS: u32 = 32;

#[derive(Clone, Copy)]
pub(crate) struct Backoff(ExponentialBuilder);

impl Backoff {
    pub(crate) const fn doubling(first: Duration, longest: Duration) -> Self {
        Self(ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times())
    }

    /// Lengthens each pause by up to as much again, so that those who failed together do not retry together.
    pub(crate) const fn with_jitter(self) -> Self {
        Self(self.0.with_jitter())
    }

    /// The pause after a failure that had `earlier` others before it.
    pub(crate) fn pause(self, earlier: u32) -> Duration {
        self.0.build().nth(earlier.min(MOST_DOUBLINGS) as usize).expect("the pauses never run out")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest() {
        let backoff = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(5));
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|earlier| backoff.pause(earlier).as_secs()), [1, 2, 4, 5, 5]);
    }
}
