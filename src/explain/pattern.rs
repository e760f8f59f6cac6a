//! A regular expression of RE2 and a text in; whether Envoy would match them out.
//!
//! The expression is respelt for Rust's engine, whose dialect differs. Envoy matches bytes, so each byte of both
//! stands for one character.

use regex::RegexBuilder;

/// `None` if Rust's engine does not take the expression.
pub(super) fn matches(pattern: &str, text: &str) -> Option<bool> {
    let bytes = |text: &str| text.bytes().map(char::from).collect::<String>();
    let whole = format!(r"\A(?:{})\z", respell(&bytes(pattern)));
    Some(RegexBuilder::new(&whole).octal(true).size_limit(1 << 26).build().ok()?.is_match(&bytes(text)))
}

fn respell(pattern: &str) -> String {
    let (mut rest, mut out) = (pattern, String::new());
    // In a class, how much was left of the pattern at its first item.
    let mut class: Option<usize> = None;
    while let Some(next) = rest.chars().next() {
        let before = rest;
        rest = &before[next.len_utf8()..];
        match (next, class) {
            ('\\', _) => rest = escape(rest, &mut out),
            ('[', None) => {
                let items = rest.strip_prefix('^').unwrap_or(rest);
                out.push_str(&before[..before.len() - items.len()]);
                (rest, class) = (items, Some(items.len()));
            }
            (']', Some(first)) if before.len() < first => {
                out.push(']');
                class = None;
            }
            ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                let end = before.find(":]").map_or(before.len(), |at| at + 2);
                out.push_str(&before[..end]);
                rest = &before[end..];
            }
            ('-', Some(first)) if before.len() < first && !out.ends_with('-') => out.push('-'),
            ('[' | ']' | '&' | '~' | '-', Some(_)) => out.extend(['\\', next]),
            ('{', None) if !is_count(rest) => out.push_str(r"\{"),
            _ => out.push(next),
        }
    }
    out
}

/// Respells what follows a backslash, and returns the rest.
fn escape<'a>(rest: &'a str, out: &mut String) -> &'a str {
    let Some(next) = rest.chars().next() else { return rest };
    let after = &rest[next.len_utf8()..];
    match next {
        'Q' => {
            let (quoted, after) = after.split_once(r"\E").unwrap_or((after, ""));
            out.push_str(&regex::escape(quoted));
            return after;
        }
        'p' | 'P' | 'x' if after.starts_with('{') => {
            let (name, after) = after[1..].split_once('}').unwrap_or((&after[1..], ""));
            out.push_str(&match name.strip_prefix('^') {
                Some(name) => format!(r"\{}{{{name}}}", if next == 'p' { 'P' } else { 'p' }),
                None => format!(r"\{next}{{{name}}}"),
            });
            return after;
        }
        'C' => out.push_str("(?s:.)"),
        'w' => out.push_str("[[:word:]]"),
        'W' => out.push_str("[[:^word:]]"),
        's' => out.push_str("[[:space:]]"),
        'S' => out.push_str("[[:^space:]]"),
        'b' | 'B' => out.push_str(&format!(r"(?-u:\{next})")),
        _ if next.is_ascii_alphanumeric() => out.extend(['\\', next]),
        _ => out.push_str(&regex::escape(&next.to_string())),
    }
    after
}

/// Whether the text after a `{` makes it a repetition. To RE2, any other is a plain character.
fn is_count(rest: &str) -> bool {
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    rest.split_once('}').is_some_and(|(inner, _)| {
        let (least, most) = inner.split_once(',').unwrap_or((inner, ""));
        !least.is_empty() && digits(least) && digits(most)
    })
}
