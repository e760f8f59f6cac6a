//! Gives each path of a host the matches with which Berth chooses among them as nginx does.
//!
//! nginx takes an exact path, or else the longest prefix, which need not end at a slash. If any path of a host is a
//! regular expression or is rewritten, all of them become regular expressions that ignore case and match a start,
//! and are tried by length. Berth tries regular expressions by length too, and all of them before any prefix.

use std::{cmp::Reverse, collections::HashSet};

use regex_syntax::{
    ast::{self, Ast},
    escape,
};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum PathType {
    Exact,
    Prefix,
    /// `ImplementationSpecific`, which is a prefix of the text.
    Start,
    /// The `/` of `app-root`, which nginx tests before it looks at any path.
    Root,
}

#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    pub text: &'a str,
    pub r#type: PathType,
    /// Its own Ingress asks for a regular expression.
    pub is_regex: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Match {
    Exact(String),
    Prefix(String),
    Regex(String),
}

impl Match {
    pub(super) fn written(&self) -> Value {
        match self {
            Self::Exact(path) => json!({"type": "Exact", "value": path}),
            Self::Prefix(path) => json!({"type": "PathPrefix", "value": path}),
            Self::Regex(pattern) => json!({"type": "RegularExpression", "value": pattern}),
        }
    }
}

/// One of nginx's locations.
struct Entry {
    /// The position of its path.
    path: usize,
    /// nginx tries the longest first, and of those the last in the alphabet.
    order: (usize, String),
    /// How every path that it matches starts, in lower case.
    start: String,
    matched: Match,
}

/// `None` for what needs PCRE, such as a lookahead or a backreference.
pub(super) fn syntax(pattern: &str) -> Option<Ast> {
    ast::parse::Parser::new().parse(pattern).ok()
}

pub(super) fn groups(pattern: &str) -> usize {
    regex_syntax::parse(pattern).map_or(0, |parsed| parsed.properties().explicit_captures_len())
}

/// The expression that matches a whole path if `~* "^PATTERN"` matches it. That `^` holds only the first alternative.
pub(super) fn whole(pattern: &str) -> String {
    match &syntax(pattern) {
        Some(Ast::Alternation(choice)) => {
            let texts = choice.asts.iter().map(|it| &pattern[it.span().start.offset..it.span().end.offset]);
            format!("(?i)(?:{}).*", texts.collect::<Vec<_>>().join("|.*?"))
        }
        _ if pattern.ends_with("(.*)") && !pattern.ends_with("\\(.*)") => format!("(?i){pattern}"),
        _ => format!("(?i){pattern}.*"),
    }
}

/// The text before the first character that has a meaning.
pub(super) fn literal_start(pattern: &str) -> &str {
    if matches!(&syntax(pattern), Some(Ast::Alternation(_))) {
        return "/";
    }
    let end = pattern.find(|it| r"\.+*?()|[]{}^$".contains(it)).unwrap_or(pattern.len());
    let is_optional = pattern[end..].starts_with(['*', '?', '{']);
    &pattern[..pattern.floor_char_boundary(end.saturating_sub(is_optional.into()))]
}

/// Whether Gateway API takes it as an `Exact` or a `PathPrefix` value.
fn is_plain(path: &str) -> bool {
    path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-/._~!$&'()*+,;=:@".contains(&byte))
        && !["//", "/./", "/../"].iter().any(|part| format!("{}/", path.trim_end_matches('/')).contains(part))
        && !path.ends_with("//")
}

/// The matches of each path. One that only repeats an earlier path has none.
pub(super) fn matches(paths: &[Path], has_regexes: bool) -> Vec<Vec<Match>> {
    let mut entries = if has_regexes { as_regexes(paths) } else { as_text(paths) };
    let mut seen = HashSet::new();
    entries.retain(|entry| seen.insert(entry.matched.clone()));
    entries.sort_by(|a, b| (&a.order, Reverse(a.path)).cmp(&(&b.order, Reverse(b.path))));
    let mut matches = vec![Vec::new(); paths.len()];
    let mut later: Vec<(String, usize)> = Vec::new();
    for Entry { path, start, mut matched, .. } in entries {
        if let Match::Regex(pattern) = &mut matched {
            // An empty group makes it longer than each that nginx tries later, and that could match the same path.
            let rivals =
                later.iter().filter(|(other, _)| start.starts_with(other) || other.starts_with(&start));
            let longest = rivals.map(|(_, length)| *length).max().unwrap_or(0);
            while pattern.len() <= longest {
                pattern.push_str("(?:)");
            }
            later.push((start, pattern.len()));
        }
        matches[path].push(matched);
    }
    matches
}

fn as_regexes(paths: &[Path]) -> Vec<Entry> {
    let with_slash: HashSet<_> = paths.iter().filter_map(|path| path.text.strip_suffix('/')).collect();
    let mut entries = Vec::new();
    for (at, path) in paths.iter().enumerate() {
        // A plain prefix has two locations, and the one with a final slash is tried earlier.
        let has_two = path.r#type == PathType::Prefix
            && !path.is_regex
            && !path.text.ends_with('/')
            && !with_slash.contains(path.text);
        for text in [path.text.to_owned()].into_iter().chain(has_two.then(|| format!("{}/", path.text))) {
            let matched = match (path.r#type, &*text) {
                (PathType::Root, _) => Match::Exact("/".into()),
                (_, "/") => Match::Prefix("/".into()),
                _ => Match::Regex(whole(&text)),
            };
            entries.push(Entry {
                path: at,
                start: literal_start(&text).to_lowercase(),
                order: (text.len(), text),
                matched,
            });
        }
    }
    entries
}

fn as_text(paths: &[Path]) -> Vec<Entry> {
    let texts: HashSet<_> =
        paths.iter().filter(|it| it.r#type != PathType::Exact).map(|it| it.text).collect();
    // `PathPrefix` cannot tell `/a/` from `/a`, which matters only if the host has both.
    let is_start = |path: &Path| match path.text.strip_suffix('/') {
        Some(bare) => texts.contains(bare),
        None => path.r#type == PathType::Start,
    };
    let needs_regex =
        |path: &&Path| !is_plain(path.text) || (path.r#type != PathType::Exact && is_start(path));
    let by_regex: Vec<_> = paths.iter().filter(needs_regex).map(|path| path.text).collect();
    let entry = |(at, path): (usize, &Path)| {
        let (text, escaped) = (path.text, escape(path.text));
        let (length, matched) = match path.r#type {
            PathType::Exact | PathType::Root if is_plain(text) => (0, Match::Exact(text.into())),
            PathType::Exact | PathType::Root => (usize::MAX, Match::Regex(escaped)),
            _ if is_start(path) => (text.len(), Match::Regex(format!("{escaped}.*"))),
            _ if by_regex.iter().any(|start| text.starts_with(start)) => {
                (text.len() + 1, Match::Regex(format!("{}(?:/.*)?", escaped.trim_end_matches('/'))))
            }
            _ => (0, Match::Prefix(text.into())),
        };
        Entry { path: at, order: (length, text.into()), start: text.to_lowercase(), matched }
    };
    paths.iter().enumerate().map(entry).collect()
}
