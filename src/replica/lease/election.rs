//! Elects the leader. It follows the leader's Lease through the watch, and takes it when it is free and this
//! replica may lead.
//!
//! A follower makes no call until the Lease has no holder or has stood unchanged for a whole term. The holder
//! counts its term from before its write, and a follower from after it, so the two never overlap.

use std::{pin::pin, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Claim, LEADER_LEASE, LeaseVersion, Lock, Settings, Term, eligibility::Bar, term::Tenure};
use crate::{base::retry_log::RetryLog, k8s::client::Objects, telemetry::catalog};

pub(super) struct Election {
    pub settings: Settings,
    pub lock: Lock,
    pub identity: Arc<str>,
    pub leases: watch::Receiver<Objects<Lease>>,
    pub bar: watch::Receiver<Bar>,
    pub shutdown: CancellationToken,
    pub tenure: Tenure,
    pub trouble: RetryLog,
}

/// The latest version of the Lease that is known, and when it may be taken.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Observed {
    lease_version: LeaseVersion,
    free_at: Instant,
}

impl Observed {
    fn after(last: Option<Self>, lease_version: LeaseVersion, own_term: Duration, now: Instant) -> Self {
        let wait = match last {
            Some(last) if last.lease_version == lease_version => return last,
            _ if lease_version.holder.is_some() => lease_version.term.unwrap_or(own_term),
            // Whoever held a deleted Lease may have renewed it just before.
            Some(Self { lease_version: last, .. })
                if lease_version.version.is_none() && last.holder.is_some() =>
            {
                last.term.unwrap_or(own_term)
            }
            _ => Duration::ZERO,
        };
        Self { lease_version, free_at: now + wait }
    }
}

impl Election {
    pub(super) async fn run(mut self) {
        let leadership = self.tenure.subscribe();
        catalog::LEADER.observe(move || leadership.borrow().as_ref().is_some_and(Term::holds).into());
        // What the watch last showed. It may lag behind `observed`, which calls feed too.
        let mut watched = None;
        let mut observed: Option<Observed> = None;
        let mut next_call = Instant::now();
        // A claim that got no answer may have been written all the same.
        let mut may_hold = false;
        loop {
            if let Some(leases) = &*self.leases.borrow_and_update() {
                let lease_version =
                    leases.get(LEADER_LEASE).map(|lease| LeaseVersion::of(lease)).unwrap_or_default();
                if watched.replace(lease_version.clone()).as_ref() != Some(&lease_version) {
                    // A leader must look into it, and a follower's pause after a lost race must not delay it.
                    if lease_version.holder.as_ref() != Some(&self.identity) {
                        next_call = Instant::now();
                    }
                    observed = Some(Observed::after(
                        observed,
                        lease_version,
                        self.settings.lease_term,
                        Instant::now(),
                    ));
                }
            }
            let bar = self.shutdown.is_cancelled().then_some(SHUTTING_DOWN).or(*self.bar.borrow_and_update());
            if let Some(reason) = bar {
                resign(&self.tenure, reason);
                if std::mem::take(&mut may_hold)
                    && let Err(cause) = self.lock.release().await
                {
                    tracing::warn!(%cause, "cannot hand over the leader's Lease, so it has to run out");
                }
                if self.shutdown.is_cancelled() {
                    return;
                }
            }
            let due = observed.as_ref().filter(|_| bar.is_none()).map(|observed| {
                let own =
                    self.tenure.holds() || observed.lease_version.holder.as_ref() == Some(&self.identity);
                if own { next_call } else { next_call.max(observed.free_at) }
            });
            tokio::select! {
                biased;
                () = self.tenure.lapsed() => resign(&self.tenure, LAPSED),
                () = self.shutdown.cancelled() => {}
                Ok(()) = self.bar.changed() => {}
                () = tokio::time::sleep_until(due.unwrap_or(next_call)), if due.is_some() => {
                    let started = Instant::now();
                    let claim = self.claim(observed.as_ref()).await;
                    may_hold = !matches!(claim, Ok(Claim::Refused(_)));
                    next_call = self.settle(claim, started, &mut observed);
                }
                Ok(()) = self.leases.changed() => {}
            }
        }
    }

