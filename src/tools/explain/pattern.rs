//! Decides whether Envoy would match a text against an RE2 regular expression.

use regex::RegexBuilder;

use crate::translate::resolve::respell;

/// `None` if Rust's engine does not take the expression. Envoy matches bytes, so each stands for one character.
pub(super) fn matches(pattern: &str, text: &str) -> Option<bool> {
    let whole = format!(r"\A(?:{})\z", respell(pattern));
    let text: String = text.bytes().map(char::from).collect();
    Some(RegexBuilder::new(&whole).octal(true).size_limit(1 << 26).build().ok()?.is_match(&text))
}
