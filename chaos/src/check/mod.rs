//! The checkers, which judge a history against each promise. They are pure, so a saved history can be judged
//! again.

mod envoys;
mod growth;
mod names;
mod places;
pub(crate) mod recovery;
mod run;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::history::History;

const EXAMPLES_KEPT: usize = 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub promise: String,
    /// How many observations bore on the promise. With none, it was not judged.
    pub observations: u64,
    pub violations: u64,
    /// The first few violations, with their times.
    pub examples: Vec<(f64, String)>,
}

impl Verdict {
    fn observe(&mut self, at: f64, holds: bool, violation: impl FnOnce() -> String) {
        self.observations += 1;
        self.violations += u64::from(!holds);
        if !holds && self.examples.len() < EXAMPLES_KEPT {
            self.examples.push((at, violation()));
        }
    }
}

type Check = fn(&History, &mut Verdict);

const CHECKERS: [(&str, &[Check]); 11] = [
    ("no crossing", &[run::own_backends, places::never_shared, envoys::own_fleet]),
    ("one owner for a name", &[names::one_owner]),
    ("no moving", &[places::ports_stay, places::services_stay]),
    ("no dropped request", &[run::no_failure]),
    ("unknown is not absent", &[envoys::nothing_withdrawn, places::nothing_deleted, run::fails_closed]),
    ("a mistake stays its own", &[envoys::all_owned, envoys::bystanders_unchanged]),
    ("status is true", &[run::programmed_listens]),
    ("cost follows the change", &[envoys::nothing_resent, run::nothing_written]),
    ("convergence", &[run::converges]),
    ("steady leadership", &[run::leader_stays]),
    ("no growth", &[growth::stays_level]),
];

pub(crate) fn judge(history: &History) -> Vec<Verdict> {
    let verdict = |(promise, checks): &(&str, &[Check])| {
        let mut verdict = Verdict { promise: (*promise).to_owned(), ..Verdict::default() };
        checks.iter().for_each(|check| check(history, &mut verdict));
        verdict
    };
    CHECKERS.iter().map(verdict).collect()
}
