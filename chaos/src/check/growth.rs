//! Checks the samples of what the replicas used for growth, by comparing each process that lived long enough
//! with its earlier self.

use std::collections::BTreeMap;

use super::Verdict;
use crate::history::{Event, History, Usage};

/// In seconds. A shorter life is mostly warm-up.
const LONG_ENOUGH: f64 = 600.0;

type Read = fn(&Usage) -> Option<u64>;

/// Each with the rise that is taken for noise. An idle connection is a descriptor and a task.
const MEASURES: [(&str, Read, u64); 4] = [
    ("KiB of memory", |usage| Some(usage.memory_kib), 2048),
    ("threads", |usage| Some(usage.threads), 2),
    ("descriptors", |usage| Some(usage.descriptors), 12),
    ("tasks", |usage| usage.tasks, 24),
];

/// Compares the median of the last quarter of a life with that of the second.
pub(super) fn stays_level(history: &History, verdict: &mut Verdict) {
    let mut lives = BTreeMap::<_, Vec<_>>::new();
    for (at, event) in history.entries() {
        if let Event::Usage(usage) = event {
            lives.entry((&usage.replica, usage.pid)).or_default().push((at, usage));
        }
    }
    for ((replica, _), samples) in lives {
        let (began, ended, quarter) = (samples[0].0, samples[samples.len() - 1].0, samples.len() / 4);
        for (unit, read, noise) in MEASURES.into_iter().filter(|_| ended - began >= LONG_ENOUGH) {
            let [early, late] = [&samples[quarter..2 * quarter], &samples[3 * quarter..]].map(|part| {
                let mut values: Vec<u64> = part.iter().filter_map(|(_, usage)| read(usage)).collect();
                values.sort_unstable();
                values.get(values.len() / 2).copied()
            });
            let is_level = early.zip(late).is_some_and(|(early, late)| late <= early + noise);
            verdict.observe(ended, is_level, || format!("{replica} went from {early:?} to {late:?} {unit}"));
        }
    }
}
