//! Builds regular expressions for the other names that a backend may take for a given header.
//!
//! CGI, WSGI, PHP and Rack read `x-user`, `x_user` and often `x.user` as one variable. So wherever a header is set,
//! removed or judged, a client's headers that differ from it only in punctuation are removed.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    client::{ClientAddress, Http},
    http::{Filters, HeaderAction, HeaderEdit, Rule},
    security::{AuthProtocol, Security},
};

/// For every request: `x-request-id`, `x-forwarded-*` and `x-envoy-*` with any punctuation but hyphens. Every
/// connection manager compiles it, and to name each header that Envoy sets or removes would take six times the memory.
pub(crate) const OF_ENVOYS_HEADERS: &str = concat!(
    "x[!-,.^-`|~](?:(?:envoy|forwarded)[!-.^-`|~].*|request[!-.^-`|~]id)|",
    "x-(?:(?:envoy|forwarded)(?:-.*)?[!-,.^-`|~].*|request[!-,.^-`|~]id)"
);

/// All that a name may have, and a class for it that leaves out the colon of a pseudo-header.
const PUNCTUATION: &str = "!#$%&'*+-.^_`|~";
const ANY_PUNCTUATION: &str = "[!-.^-`|~]";
/// A name with any punctuation but hyphens.
const UNCONVENTIONAL: &str = ".*[!-,.^-`|~].*";
/// In bytes, which keeps an expression far below the largest program that Envoy takes.
const LONGEST: usize = 8192;

/// The headers whose aliases are removed at one place.
pub struct Aliases<'a> {
    of: Vec<&'a str>,
    /// They are not known, so any unconventional name may be an alias.
    of_any: bool,
}

impl<'a> Aliases<'a> {
    /// For a request as it arrives at a listener that has a ClientTrafficPolicy.
    pub(crate) fn of_listener(http: &'a Http) -> Self {
        let address = match &http.address {
            Some(ClientAddress::Header { name, .. }) => Some(name.as_str()),
            _ => None,
        };
        Self { of: replaced(&http.headers.early.always).chain(address).collect(), of_any: false }
    }

    /// For a request as it leaves for a backend, before `filters` apply.
    pub(crate) fn of_rule(rule: &'a Rule, filters: &'a Filters) -> Self {
        let layers = || rule.policies.security.iter().map(|layer| &layer.value);
        let granted =
            || filters.external_auth.iter().flat_map(|own| own.backend_headers()).map(String::as_str);
        let named = || layers().flat_map(Security::trusted_headers).chain(granted());
        // A gRPC service does not say which headers it sets. But a policy that itself names an unconventional
        // header needs such names to pass, and so does gRPC's metadata.
        let mut services =
            layers().filter_map(|layer| layer.external.as_ref()).chain(filters.external_auth.as_deref());
        let sent = services.clone().flat_map(|service| &service.request_headers).map(String::as_str);
        let of_any = services.any(|service| matches!(service.protocol, AuthProtocol::Grpc { .. }))
            && !rule.grpc
            && !named().chain(sent).any(|name| name.contains(|c| c != '-' && is_mark(c)));
        let credential = filters.credential.iter().filter(|it| it.overwrites).map(|it| it.header.as_str());
        Self { of: named().chain(replaced(&filters.request_headers)).chain(credential).collect(), of_any }
    }

    /// Regular expressions of RE2, each for whole names.
    pub fn patterns(&self) -> Vec<String> {
        if self.of_any { vec![UNCONVENTIONAL.into()] } else { patterns(self.of.iter().copied()) }
    }

    /// About how many bytes those have, without making them.
    pub fn size(&self) -> usize {
        let one = |name: &&str| {
            let marks = name.matches(is_mark).count();
            let copies = marks.checked_ilog2().map_or(0, |halvings| halvings as usize + 1);
            (name.len() + marks * ANY_PUNCTUATION.len()) * copies + marks * 2 * PUNCTUATION.len()
        };
        if self.of_any { UNCONVENTIONAL.len() } else { self.of.iter().map(one).sum() }
    }
}

fn is_mark(character: char) -> bool {
    PUNCTUATION.contains(character)
}

