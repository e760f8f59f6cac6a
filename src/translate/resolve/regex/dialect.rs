//! Rewrites an RE2 regular expression in the dialect of Rust's engine.

use super::counts;

/// Envoy matches bytes, so each byte of the pattern becomes one character.
pub(crate) fn respell(pattern: &str) -> String {
    let pattern: String = pattern.bytes().map(char::from).collect();
    let (mut rest, mut out) = (pattern.as_str(), String::new());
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
            ('{', None) if counts(before).is_none() => out.push_str(r"\{"),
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
