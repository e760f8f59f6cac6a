//! Estimates the most time that one request can spend matching the regular expressions of routes.
//!
//! Envoy tries all the matches of a hostname in turn, and then the filters and policies of the one that it chose. A
//! pattern reads on only while the text fits it. So of patterns that start with different texts of one length only
//! one counts, and likewise of hostnames that are equally specific.

use std::{collections::BTreeMap, hash::Hash};

use ahash::{HashMap, HashSet};

use crate::translate::{
    model::{
        Hostname, Route,
        http::{Filters, Path, Regex, Rule, Text},
        policy::TextMatch,
        respellings::Respellings,
        security::Condition,
        traffic::Selector,
    },
    resolve::{listener::Listener, regex},
};

/// In nanoseconds, as all times here.
pub(super) const NAMESPACE_LIMIT: i64 = 50_000_000;
pub(super) const LISTENER_LIMIT: i64 = 2 * NAMESPACE_LIMIT;

/// Envoy's default limit on all of a request's headers, its path included.
const HEADER_KIB: u32 = 60;
const LONGEST_TEXT: usize = (HEADER_KIB as usize) << 10;
const EACH_CALL: usize = 1_000;
/// Before it tries a pattern on the path, Envoy looks for the query.
const EACH_PATH: usize = 20_000;
/// For a small automaton of Berth's own to read the longest text.
const EACH_SEARCH: usize = 3 * LONGEST_TEXT;
/// Envoy parses all of a request's cookies for each match that asks for any.
const EACH_COOKIE_MATCH: usize = 10 * LONGEST_TEXT;
/// An automaton is built once, and not for each request, so only this part of that time counts.
const BUILD_DIVISOR: usize = 4;
/// Working out what one route costs takes about as long as building its automata, and stops here.
const LONGEST_BUILDS: usize = 100_000_000;
/// The level of what only the chosen route does.
const CHOSEN: usize = usize::MAX;

/// What one route or listener adds to a request.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Work {
    /// By level and key. A request causes the work of at most one key of each level.
    pub parts: BTreeMap<(usize, Box<[u8]>), i64>,
    /// For the automata of one copy, once requests have filled them.
    pub memory: usize,
    pub costliest: Option<String>,
}

#[derive(Default)]
struct Meter {
    work: Work,
    /// The addresses of what was worked out, which the rules under one policy share.
    seen: HashSet<usize>,
    builds: usize,
    highest: usize,
}

impl Meter {
    /// The time that any request can cause, the further time for a text that starts as the pattern does, and that start.
    fn measure<'r>(&mut self, pattern: &'r Regex) -> (usize, usize, &'r [u8]) {
        if self.builds > LONGEST_BUILDS {
            return (LISTENER_LIMIT as usize, 0, &[]);
        }
        let work = regex::work(pattern);
        let reading = work.per_byte * work.longest.map_or(LONGEST_TEXT, |longest| longest.min(LONGEST_TEXT));
        let time = reading + work.build / BUILD_DIVISOR;
        if self.seen.insert(std::ptr::from_ref(work).addr()) {
            self.builds += work.build;
        }
        self.work.memory += work.memory;
        if time > self.highest {
            (self.highest, self.work.costliest) = (time, Some(pattern.pattern.clone()));
        }
        // Short texts in many headers can each start as a different pattern does.
        let always = if work.longest.is_some() { reading } else { 0 };
        (EACH_CALL + always, time - always, &work.prefix)
    }

    fn all<'r>(&mut self, patterns: impl Iterator<Item = &'r Regex>) -> usize {
        patterns.map(|pattern| self.measure(pattern)).map(|(always, further, _)| always + further).sum()
    }

    fn add(&mut self, level: usize, key: &[u8], time: usize) {
        if time > 0 {
            *self.work.parts.entry((level, key.into())).or_default() += time as i64;
        }
    }
}

impl Work {
    pub(crate) fn of_route(route: &Route) -> Self {
        let (mut meter, mut chosen) = (Meter::default(), 0);
        for entry in route.entries() {
            let repeats = entry.rule.affinity_routes();
            for pattern in entry.matcher.regexes() {
                let (always, further, prefix) = meter.measure(pattern);
                meter.add(0, &[], repeats * always);
                meter.add(prefix.len(), prefix, repeats * further);
            }
            meter.add(0, &[], if matches!(entry.matcher.path, Path::Regex(_)) { EACH_PATH } else { 0 });
            let reads_cookies = !entry.matcher.cookies.is_empty() || entry.rule.tells_new_clients_apart();
            let cookies = if reads_cookies { EACH_COOKIE_MATCH } else { 0 };
            meter.add(0, &[], cookies);
            // The route that refuses other spellings of the path repeats the rest of the match.
            if let Some(Respellings { searched, .. }) = Respellings::of_entry(entry) {
                let repeated = meter.all(entry.matcher.values().filter_map(|(_, text)| text.regex()));
                meter.add(0, &[], EACH_CALL + repeated + cookies);
                searched.inspect(|start| meter.add(start.len(), start.as_bytes(), EACH_SEARCH));
            }
            let rewrites =
                filters(&entry.rule).map(|it| meter.all(it.substitutions().map(|edit| &edit.regex)));
            let rewrite = rewrites.max().unwrap_or(0);
            chosen = chosen.max(rewrite + meter.all(of_rule(&entry.rule)));
        }
        meter.add(CHOSEN, route.name.as_bytes(), chosen);
        meter.work
    }

