//! Tests of `berth migrate` on a cluster. What it prints is applied as each namespace's admin, and served by Envoy.

mod envoy_gateway;
mod ingresses;
mod nginx;

use std::collections::BTreeMap;

use berth_testbed::{Bed, Objects, Value};

struct Migrated {
    code: i32,
    printed: String,
    report: String,
}

impl Migrated {
    async fn run(bed: &Bed, arguments: &str) -> Self {
        let mut command = tokio::process::Command::from(bed.berth());
        let output = command.arg("migrate").args(arguments.split(' ')).output().await.unwrap();
        let [printed, report] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Self { code: output.status.code().unwrap(), printed, report }
    }

    /// Each error has all the parts of one entry, and each entry has an error.
    fn assert_errors(&self, expected: &[[&str; 2]]) {
        let errors: Vec<_> = self.report.lines().filter(|line| line.contains(": error: ")).collect();
        let fits = |error: &str, parts: &[&str; 2]| parts.iter().all(|part| error.contains(part));
        let is_explained = errors.iter().all(|error| expected.iter().any(|parts| fits(error, parts)));
        let is_whole = expected.iter().all(|parts| errors.iter().any(|error| fits(error, parts)));
        assert!(is_explained && is_whole && self.code == i32::from(!expected.is_empty()), "{}", self.report);
    }

    /// In the order of the output. What is in no tenant's namespace is the operator's to apply.
    async fn apply(&self, bed: &Bed, admins: &BTreeMap<&str, Objects>) -> Vec<Value> {
        let manifests: Vec<Value> = serde_saphyr::from_multiple(&self.printed).unwrap();
        for manifest in &manifests {
            let admin =
                manifest["metadata"]["namespace"].as_str().and_then(|namespace| admins.get(namespace));
            admin.unwrap_or(bed).apply(manifest).await;
        }
        manifests
    }
}
