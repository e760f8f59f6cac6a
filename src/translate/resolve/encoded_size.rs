//! Estimates the encoded size of the small values that routes and policies both hold.

use crate::translate::model::{
    http::{Regex, Text},
    policy::TextMatch,
};

pub(super) const ITEM: usize = 64;
const INSTRUCTION: usize = 16;

pub(super) fn text(text: &Text) -> usize {
    match text {
        Text::Exact(value) => ITEM + value.len(),
        Text::Regex(pattern) => ITEM + regex(pattern),
    }
}

pub(super) fn text_match(text: &TextMatch) -> usize {
    match text {
        TextMatch::Exact(value) | TextMatch::Prefix(value) | TextMatch::Suffix(value) => value.len(),
        TextMatch::Regex(pattern) => regex(pattern),
    }
}

pub(super) fn regex(regex: &Regex) -> usize {
    regex.pattern.len() + INSTRUCTION * regex.size
}
