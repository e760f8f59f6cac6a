//! Keeps one Gateway's churn of routes from taking up the replica, and the Envoys that other tenants share.
//!
//! Envoy loads a changed route table whole, on the thread that takes everybody's changes. So once a Gateway has used
//! up its burst, the edits of its routes are gathered and translated together.

use std::{collections::BTreeSet, time::Duration};

use ahash::HashMap;
use tokio::time::Instant;

use crate::base::key::ObjectKey;

const INTERVAL: Duration = Duration::from_millis(100);
const BURST: u32 = 10;

struct Account {
    /// When its translations so far will have been paid for, at one an interval.
    paid_at: Instant,
    held: bool,
}

#[derive(Default)]
pub(super) struct Throttle {
    accounts: HashMap<ObjectKey, Account>,
    releases: BTreeSet<(Instant, ObjectKey)>,
}

impl Throttle {
    /// Whether the Gateway may be translated now. If not, [`Self::release`] gives it within an interval.
    pub(crate) fn admit(&mut self, gateway: &ObjectKey, now: Instant) -> bool {
        let account = self.accounts.entry(gateway.clone()).or_insert(Account { paid_at: now, held: false });
        if !account.held {
            account.paid_at = account.paid_at.max(now) + INTERVAL;
            let excess = (account.paid_at - now).saturating_sub(INTERVAL * BURST);
            account.held = !excess.is_zero();
            self.releases.extend(account.held.then(|| (now + excess, gateway.clone())));
        }
        !account.held
    }

    pub(super) fn holds(&self, gateway: &ObjectKey) -> bool {
        self.accounts.get(gateway).is_some_and(|account| account.held)
    }

    pub(crate) fn next_release(&self) -> Option<Instant> {
        self.releases.first().map(|(at, _)| *at)
    }

    pub(super) fn release(&mut self, now: Instant) -> Option<ObjectKey> {
        self.next_release().filter(|at| *at <= now)?;
        let (_, gateway) = self.releases.pop_first()?;
        self.accounts.get_mut(&gateway)?.held = false;
        Some(gateway)
    }

    pub(crate) fn sweep(&mut self, now: Instant) {
        self.accounts.retain(|_, account| account.held || account.paid_at > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constant_edits_are_translated_once_an_interval_and_hold_up_nobody_else() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let [noisy, quiet] = ["noisy", "quiet"].map(|namespace| ObjectKey::new(namespace, "web"));
        let mut translations = 0;
        for step in 0..1000 {
            let now = start + INTERVAL * step / 10;
            translations +=
                u32::from(throttle.release(now).is_some()) + u32::from(throttle.admit(&noisy, now));
            assert!(throttle.next_release().is_none_or(|at| at <= now + INTERVAL));
            assert!(step % 10 != 0 || throttle.admit(&quiet, now));
        }
        let end = start + INTERVAL * 100;
        assert_eq!((translations, throttle.release(end)), (BURST + 99, Some(noisy)));
        throttle.sweep(end + INTERVAL * BURST);
        assert!(throttle.accounts.is_empty());
    }
}
