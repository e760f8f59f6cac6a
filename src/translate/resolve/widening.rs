//! Widens a match that cannot be served as it is to the narrowest one that surely takes all of its requests.
//! requests.

use std::sync::Arc;

use super::{matches, regex, values};
use crate::{
    api::{
        filter::FilterType,
        route::{self, GrpcMethod, Method, ValueMatch},
    },
    translate::model::http::{Entry, Match, Path, PathRank, Rank, Rule, Text},
};

/// How much of a path's start is kept where it needs a regular expression.
const LONGEST_START: usize = 128;

/// Whether a rule has a filter that may be meant to refuse requests.
pub(super) fn has_guard_filter(rule: &route::Rule) -> bool {
    let mut filters =
        rule.filters.iter().chain(rule.backend_refs.iter().flat_map(|backend| &backend.filters));
    filters.any(|filter| filter.known_type().is_some_and(FilterType::may_guard))
}

/// A placeholder for each invalid match. Rules that could not be read at all, `None`, may match anything.
pub(super) fn widened(rules: Option<&[route::Rule]>, grpc: bool) -> Vec<Entry> {
    let check =
        |written: &route::Match| if grpc { matches::grpc(written) } else { matches::http(written) }.ok();
    let entry = |position: usize, name: Option<&String>, (matcher, rank)| {
        let name = name.filter(|name| crate::base::key::is_object_name(name)).cloned();
        let rule =
            Rule { name: name.unwrap_or_else(|| position.to_string()), position, grpc, ..Rule::default() };
        placeholder(matcher, rank, rule)
    };
    let Some(rules) = rules else {
        return check(&route::Match::default()).map(|every| entry(0, None, every)).into_iter().collect();
    };
    let mut entries = Vec::new();
    for (position, rule) in rules.iter().enumerate() {
        let invalid = rule.matches.iter().filter(|written| check(written).is_none());
        entries
            .extend(invalid.map(|written| entry(position, rule.name.as_ref(), widen(written, grpc, check))));
    }
    entries
}

/// Keeps each of the conditions that is valid alone, and the precedence that the match would have had.
fn widen(
    written: &route::Match,
    grpc: bool,
    check: impl Fn(&route::Match) -> Option<(Match, Rank)>,
) -> (Match, Rank) {
    let any = route::Match::default;
    let by_method = |method| check(&route::Match { method, ..any() });
    let (headers, query) = (written.headers.len(), written.query_params.len());
    let (path, rank) = if grpc {
        let method = match &written.method {
            Some(Method::Grpc(method)) => (**method).clone(),
            _ => GrpcMethod::default(),
        };
        let rank = Rank::Grpc { service: method.service.len(), method: method.method.len(), headers };
        let service = Method::Grpc(Box::new(GrpcMethod { method: String::new(), ..method }));
        let valid = by_method(written.method.clone()).or_else(|| by_method(Some(service)));
        (valid.map_or(Path::Prefix(String::new()), |(valid, _)| valid.path), rank)
    } else {
        let value = written.path.value.as_deref().unwrap_or("/");
        let (path, rank) = match check(&route::Match { path: written.path.clone(), ..any() }) {
            Some((valid, Rank::Http { path, .. })) => (valid.path, path),
            _ => (starting(&literal_prefix(value)), PathRank::Regex(value.len())),
        };
        (path, Rank::Http { path: rank, method: written.method.is_some(), headers, query })
    };
    let header =
        |one: &ValueMatch| check(&route::Match { headers: [one.clone()].into(), ..any() })?.0.headers.pop();
    let parameter = |one: &ValueMatch| {
        check(&route::Match { query_params: [one.clone()].into(), ..any() })?.0.query.pop()
    };
    // A field that Berth does not know may turn a condition round.
    let understood = |field: &str, all| match written.unknown.as_deref() {
        Some(unknown) if unknown.starts_with(field) => &[][..],
        _ => all,
    };
    let matcher = Match {
        path,
        method: by_method(written.method.clone()).and_then(|(valid, _)| valid.method),
        headers: conditions(understood("headers", &written.headers), str::to_ascii_lowercase, header),
        query: conditions(understood("queryParams", &written.query_params), str::to_owned, parameter),
        cookies: Default::default(),
    };
    (matcher, rank)
}

/// Of several on one name only the first counts. One whose expression is invalid still needs the name to be there.
fn conditions(
    written: &[ValueMatch],
    normalise: fn(&str) -> String,
    check: impl Fn(&ValueMatch) -> Option<(String, Text)>,
) -> Vec<(String, Text)> {
    let firsts = written.iter().enumerate().filter(|(at, one)| {
        written[..*at].iter().all(|earlier| normalise(&earlier.name) != normalise(&one.name))
    });
    let present = |one: &ValueMatch| {
        let is_regex =
            one.r#type.as_deref() == Some("RegularExpression") && regex::check(&one.value).is_err();
        Some((normalise(values::token(&one.name).ok().filter(|_| is_regex)?), anything()))
    };
    firsts.filter_map(|(_, one)| check(one).or_else(|| present(one))).collect()
}

