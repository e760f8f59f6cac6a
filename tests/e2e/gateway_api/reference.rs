//! Where Gateway API says that a request goes, read from the objects' JSON with none of Berth's code.
//!
//! The specification leaves the rank of a regular expression open: Berth's is after `Exact`, longest first.

use std::cmp::Reverse;

use berth_testbed::Value;

#[derive(Debug)]
pub(super) struct Probe {
    /// As the client sends it, perhaps with a port and in upper case.
    pub host: String,
    pub method: &'static str,
    pub path: String,
    pub query: Vec<(&'static str, &'static str)>,
    pub headers: Vec<(&'static str, &'static str)>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    NotFound,
    /// `rule` is `ROUTE/POSITION`, and `path` has no query.
    Forwarded {
        rule: String,
        path: String,
    },
    Redirected {
        path: String,
    },
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// If `pattern` matches: the characters in it if it is not a wildcard, and the characters in it.
fn specificity(pattern: &str, host: &str) -> Option<(usize, usize)> {
    match pattern.strip_prefix('*') {
        _ if pattern.is_empty() => Some((0, 0)),
        Some(suffix) => host.ends_with(suffix).then_some((0, pattern.len())),
        None => (pattern == host).then_some((pattern.len(), pattern.len())),
    }
}

fn segments(path: &str) -> Vec<&str> {
    path.strip_suffix('/').unwrap_or(path).split('/').skip(1).collect()
}

fn matches_whole(pattern: &str, text: &str) -> bool {
    regex::Regex::new(&format!("^(?:{pattern})$")).unwrap().is_match(text)
}

/// The number of distinct names that are tested, if the request has them all.
fn values(tests: &Value, present: &[(&str, &str)], same: fn(&str, &str) -> bool) -> Option<usize> {
    let tests = list(tests);
    let first = |(at, test): &(usize, &Value)| {
        !tests[..*at].iter().any(|earlier| same(text(&earlier["name"]), text(&test["name"])))
    };
    let holds = |test: &Value| {
        present.iter().find(|(name, _)| same(name, text(&test["name"]))).is_some_and(|(_, value)| match text(
            &test["type"],
        ) {
            "Exact" => *value == text(&test["value"]),
            _ => matches_whole(text(&test["value"]), value),
        })
    };
    tests.iter().enumerate().filter(first).try_fold(0, |count, (_, test)| holds(test).then_some(count + 1))
}

/// The match's precedence, if it matches.
fn precedence(matcher: &Value, probe: &Probe) -> Option<impl Ord + use<>> {
    let value = text(&matcher["path"]["value"]);
    let path = match text(&matcher["path"]["type"]) {
        "Exact" => (value == probe.path).then_some((2, 0))?,
        "RegularExpression" => matches_whole(value, &probe.path).then_some((1, value.len()))?,
        _ => segments(&probe.path).starts_with(&segments(value)).then_some((0, segments(value).len()))?,
    };
    let method = matcher["method"].as_str();
    method.is_none_or(|method| method == probe.method).then_some(())?;
    let headers = values(&matcher["headers"], &probe.headers, str::eq_ignore_ascii_case)?;
    Some((path, method.is_some(), headers, values(&matcher["queryParams"], &probe.query, |a, b| a == b)?))
}

fn modify(modifier: &Value, matcher: &Value, path: &str) -> String {
    match text(&modifier["type"]) {
        "ReplaceFullPath" => text(&modifier["replaceFullPath"]).to_owned(),
        "ReplacePrefixMatch" => {
            let kept = segments(path).into_iter().skip(segments(text(&matcher["path"]["value"])).len());
            let all: Vec<_> =
                segments(text(&modifier["replacePrefixMatch"])).into_iter().chain(kept).collect();
            format!("/{}{}", all.join("/"), if path.ends_with('/') && !all.is_empty() { "/" } else { "" })
        }
        _ => path.to_owned(),
    }
}

/// The objects are as the API server stored them, with their defaults. All the listeners share a port.
pub(super) fn decide(gateway: &Value, routes: &[Value], probe: &Probe) -> Outcome {
    let host = probe.host.split(':').next().unwrap().to_ascii_lowercase();
    let listeners = list(&gateway["spec"]["listeners"]).iter();
    let ranked =
        listeners.filter_map(|listener| Some((specificity(text(&listener["hostname"]), &host)?, listener)));
    let Some((_, listener)) = ranked.max_by_key(|(rank, _)| *rank) else { return Outcome::NotFound };

    let mut candidates = Vec::new();
    for route in routes {
        let section = &route["spec"]["parentRefs"][0]["sectionName"];
        let hostname = match list(&route["spec"]["hostnames"]) {
            [] => Some((0, 0)),
            patterns => patterns.iter().filter_map(|pattern| specificity(text(pattern), &host)).max(),
        };
        let Some(hostname) = hostname.filter(|_| section.is_null() || *section == listener["name"]) else {
            continue;
        };
        let name = text(&route["metadata"]["name"]);
        for (position, rule) in list(&route["spec"]["rules"]).iter().enumerate() {
            for matcher in list(&rule["matches"]) {
                let age = Reverse((text(&route["metadata"]["creationTimestamp"]), name, position));
                let rank = precedence(matcher, probe).map(|rank| (hostname, rank, age));
                candidates.extend(rank.map(|rank| (rank, format!("{name}/{position}"), rule, matcher)));
            }
        }
    }
    let Some((_, name, rule, matcher)) = candidates.into_iter().max_by(|a, b| a.0.cmp(&b.0)) else {
        return Outcome::NotFound;
    };
    let filter = |field: &str| {
        list(&rule["filters"]).iter().map(|filter| &filter[field]).find(|found| !found.is_null())
    };
    match (filter("requestRedirect"), filter("urlRewrite").unwrap_or(&Value::Null)) {
        (Some(redirect), _) => Outcome::Redirected { path: modify(&redirect["path"], matcher, &probe.path) },
        (None, rewrite) => {
            Outcome::Forwarded { rule: name, path: modify(&rewrite["path"], matcher, &probe.path) }
        }
    }
}
