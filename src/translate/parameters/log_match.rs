//! Reads the part of CEL that an access log's `matches` may have.
//!
//! Envoy rejects a whole listener for an expression that it cannot compile, and runs any other at whatever cost. So
//! these become its plain filters instead.

use serde::Serialize;

use super::collector::is_header_name;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum LogCondition {
    /// In lower case.
    HasHeader(String),
    StatusAtLeast(u32),
    StatusAtMost(u32),
    StatusIs(u32),
    StatusIsNot(u32),
}

/// The conditions that must all hold.
pub(super) fn parse(expression: &str) -> Result<Vec<LogCondition>, String> {
    let each = expression.split("&&").map(str::trim).map(|term| {
        condition(term).ok_or_else(|| {
            format!("{term:?} is not supported; use 'NAME' in request.headers, or compare response.code with a number")
        })
    });
    each.collect()
}

fn condition(term: &str) -> Option<LogCondition> {
    if let Some(comparison) = term.strip_prefix("response.code") {
        let (operator, number) = comparison.split_at(comparison.find(|it: char| it.is_ascii_digit())?);
        let status = u32::from(number.parse::<u16>().ok()?);
        return Some(match operator.trim() {
            "==" => LogCondition::StatusIs(status),
            "!=" => LogCondition::StatusIsNot(status),
            ">=" => LogCondition::StatusAtLeast(status),
            ">" => LogCondition::StatusAtLeast(status + 1),
            "<=" => LogCondition::StatusAtMost(status),
            "<" => LogCondition::StatusAtMost(status.checked_sub(1)?),
            _ => return None,
        });
    }
    let quoted = term.strip_suffix("request.headers")?.trim_end().strip_suffix("in")?.trim_end();
    let name = ['\'', '"'].into_iter().find_map(|quote| quoted.strip_prefix(quote)?.strip_suffix(quote))?;
    is_header_name(name).then(|| LogCondition::HasHeader(name.to_ascii_lowercase()))
}
