//! Keeps one namespace's churn from doubling its load on the API server, which every tenant shares.
//!
//! An object's first status is never held. Only rewrites are, and only where a namespace needs many.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::api::ObjectRef;

/// A write within this time of the object's last is a rewrite. No status is held for longer.
const RECENT: Duration = Duration::from_secs(5);
const REWRITES_PER_TICK: u32 = 15;

#[derive(Default)]
pub struct Pace {
    written: HashMap<ObjectRef, Instant>,
    /// By namespace, since the last tick.
    rewrites: HashMap<Arc<str>, u32>,
}

impl Pace {
    /// Counts a write of the object's status, or says until when it must wait.
    pub fn admit(&mut self, target: &ObjectRef, now: Instant) -> Result<(), Instant> {
        if let Some(until) = self.written.get(target).map(|last| *last + RECENT).filter(|until| now < *until)
        {
            let rewrites = self.rewrites.entry(target.key.namespace.clone()).or_default();
            if *rewrites >= REWRITES_PER_TICK {
                return Err(until);
            }
            *rewrites += 1;
        }
        self.written.insert(target.clone(), now);
        Ok(())
    }

    pub fn tick(&mut self, now: Instant) {
        self.rewrites.clear();
        self.written.retain(|_, last| now < *last + RECENT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::Kind, key::ObjectKey};

    fn route(namespace: &str, name: &str) -> ObjectRef {
        ObjectRef::new(Kind::HttpRoute, ObjectKey::new(namespace, name))
    }

    #[test]
    fn only_the_rewrites_of_a_churning_namespace_wait() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        let (noisy, quiet) = (route("noisy", "a"), route("quiet", "a"));
        for _ in 0..=REWRITES_PER_TICK {
            assert_eq!(pace.admit(&noisy, now), Ok(()));
        }
        assert_eq!(pace.admit(&noisy, now), Err(now + RECENT));
        assert_eq!(pace.admit(&route("noisy", "new"), now), Ok(()));
        assert_eq!((pace.admit(&quiet, now), pace.admit(&quiet, now)), (Ok(()), Ok(())));
        assert_eq!(pace.admit(&noisy, now + RECENT), Ok(()));

        pace.tick(now + RECENT);
        assert_eq!(pace.admit(&noisy, now + RECENT), Ok(()));
        assert_eq!(pace.written.len(), 1);
    }
}
