//! Reports a history: its verdicts as text, and the whole run as a JSON file and an HTML timeline.

mod timeline;

use std::{collections::BTreeMap, fs, io::Write, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    check::{
        self, Verdict,
        recovery::{self, Timing},
    },
    history::{History, Span},
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub scenario: String,
    pub seed: u64,
    /// The command that plays the same schedule again.
    pub replay: String,
    pub verdicts: Vec<Verdict>,
    pub timings: Vec<Timing>,
    pub history: History,
}

pub(crate) fn seconds(time: Option<f64>) -> String {
    time.map_or("never".to_owned(), |time| format!("{time:.2} s"))
}

/// Prints rows whose cells are separated by tabs.
pub(crate) fn table(rows: impl IntoIterator<Item = String>) {
    let mut table = tabwriter::TabWriter::new(std::io::stdout());
    // Nobody is left to tell of a closed pipe.
    let _ = rows.into_iter().try_for_each(|row| writeln!(table, "  {row}")).and_then(|()| table.flush());
}

impl Report {
    pub(crate) fn new(scenario: &str, seed: u64, replay: String, history: History) -> Self {
        let (verdicts, timings) =
            (check::judge(&history), recovery::timings(&Vec::from_iter(&history.faults)));
        Self { scenario: scenario.to_owned(), seed, replay, verdicts, timings, history }
    }

    /// Judges a saved history anew.
    pub(crate) fn read(file: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(file)?)?);
        let saved = read().with_context(|| format!("cannot read the report {}", file.display()))?;
        Ok(Self::new(&saved.scenario, saved.seed, saved.replay, saved.history))
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.verdicts.iter().any(|verdict| verdict.violations > 0)
    }

    pub(crate) fn publish(&self, directory: &Path) -> Result<()> {
        let file = directory.join(format!("{}-{}", self.scenario, self.seed));
        let write = || {
            fs::create_dir_all(directory)?;
            fs::write(file.with_extension("json"), serde_json::to_vec(self)?)?;
            anyhow::Ok(fs::write(file.with_extension("html"), timeline::page(self))?)
        };
        println!();
        print_verdicts(&[self]);
        write().with_context(|| format!("cannot write the report to {}", directory.display()))?;
        println!("  The timeline is {}.html, and the history is beside it.", file.display());
        Ok(())
    }
}

fn print_verdicts(reports: &[&Report]) {
    let Some(first) = reports.first() else { return };
    table((0..first.verdicts.len()).map(|index| {
        let sum =
            |read: fn(&Verdict) -> u64| reports.iter().map(|report| read(&report.verdicts[index])).sum();
        let word = match (sum(|it| it.observations), sum(|it| it.violations)) {
            (0u64, _) => "not judged".to_owned(),
            (observations, 0u64) => format!("held\t{observations} observations"),
            (observations, violations) => format!("BROKEN\t{violations} of {observations} observations"),
        };
        format!("{}\t{word}", first.verdicts[index].promise)
    }));
    for report in reports {
        for (promise, (at, example)) in report
            .verdicts
            .iter()
            .flat_map(|it| it.examples.iter().take(3).map(|example| (&it.promise, example)))
        {
            println!("  {} {} at {at:.1} s, {promise}: {example:.600}", report.scenario, report.seed);
        }
    }
}

/// Prints what all the runs come to. Returns whether a promise broke, and whether a target was missed.
pub(crate) fn summarise(reports: &[Report]) -> (bool, bool) {
    let spans: Vec<&Span> = reports.iter().flat_map(|report| &report.history.faults).collect();
    if reports.len() > 1 {
        println!("\nAll {} runs, with {} faults", reports.len(), spans.len());
        print_verdicts(&Vec::from_iter(reports));
        let mut by_fault = BTreeMap::<_, Vec<_>>::new();
        spans.iter().for_each(|span| by_fault.entry(span.fault).or_default().push(span.recovery));
        println!();
        let rows = by_fault.iter().map(|(fault, all)| {
            let cells = [0, 1, 2].map(|column| {
                let times = all.iter().map(|it| [it.route, it.port, it.address][column]);
                let [median, worst] = recovery::median_and_worst(times).map(seconds);
                format!("{median} ({worst})")
            });
            format!("{fault}\t{}\t{}", all.len(), cells.join("\t"))
        });
        table(["FAULT\tSAMPLES\tROUTE, MEDIAN (WORST)\tPORT\tADDRESS".to_owned()].into_iter().chain(rows));
    }
    let timings = recovery::timings(&spans);
    if !timings.is_empty() {
        println!();
        let rows = timings.iter().map(|Timing { fault, until, target, samples, missed, median, worst }| {
            let word = if *missed == 0 { "met".to_owned() } else { format!("MISSED by {missed}") };
            format!(
                "{fault}\t{until}\t{samples}\t{}\t{}\t{target} s\t{word}",
                seconds(*median),
                seconds(*worst)
            )
        });
        table(["FAULT\tUNTIL\tSAMPLES\tMEDIAN\tWORST\tTARGET\t".to_owned()].into_iter().chain(rows));
    }
    for report in reports.iter().filter(|report| report.is_broken()) {
        println!("\nA promise broke. To play that schedule again: {}", report.replay);
    }
    (reports.iter().any(Report::is_broken), timings.iter().any(|timing| timing.missed > 0))
}
