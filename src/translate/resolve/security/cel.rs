//! Turns the part of CEL that compares a request's texts with literals into conditions.
//!
//! Envoy puts no bound on what an expression may cost, so it is never given one.

use std::sync::LazyLock;

use ::regex::Regex;

use super::header_name;
use crate::translate::{
    model::{policy::TextMatch, security::Condition},
    resolve::{fault::Fault, values},
};

const MOST_TERMS: usize = 16;
const SUPPORTED: &str = "must be at most 16 comparisons joined by &&. Each takes request.method, host, path, url_path or \
    headers['NAME'], and then == 'TEXT', .startsWith('TEXT') or .endsWith('TEXT'), with no escape in the text";

static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let text = r#"('[^'\\]+'|"[^"\\]+")"#;
    let subject = format!(r"request\.(?:(method|host|path|url_path)|headers\[{text}\])");
    let test = format!(r"(?:\s*==\s*{text}|\.(startsWith|endsWith)\({text}\))");
    Regex::new(&format!(r"^\s*{subject}{test}\s*")).expect("the pattern is valid")
});

pub(super) fn conditions(mut rest: &str) -> Result<Vec<Condition>, Fault> {
    let mut conditions = Vec::new();
    while let Some(term) = TERM.captures(rest).filter(|_| conditions.len() < MOST_TERMS) {
        let literal = |group| term.get(group).map(|it| &it.as_str()[1..it.len() - 1]);
        let header = match term.get(1).map(|attribute| attribute.as_str()) {
            Some("url_path") => None,
            Some("host") => Some(":authority".to_owned()),
            Some(attribute) => Some(format!(":{attribute}")),
            None => match header_name(literal(2).unwrap_or_default())? {
                name if name == "host" => Some(":authority".to_owned()),
                name => Some(name),
            },
        };
        let value = values::text(literal(3).or(literal(5)).unwrap_or_default())?;
        let text = match term.get(4).map(|function| function.as_str()) {
            None => TextMatch::Exact(value),
            Some("startsWith") => TextMatch::Prefix(value),
            Some(_) => TextMatch::Suffix(value),
        };
        conditions.push(Condition::Text { header, text });
        match &rest[term[0].len()..] {
            "" => return Ok(conditions),
            more => rest = more.strip_prefix("&&").unwrap_or_default(),
        }
    }
    Err(Fault::unsupported(SUPPORTED))
}
