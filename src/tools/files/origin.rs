//! Finds the file and line at which a field, such as `spec.rules[0].name`, was written.

use std::{fmt::Display, sync::Arc};

use super::{Problem, problem::clipped};

/// The lines of a value and of all that is in it.
#[derive(Debug, Clone, Default)]
pub(super) struct Lines {
    pub line: u32,
    /// A list's items have empty names.
    pub inner: Vec<(Box<str>, Lines)>,
}

#[derive(Debug, Clone)]
pub struct Origin {
    pub file: Arc<str>,
    pub(super) lines: Lines,
}

impl Origin {
    /// For an object that was not read from a file.
    pub(crate) fn without_lines(place: &str) -> Self {
        Self { file: place.into(), lines: Lines::default() }
    }

    /// For a field that was not written, the line of the nearest that would hold it.
    pub fn line(&self, field: &str) -> u32 {
        let (mut lines, mut rest) = (&self.lines, field);
        while let Some((inner, after)) = lines.step(rest) {
            (lines, rest) = (inner, after);
        }
        lines.line
    }

    pub(crate) fn error(&self, object: impl Display, field: &str, message: impl Into<String>) -> Problem {
        Problem {
            object: clipped(&object.to_string()),
            field: clipped(field),
            ..Problem::in_file(&self.file, Some(self.line(field)).filter(|line| *line > 0), message)
        }
    }
}

impl Lines {
    fn step<'a>(&self, path: &'a str) -> Option<(&Self, &'a str)> {
        if let Some((position, rest)) = path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            return Some((&self.inner.get(position.parse::<usize>().ok()?)?.1, rest));
        }
        // A key may have dots of its own, as a label's does, so the longest that fits is meant.
        let path = path.strip_prefix('.').unwrap_or(path);
        let fitting = self.inner.iter().filter(|(name, _)| !name.is_empty()).filter_map(|(name, inner)| {
            let rest = path.strip_prefix(&**name)?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((inner, rest))
        });
        fitting.min_by_key(|(_, rest)| rest.len())
    }
}