/// `add` keeps the client's value, so an alias gains the client nothing.
fn replaced(edits: &[HeaderEdit]) -> impl Iterator<Item = &str> {
    edits.iter().filter(|edit| !matches!(edit.action, HeaderAction::Add(_))).map(|edit| edit.name.as_str())
}

/// None of them matches any of the `names` themselves, unless that would take more than [`LONGEST`].
fn patterns<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut alike: BTreeMap<Vec<&str>, BTreeSet<Vec<char>>> = BTreeMap::new();
    for name in names.into_iter().filter(|name| name.contains(is_mark)) {
        let marks = name.chars().filter(|c| is_mark(*c)).collect();
        alike.entry(name.split(is_mark).collect()).or_default().insert(marks);
    }
    let mut joined: Vec<String> = Vec::new();
    for (words, marks) in &alike {
        let Some(rest) = unlisted(&words[1..], &marks.iter().map(Vec::as_slice).collect()) else { continue };
        let pattern = [words[0], &if rest.len() > LONGEST { any(&words[1..]) } else { rest }].concat();
        match joined.last_mut().filter(|last| last.len() + pattern.len() < LONGEST) {
            Some(last) => last.extend(["|", &pattern]),
            None => joined.push(pattern),
        }
    }
    joined
}

/// The words, with any mark before each.
fn any(words: &[&str]) -> String {
    words.iter().flat_map(|word| [ANY_PUNCTUATION, word]).collect()
}

/// The words, with a mark before each, in any sequence but the `listed`. RE2 has no negation, and halving the
/// words keeps the expression from growing with the square of their number.
fn unlisted(words: &[&str], listed: &BTreeSet<&[char]>) -> Option<String> {
    if let [word] = words {
        let others = PUNCTUATION.chars().filter(|mark| !listed.contains(&[*mark][..]));
        let class = regex_syntax::escape(&others.collect::<String>());
        return (!class.is_empty()).then(|| format!("[{class}]{word}"));
    }
    let (early, late) = words.split_at(words.len() / 2);
    let mut by_start: BTreeMap<&[char], BTreeSet<&[char]>> = BTreeMap::new();
    for (start, end) in listed.iter().map(|marks| marks.split_at(early.len())) {
        by_start.entry(start).or_default().insert(end);
    }
    let differs_early = unlisted(early, &by_start.keys().copied().collect()).map(|start| start + &any(late));
    let differs_late = by_start.iter().filter_map(|(start, ends)| {
        let start: String = start.iter().zip(early).map(|(mark, word)| format!("{mark}{word}")).collect();
        Some(regex_syntax::escape(&start) + &unlisted(late, ends)?)
    });
    let ways: Vec<_> = differs_early.into_iter().chain(differs_late).collect();
    (!ways.is_empty()).then(|| format!("(?:{})", ways.join("|")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_matched_but_those_that_are_listed() {
        let listed = ["a-b-c-d", "a-b_c-d", "a.b-c|d", "_path", "plain"];
        let whole = regex::Regex::new(&format!("^(?:{})$", patterns(listed).join("|"))).unwrap();
        let spell =
            |start: &str, word| PUNCTUATION.chars().map(|mark| format!("{start}{mark}{word}")).collect();
        let names = ["b", "c", "d"].iter().fold(vec!["a".to_owned()], |starts, word| {
            starts.iter().flat_map(|start| -> Vec<_> { spell(start, word) }).collect()
        });
        assert_eq!(names.len(), 15 * 15 * 15);
        for name in names {
            assert_eq!(whole.is_match(&name), !listed.contains(&&*name), "{name}");
        }
        assert!(whole.is_match("-path"));
        assert!(![":path", "plain", "a_b_c", "a_b_c_de", "a_bxc_d"].iter().any(|name| whole.is_match(name)));
    }

    #[test]
    fn the_longest_and_most_numerous_names_give_expressions_of_a_bounded_size() {
        let spelt =
            |number: usize| -> String { (0..256).map(|at| ['-', '_'][number >> (at % 8) & 1]).collect() };
        let names: Vec<_> =
            (0..256).flat_map(|number| [spelt(number), format!("{number}{}", spelt(0))]).collect();
        let patterns = patterns(names.iter().map(String::as_str));
        assert!(patterns.iter().all(|pattern| pattern.len() <= LONGEST + 256));
    }
}
