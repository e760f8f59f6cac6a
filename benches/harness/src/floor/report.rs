//! Writes the measurements as Markdown tables, JSON and plots.

use std::{fmt, fs, path::Path};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    hostnames::{CASES, Matching},
    measure::Run,
    way::Way,
};
use crate::{
    plot::{self, Panel},
    table::{Table, figure},
};

#[derive(Serialize)]
pub(super) struct Report {
    pub changes: usize,
    pub runs: Vec<Run>,
    pub hostnames: Vec<Matching>,
}

impl Report {
    pub(super) fn write(&self, directory: &Path) -> Result<()> {
        let json = directory.join("floor.json");
        fs::write(&json, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("writing {}", json.display()))?;
        let panels = [
            self.panel("New route to first 200", "ms", |run| run.new_route.ms),
            self.panel("Envoy's CPU for a new route", "ms", |run| run.new_route.cpu_ms),
            self.panel("Route edit to first answer", "ms", |run| run.route_edit.ms),
            self.panel("Sent for a new route", "KiB", |run| run.new_route.bytes as f64 / 1024.0),
            self.panel("Envoy's start to first 200", "s", |run| run.start_seconds),
            self.panel("Envoy's private memory", "MiB", |run| run.private_mib),
        ];
        plot::write(&directory.join("floor.svg"), &panels)
    }

    fn panel(&self, title: &str, unit: &str, value: impl Fn(&Run) -> f64) -> Panel {
        let series = Way::ALL.map(|way| {
            let runs = self.runs.iter().filter(|run| run.way == way);
            (way.label(), runs.map(|run| (run.routes as f64, value(run))).collect())
        });
        Panel::lines(title, unit, "routes", series)
    }

    fn costs(&self) -> Table {
        let mut table = Table::new([
            "change",
            "delivery",
            "routes",
            "to first answer, ms",
            "Envoy's CPU, ms",
            "bytes sent",
        ]);
        let new = self.runs.iter().map(|run| ("new route", run, &run.new_route));
        let edits = self.runs.iter().map(|run| ("route edit", run, &run.route_edit));
        let endpoints =
            self.runs.iter().filter_map(|run| Some(("endpoint", run, run.endpoint_change.as_ref()?)));
        for (change, run, cost) in new.chain(edits).chain(endpoints) {
            let figures = [run.routes as f64, cost.ms, cost.cpu_ms, cost.bytes as f64].map(figure);
            table.row([change, run.way.label()].map(String::from).into_iter().chain(figures));
        }
        table
    }

    fn starts(&self) -> Table {
        let mut table = Table::new(["delivery", "routes", "start to first 200, s", "private memory, MiB"]);
        for run in &self.runs {
            let figures = [run.routes as f64, run.start_seconds, run.private_mib].map(figure);
            table.row([run.way.label().to_owned()].into_iter().chain(figures));
        }
        table
    }

    fn matching(&self) -> Table {
        let cases = CASES.map(|(case, ..)| case);
        let mut table = Table::new(["delivery"].into_iter().chain(cases));
        for Matching { way, missed } in &self.hostnames {
            let verdicts = cases.map(|case| if missed.contains(&case) { "missed" } else { "matched" });
            table.row([way.label()].into_iter().chain(verdicts));
        }
        table
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "\nMedians of {}.\n\n{}\n{}\n{}",
            self.changes,
            self.costs(),
            self.starts(),
            self.matching()
        )
    }
}