fn anything() -> Text {
    Text::Regex(regex::check("(?s).*").expect("it is valid and small"))
}

/// The entry as a placeholder. Its regular expressions may be why its route was refused, so they are widened too.
pub(super) fn refusing(entry: &Entry) -> Entry {
    let mut matcher = entry.matcher.clone();
    if let Path::Regex(regex) = &matcher.path {
        matcher.path = starting(&literal_prefix(&regex.pattern));
    }
    for (_, text) in
        matcher.headers.iter_mut().chain(&mut matcher.query).chain(Arc::make_mut(&mut matcher.cookies))
    {
        if matches!(text, Text::Regex(_)) {
            *text = anything();
        }
    }
    let Rule { name, position, grpc, .. } = &*entry.rule;
    placeholder(
        matcher,
        entry.rank,
        Rule { name: name.clone(), position: *position, grpc: *grpc, ..Rule::default() },
    )
}

fn placeholder(matcher: Match, rank: Rank, rule: Rule) -> Entry {
    let start = match &matcher.path {
        Path::Exact(path) | Path::Prefix(path) => path.clone(),
        Path::Regex(regex) => literal_prefix(&regex.pattern),
    };
    Entry { matcher, rank, rule: Arc::new(Rule { placeholder: Some(start.into()), ..rule }) }
}

/// Takes every path that has this start.
fn starting(start: &str) -> Path {
    if start.is_empty() || start.ends_with('/') {
        return Path::Prefix(start.trim_end_matches('/').to_owned());
    }
    let pattern = format!("{}(?s:.*)", regex_syntax::escape(&start[..start.len().min(LONGEST_START)]));
    Path::Regex(regex::check(&pattern).expect("it is valid and small"))
}

/// How every path starts that a pattern matches in any common dialect, valid or not. It is ASCII, and may be empty.
pub(super) fn literal_prefix(pattern: &str) -> String {
    let starts = alternatives(pattern).into_iter().map(literal_start);
    let common =
        starts.reduce(|a, b| a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|it| it.0).collect());
    common.filter(|start| start.starts_with('/')).unwrap_or_default()
}

/// Splits at each `|` outside brackets, or at every one if the brackets do not pair up.
fn alternatives(pattern: &str) -> Vec<&str> {
    let (mut parts, mut from, mut depth, mut class) = (Vec::new(), 0, 0_isize, false);
    let mut bytes = pattern.bytes().enumerate();
    while let Some((at, byte)) = bytes.next().filter(|_| depth >= 0) {
        match byte {
            b'\\' => _ = bytes.next(),
            b'[' | b']' => class = byte == b'[',
            b'(' if !class => depth += 1,
            b')' if !class => depth -= 1,
            b'|' if !class && depth == 0 => parts.push(&pattern[std::mem::replace(&mut from, at + 1)..at]),
            _ => {}
        }
    }
    parts.push(&pattern[from..]);
    if depth == 0 && !class { parts } else { pattern.split('|').collect() }
}

fn literal_start(pattern: &str) -> String {
    let (mut start, mut rest) =
        (String::new(), pattern.strip_prefix('^').unwrap_or(pattern).chars().peekable());
    while let Some(next) = rest.next() {
        let literal = match next {
            '\\' => rest.next().filter(char::is_ascii_punctuation),
            _ => Some(next).filter(|it| it.is_ascii_alphanumeric() || "/-_~%:@,;=&!'".contains(*it)),
        };
        let is_optional = rest.peek().is_some_and(|after| "*?{".contains(*after));
        let Some(literal) = literal.filter(|it| !is_optional && !"?#".contains(*it)) else { break };
        start.push(literal);
    }
    start
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_prefix_is_one_that_every_matching_path_has() {
        for (pattern, prefix) in [
            ("/admin/(?!public).*", "/admin/"),
            ("^/admin(?=/)", "/admin"),
            ("/admins?(?!x)", "/admin"),
            ("/admin/**", "/admin"),
            (r"\/\.git/\d+", "/.git/"),
            ("/api/(a|b)(?!x)", "/api/"),
            ("/api/a(?!x)|/api/b", "/api/"),
            ("/api/[|](?!x)", "/api/"),
            ("/admin(|/root", "/"),
            ("/admin)|(/root", ""),
            ("(?i)/admin(?!x)", ""),
            ("admin", ""),
            ("/é|/è", "/"),
            ("", ""),
        ] {
            assert_eq!(literal_prefix(pattern), prefix, "{pattern}");
        }
    }
}