    /// For the names in a client's certificate, the upgrades that it ignores and the headers that it removes.
    pub(crate) fn of_listener(listener: &Listener) -> Self {
        let mut meter = Meter::default();
        if let Some(client) = &listener.client {
            let names = client.tls.validation.iter().flat_map(|each| &each.alt_names).map(|(_, text)| text);
            let patterns = names.chain(client.http.patterns()).filter_map(in_match);
            let time = meter.all(patterns);
            meter.add(0, &[], time);
        }
        meter.work
    }
}

/// How much longer than usual a listener lets a text be, in hundredths.
pub(super) fn stretch(listener: &Listener) -> i64 {
    let kib = listener.client.as_ref().and_then(|client| client.http.headers.max_kib);
    i64::from(kib.unwrap_or(HEADER_KIB).max(HEADER_KIB) * 100 / HEADER_KIB)
}

/// A request meets one of these.
fn filters(rule: &Rule) -> impl Iterator<Item = &Filters> {
    rule.destinations.iter().filter_map(|each| each.filters.as_deref()).chain([&rule.filters])
}

fn of_rule(rule: &Rule) -> impl Iterator<Item = &Regex> {
    let (traffic, layers) = (rule.policies.traffic.iter(), rule.policies.security.iter());
    let cors = filters(rule).filter_map(|filters| filters.cors.as_deref());
    let cors = cors.chain(layers.clone().filter_map(|layer| layer.cors.as_ref()));
    let selectors = traffic.clone().flat_map(|it| it.tested_selectors());
    let selectors = selectors.filter_map(|selector| match selector {
        Selector::Value { text, .. } => Some(text),
        _ => None,
    });
    let csrf = layers.clone().flat_map(|layer| &layer.csrf).flat_map(|csrf| &csrf.origins);
    let unredirected = layers.clone().flat_map(|layer| &layer.oidc).flat_map(|oidc| &oidc.never_redirected);
    let texts = cors.flat_map(|cors| &cors.origins).chain(csrf).chain(selectors).filter_map(Text::regex);
    let conditions = traffic.flat_map(|it| &it.overrides).flat_map(|each| &each.conditions);
    let paths = layers.filter_map(|layer| layer.authorization.as_ref()).flat_map(|authorization| {
        // A rule that denies is repeated once for each halving of the list.
        let repeats = authorization.rules.len().max(1).ilog2() as usize + 1;
        authorization.rules.iter().flat_map(move |rule| {
            let patterns = rule.conditions.iter().filter_map(|condition| match condition {
                Condition::Path(Path::Regex(pattern)) | Condition::AnyPathBut(Path::Regex(pattern)) => {
                    Some(pattern)
                }
                _ => None,
            });
            std::iter::repeat_n(patterns, if rule.allows { 1 } else { repeats }).flatten()
        })
    });
    texts.chain(conditions.chain(unredirected).filter_map(|(_, text)| in_match(text))).chain(paths)
}

fn in_match(text: &TextMatch) -> Option<&Regex> {
    match text {
        TextMatch::Regex(pattern) => Some(pattern),
        _ => None,
    }
}

/// The most work that a request to one listener can cause.
#[derive(Debug, Default)]
pub(super) struct Worst {
    of_hostname: HashMap<Hostname, Peaks<Box<[u8]>>>,
    all: Peaks<Hostname>,
}

impl Worst {
    /// Adds a route's work under one of its hostnames, or with a `sign` of -1 takes it back.
    pub(super) fn add(&mut self, hostname: &Hostname, work: &Work, stretch: i64, sign: i64) {
        let peaks = self.of_hostname.entry(hostname.clone()).or_default();
        let before = peaks.sum;
        for ((level, key), time) in &work.parts {
            peaks.add(*level, key, sign * (time * stretch / 100));
        }
        let level = if hostname.is_precise() { usize::MAX } else { hostname.lineage().count() };
        self.all.add(level, hostname, peaks.sum - before);
        if peaks.sum == 0 {
            self.of_hostname.remove(hostname);
        }
    }

    pub(super) fn time(&self) -> i64 {
        self.all.sum
    }
}

/// Amounts by level and key, and the sum of the highest of each level.
#[derive(Debug, Default)]
struct Peaks<K> {
    amounts: HashMap<(usize, K), i64>,
    /// How many keys of a level have an amount.
    counts: BTreeMap<(usize, i64), usize>,
    sum: i64,
}

impl<K: Clone + Eq + Hash> Peaks<K> {
    fn add(&mut self, level: usize, key: &K, change: i64) {
        self.sum -= self.highest(level);
        let old = self.amounts.remove(&(level, key.clone())).unwrap_or(0);
        if let Some(others @ 1..) = self.counts.remove(&(level, old)).map(|count| count - 1) {
            self.counts.insert((level, old), others);
        }
        if old + change != 0 {
            self.amounts.insert((level, key.clone()), old + change);
            *self.counts.entry((level, old + change)).or_default() += 1;
        }
        self.sum += self.highest(level);
    }

    fn highest(&self, level: usize) -> i64 {
        self.counts.range((level, 0)..=(level, i64::MAX)).next_back().map_or(0, |((_, amount), _)| *amount)
    }
}
