//! In: this replica's freshness, and the roster while it leads. Out: why it may not lead just now, if it may not.
//!
//! Followers that cannot reach the leader let go of their Envoys. If none can, the fault is probably the leader's,
//! and the Envoys may not reach it either, so it gives way. If no replica reaches any other, giving way cures
//! nothing, so each does it ever more rarely.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::{Roster, Standing, Term};
use crate::shard::Freshness;

pub(super) type Bar = Option<&'static str>;

pub(super) const STALE: &str = "this replica's view of the cluster is stale";
const ISOLATED: &str = "no other replica can reach this one";

const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_mins(15);

pub(super) struct Eligibility {
    pub identity: Arc<str>,
    pub term: Duration,
    pub freshness: watch::Receiver<Freshness>,
    pub roster: watch::Receiver<Option<Roster>>,
    pub leadership: watch::Receiver<Option<Term>>,
    pub bar: watch::Sender<Bar>,
}

impl Eligibility {
    pub async fn run(mut self) {
        let mut isolation = Isolation::default();
        loop {
            let leads = self.leadership.borrow_and_update().is_some();
            let is_alone =
                self.roster.borrow_and_update().as_ref().is_some_and(|it| is_alone(it, &self.identity));
            let (is_aside, next) = isolation.judge(leads && is_alone, self.term, Instant::now());
            let is_fresh = *self.freshness.borrow_and_update() == Freshness::Fresh;
            let bar = if is_fresh { is_aside.then_some(ISOLATED) } else { Some(STALE) };
            self.bar.send_if_modified(|held| std::mem::replace(held, bar) != bar);
            tokio::select! {
                Ok(()) = self.freshness.changed() => {}
                Ok(()) = self.roster.changed() => {}
                Ok(()) = self.leadership.changed() => {}
                () = tokio::time::sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
                else => return,
            }
        }
    }
}

fn is_alone(roster: &Roster, identity: &str) -> bool {
    let others = roster.members.iter().filter(|(other, _)| &***other != identity).map(|(_, it)| it.standing);
    let mut others = others.filter(|standing| *standing != Standing::Starting).peekable();
    others.peek().is_some() && others.all(|standing| standing == Standing::CutOff)
}

#[derive(Default)]
struct Isolation {
    since: Option<Instant>,
    /// When it last gave way, and how long after that it may do so again.
    last: Option<(Instant, Duration)>,
}

impl Isolation {
    /// Whether to stand aside, and when that could change by itself.
    fn judge(&mut self, is_isolated: bool, term: Duration, now: Instant) -> (bool, Option<Instant>) {
        self.since = is_isolated.then(|| self.since.unwrap_or(now));
        // A member's Lease still says `cut-off` for a moment after the leader has changed.
        let allowed = self.last.map(|(at, pause)| at + pause);
        let due = self.since.map(|since| (since + term / 2).max(allowed.unwrap_or(since)));
        if due.is_some_and(|due| due <= now) {
            let recent = self.last.filter(|(at, _)| now < *at + 2 * LONGEST_PAUSE);
            self.last = Some((now, recent.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(4 * pause))));
        }
        // A term is time enough for another to take the Lease.
        let back = self.last.map(|(at, _)| at + term).filter(|back| now < *back);
        (back.is_some(), back.or(due))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a leader begins to stand aside.
    fn gives_way(seconds: u64, is_isolated: impl Fn(u64) -> bool) -> Vec<u64> {
        let (mut isolation, start, mut was_aside) = (Isolation::default(), Instant::now(), false);
        let begins = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            let (is_aside, _) = isolation.judge(is_isolated(*second), Duration::from_secs(4), now);
            !std::mem::replace(&mut was_aside, is_aside) && is_aside
        };
        (0..seconds).filter(begins).collect()
    }

    #[test]
    fn a_leader_that_stays_isolated_gives_way_ever_more_rarely() {
        assert_eq!(gives_way(2500, |_| true), [2, 32, 152, 632, 1532, 2432]);
    }

    #[test]
    fn a_moment_of_isolation_is_ignored_and_an_old_one_is_forgotten() {
        assert_eq!(gives_way(100, |second| second % 3 > 0), [0; 0]);
        assert_eq!(gives_way(3040, |second| !(40..3000).contains(&second)), [2, 32, 3002, 3032]);
    }
}
