//! The flags and the output that `status`, `ports` and `proxies` share. Problems come first and then the
//! tables or data, and notes go to standard error.

use serde::Serialize;

use super::{
    Outcome,
    access::{Access, Installation, Namespaces},
    output::{self, Format},
    table::Table,
};
use crate::tools::{inspect::overview::Problem, terminal::printable};

#[derive(Debug, clap::Args)]
#[group(id = "listing")]
pub(super) struct Args {
    #[command(flatten)]
    pub namespaces: Namespaces,
    /// Print data instead of tables
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    #[command(flatten)]
    pub access: Access,
    #[command(flatten)]
    pub installation: Installation,
}

pub(super) struct Listing<'a, T> {
    pub data: &'a T,
    pub problems: &'a [Problem],
    pub notes: &'a [String],
    pub tables: Vec<Table>,
    /// The last line, less the number of problems, such as `3 Gateways`.
    pub summary: String,
}

impl<T: Serialize> Listing<'_, T> {
    pub(super) fn print(self, format: Option<Format>) -> anyhow::Result<Outcome> {
        if let Some(format) = format {
            output::print(format.render(self.data)?)?;
        } else {
            let mut problems = Table::new(&["PROBLEM", "OBJECT", "MESSAGE"]);
            for Problem { kind, name, reason, message, .. } in self.problems {
                problems.row(&[reason, &format_args!("{kind} {name}"), message]);
            }
            let tables = [&problems].into_iter().chain(&self.tables).map(Table::to_string);
            output::print(tables.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n"))?;
            output::tell(format_args!("\n{}, {}.", self.summary, count(self.problems.len(), "problem")));
        }
        self.notes.iter().for_each(|note| output::tell(format_args!("Note: {}", printable(note))));
        Ok(if self.problems.is_empty() { Outcome::Fine } else { Outcome::Problems })
    }
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `3 Gateways in namespace team-a`.
pub(super) fn count_in(number: usize, noun: &str, namespace: Option<&str>) -> String {
    let place = namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
    let hint = if number == 0 && namespace.is_some() { " (-A looks in all)" } else { "" };
    format!("{}{place}{hint}", count(number, noun))
}
