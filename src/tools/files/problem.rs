//! Something to tell the author of a manifest.

use std::{fmt, sync::Arc};

use serde::Serialize;

use crate::tools::terminal::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    /// What was assumed, or could not be checked.
    Note,
}

/// Its text is the user's, so it may hold control characters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub file: Arc<str>,
    /// Counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    pub severity: Severity,
    /// As `KIND NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub object: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
    pub message: String,
    /// The reason of the condition that would report it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl Problem {
    /// An error that belongs to no object.
    pub(super) fn in_file(file: &Arc<str>, line: Option<u32>, message: impl Into<String>) -> Self {
        Self {
            file: file.clone(),
            line,
            severity: Severity::Error,
            object: String::new(),
            field: String::new(),
            message: message.into(),
            reason: String::new(),
        }
    }

    pub(crate) fn into_note(self) -> Self {
        Self { severity: Severity::Note, ..self }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// One line in the form of a compiler's message, which editors and CI systems turn into a link.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))?;
        f.write_str(if self.is_error() { ": error" } else { ": note" })?;
        for part in [&self.object, &self.field, &self.message].into_iter().filter(|part| !part.is_empty()) {
            write!(f, ": {}", printable(part))?;
        }
        if self.reason.is_empty() { Ok(()) } else { write!(f, " ({})", self.reason) }
    }
}

/// The start of a user's text.
pub(super) fn clipped(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(320)];
    format!("{start}{}", if start.len() < text.len() { "..." } else { "" })
}
