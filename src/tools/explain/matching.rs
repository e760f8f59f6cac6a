//! Tests a request against one match of a rule, and describes each condition that fails.

use super::{arrival::Arrived, pattern};
use crate::translate::{
    envoy::print::{REDACTED, is_named_like_a_credential},
    model::{
        http::preflight::{ASKED_HEADERS, ASKED_METHOD, Preflight},
        http::{Entry, Match, Path, Regex, Text},
    },
};

pub(super) fn failures(entry: &Entry, request: &Arrived) -> Vec<String> {
    unmet(&entry.matcher, entry.rule.grpc, request)
}

/// Whether it is the CORS preflight of a request that the entry would match.
pub(super) fn is_preflight(entry: &Entry, request: &Arrived) -> bool {
    let Some(preflight) = Preflight::of(entry) else { return false };
    let named = request.header(ASKED_HEADERS).join(",").to_ascii_lowercase();
    !request.header("origin").is_empty()
        && request.header(ASKED_METHOD).iter().any(|asked| preflight.method.is_none_or(|own| own == asked))
        && preflight.headers.iter().all(|name| named.contains(name))
        && unmet(&preflight.matcher, false, request).is_empty()
}

fn unmet(matcher: &Match, grpc: bool, request: &Arrived) -> Vec<String> {
    let Match { path, method, headers, query, cookies } = matcher;
    let mut failures = Vec::from_iter(path_failure(path, &request.path));
    if let Some(method) = method.as_ref().filter(|method| **method != request.method) {
        failures.push(format!("it wants the method {method}"));
    }
    if grpc && !request.header("content-type").iter().any(|it| it.starts_with("application/grpc")) {
        failures.push("it wants a content-type of application/grpc".into());
    }
    let headers = headers.iter().map(|(name, wanted)| ("header", name, wanted, request.header(name)));
    let query = query.iter().map(|(name, wanted)| {
        ("query parameter", name, wanted, Vec::from_iter(request.parameter(name).map(str::to_owned)))
    });
    let cookies =
        cookies.iter().map(|(name, wanted)| ("cookie", name, wanted, Vec::from_iter(cookie(request, name))));
    for (noun, name, wanted, sent) in headers.chain(query).chain(cookies) {
        match sent.first() {
            None => {
                failures.push(format!("it wants the {noun} {name}{}, which is missing", value(name, wanted)))
            }
            Some(_) if sent.iter().any(|sent| is(wanted, sent)) => {}
            Some(_) if is_named_like_a_credential(name) => {
                failures.push(format!("it wants another value of the {noun} {name}"));
            }
            Some(sent) => {
                failures.push(format!("it wants the {noun} {name}{}, not {sent:?}", value(name, wanted)))
            }
        }
    }
    failures
}

/// The first of that name, without its quotes.
fn cookie(request: &Arrived, name: &str) -> Option<String> {
    let headers = request.header("cookie");
    let mut pairs =
        headers.iter().flat_map(|header| header.split(';')).filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(held, _)| held.trim_start() == name)?;
    Some(value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value).to_owned())
}

fn is(wanted: &Text, sent: &str) -> bool {
    match wanted {
        Text::Exact(text) => text == sent,
        Text::Regex(Regex { pattern, .. }) => pattern::matches(pattern, sent) == Some(true),
    }
}

fn has_prefix(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn path_failure(wanted: &Path, path: &str) -> Option<String> {
    let hint = match wanted {
        Path::Exact(exact) if exact == path => return None,
        Path::Exact(exact) if exact.trim_end_matches('/') == path.trim_end_matches('/') => {
            ", and a final slash counts"
        }
        Path::Exact(exact) if exact.eq_ignore_ascii_case(path) => ", and case counts",
        Path::Exact(exact) if has_prefix(path, exact.trim_end_matches('/')) => ", and nothing beneath it",
        Path::Prefix(prefix) if has_prefix(path, prefix) => return None,
        Path::Prefix(prefix) if path.starts_with(prefix) => ", which covers only whole segments",
        Path::Prefix(prefix) if has_prefix(&path.to_ascii_lowercase(), &prefix.to_ascii_lowercase()) => {
            ", and case counts"
        }
        Path::Regex(Regex { pattern, .. }) => match pattern::matches(pattern, path) {
            Some(true) => return None,
            None => ", which only Envoy can judge; it is taken not to match",
            Some(false) if pattern::matches(&format!(".*(?:{pattern}).*"), path) == Some(true) => {
                ", which must match the whole path"
            }
            Some(false) => "",
        },
        _ => "",
    };
    Some(format!("it wants {}{hint}", describe_path(wanted)))
}

fn describe_path(path: &Path) -> String {
    match path {
        Path::Exact(path) => format!("the exact path {path}"),
        Path::Prefix(prefix) if prefix.is_empty() => "any path".into(),
        Path::Prefix(prefix) => format!("the path prefix {prefix}"),
        Path::Regex(regex) => format!("the path pattern {}", regex.pattern),
    }
}

fn value(name: &str, text: &Text) -> String {
    match text {
        _ if is_named_like_a_credential(name) => format!(" = {REDACTED}"),
        Text::Exact(text) => format!(" = {text:?}"),
        Text::Regex(regex) => format!(" ~ {}", regex.pattern),
    }
}

pub(super) fn describe(Match { path, method, headers, query, cookies }: &Match) -> String {
    let mut parts = vec![describe_path(path)];
    parts.extend(method.iter().map(|method| format!("method {method}")));
    parts.extend(headers.iter().map(|(name, text)| format!("header {name}{}", value(name, text))));
    parts.extend(query.iter().map(|(name, text)| format!("query {name}{}", value(name, text))));
    parts.extend(cookies.iter().map(|(name, text)| format!("cookie {name}{}", value(name, text))));
    parts.join(", ")
}

/// How many bytes of a path agree with what a match spells out, by which misses are ordered.
pub(super) fn agreement(wanted: &Path, path: &str) -> usize {
    let (Path::Exact(text) | Path::Prefix(text) | Path::Regex(Regex { pattern: text, .. })) = wanted;
    text.trim_start_matches('^')
        .bytes()
        .zip(path.bytes())
        .take_while(|(a, b)| a.eq_ignore_ascii_case(b))
        .count()
}
