//! Decides whether Envoy would match a text against an RE2 regular expression.

use regex::{Captures, Regex, RegexBuilder};

use crate::translate::{model::route_filter::Substitution, resolve::respell};

/// `None` if Rust's engine does not take the expression. Envoy matches bytes, so each stands for one character.
pub(super) fn matches(pattern: &str, text: &str) -> Option<bool> {
    Some(compile(&format!(r"\A(?:{})\z", respell(pattern)))?.is_match(&by_bytes(text)))
}

/// What Envoy makes of a text.
pub(super) fn replaced(edit: &Substitution, text: &str) -> Option<String> {
    let expand = |groups: &Captures| {
        let (mut result, mut rest) = (String::new(), edit.template.chars());
        while let Some(next) = rest.next() {
            match (next == '\\').then(|| rest.next()?.to_digit(10)).flatten() {
                Some(group) => result.extend(groups.get(group as usize).map(|it| it.as_str())),
                None => result.push(next),
            }
        }
        result
    };
    let result = compile(&respell(&edit.regex.pattern))?.replace_all(&by_bytes(text), expand).into_owned();
    Some(String::from_utf8_lossy(&result.chars().map(|byte| byte as u8).collect::<Vec<_>>()).into_owned())
}

fn compile(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).octal(true).size_limit(1 << 26).build().ok()
}

fn by_bytes(text: &str) -> String {
    text.bytes().map(char::from).collect()
}
