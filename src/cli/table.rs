//! Lays out rows of untrusted text in aligned columns that are safe for a terminal.

use std::{
    fmt::{self, Display},
    io::Write,
};

use tabwriter::TabWriter;

use crate::tools::terminal::printable;

/// Stands in an empty cell, so that every row has as many words as there are columns.
const NOTHING: &str = "-";

#[derive(Default)]
pub(super) struct Table {
    text: String,
    rows: usize,
}

impl Table {
    pub(super) fn new(headings: &[&str]) -> Self {
        Self { text: headings.join("\t") + "\n", rows: 0 }
    }

    pub(super) fn row(&mut self, cells: &[&dyn Display]) {
        let cell = |cell: &&dyn Display| match cell.to_string() {
            text if text.is_empty() => NOTHING.to_owned(),
            text => printable(&text),
        };
        self.text += &(cells.iter().map(cell).collect::<Vec<_>>().join("\t") + "\n");
        self.rows += 1;
    }
}

/// A table without rows prints nothing, not even its headings.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows == 0 {
            return Ok(());
        }
        let mut aligned = TabWriter::new(Vec::new()).padding(3);
        aligned.write_all(self.text.as_bytes()).map_err(|_| fmt::Error)?;
        f.write_str(&String::from_utf8_lossy(&aligned.into_inner().map_err(|_| fmt::Error)?))
    }
}

/// A cell for any number of values, an `Option` among them.
pub(super) fn list(values: impl IntoIterator<Item = impl Display>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_can_neither_break_the_columns_nor_steer_the_terminal() {
        let mut table = Table::new(&["A", "B"]);
        assert_eq!(table.to_string(), "");
        table.row(&[&"x\ty\n\x1b[2J", &list([1, 2])]);
        table.row(&[&list(None::<u8>), &"z"]);
        assert_eq!(table.to_string(), "A                 B\nx\\ty\\n\\u{1b}[2J   1,2\n-                 z\n");
    }
}