    /// The call is never abandoned, lest it land after the step-down. The term ends on time meanwhile.
    async fn claim(&mut self, observed: Option<&Observed>) -> Result<Claim, String> {
        // Nobody else can have a right to a Lease that was deleted during this replica's term.
        let lapsed = match observed {
            _ if self.tenure.holds() => Some(LeaseVersion::default()),
            Some(observed) if observed.free_at <= Instant::now() => Some(observed.lease_version.clone()),
            _ => None,
        };
        let mut call = pin!(self.lock.claim(lapsed));
        let reason = tokio::select! {
            claim = &mut call => return claim,
            () = self.tenure.lapsed() => LAPSED,
            () = self.shutdown.cancelled() => SHUTTING_DOWN,
            Ok(Some(reason)) = async { self.bar.wait_for(Option::is_some).await.map(|bar| *bar) } => reason,
        };
        resign(&self.tenure, reason);
        call.await
    }

    /// Returns the earliest time for the next call.
    fn settle(
        &mut self,
        claim: Result<Claim, String>,
        started: Instant,
        observed: &mut Option<Observed>,
    ) -> Instant {
        let Settings { lease_term, lease_renewal } = self.settings;
        match &claim {
            Ok(_) => self.trouble.succeeded(),
            Err(cause) => self.trouble.failed(cause),
        }
        match claim {
            Ok(Claim::Won) => {
                let stands = self.bar.borrow().is_none() && !self.shutdown.is_cancelled();
                if stands && self.tenure.renewed(started + lease_term) {
                    tracing::info!(identity = %self.identity, "became the leader");
                }
                started + lease_renewal
            }
            Ok(Claim::Refused(lease_version)) => {
                resign(&self.tenure, "another replica holds the Lease");
                *observed = Some(Observed::after(observed.take(), lease_version, lease_term, Instant::now()));
                Instant::now()
            }
            Ok(Claim::Overtaken) => Instant::now() + self.settings.retry(true),
            Err(_) => Instant::now() + self.settings.retry(self.tenure.holds()),
        }
    }
}

const LAPSED: &str = "the Lease was not renewed in time";
const SHUTTING_DOWN: &str = "shutting down";

fn resign(tenure: &Tenure, reason: &str) {
    if tenure.end() {
        tracing::info!(reason, "no longer the leader");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Duration = Duration::from_secs(4);

    fn lease(version: u32, holder: Option<&str>, term: Option<u64>) -> LeaseVersion {
        LeaseVersion {
            version: Some(version.to_string()),
            holder: holder.map(Arc::from),
            term: term.map(Duration::from_secs),
        }
    }

    /// How many seconds after the last of the observations, which are a second apart, the Lease may be taken.
    fn wait(versions: &[LeaseVersion]) -> u64 {
        let (mut observed, mut now) = (None, Instant::now());
        for lease_version in versions {
            now += Duration::from_secs(1);
            observed = Some(Observed::after(observed, lease_version.clone(), TERM, now));
        }
        (observed.unwrap().free_at - now).as_secs()
    }

    #[test]
    fn a_held_lease_is_free_a_whole_term_after_its_last_change() {
        let held = |version| lease(version, Some("a"), Some(9));
        assert_eq!(wait(&[held(1), held(2)]), 9, "the holder's term counts, not the observer's");
        assert_eq!(wait(&[held(1), held(1), held(1)]), 7);
        assert_eq!(wait(&[lease(1, Some("a"), None)]), 4);
    }

    #[test]
    fn a_lease_that_was_handed_over_or_never_held_is_free_at_once() {
        assert_eq!(wait(&[lease(1, Some("a"), Some(4)), lease(2, None, Some(1))]), 0);
        assert_eq!(wait(&[lease(1, None, None)]), 0);
        assert_eq!(wait(&[LeaseVersion::default()]), 0);
    }

    #[test]
    fn a_deleted_lease_is_left_to_its_holder_for_a_term() {
        assert_eq!(wait(&[lease(1, Some("a"), Some(4)), LeaseVersion::default()]), 4);
    }
}
