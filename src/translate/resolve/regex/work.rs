//! Estimates the most that matching a regular expression can cost an Envoy.
//!
//! RE2 builds a deterministic automaton as it reads, which then takes a few nanoseconds for each byte. If that
//! outgrows its cache, RE2 steps through every live position of the pattern for each byte, which is hundreds of times
//! slower. How a pattern is written says little of which will happen, so its automaton is built here, up to a size
//! that RE2's cache holds easily.

use std::collections::BTreeSet;

use regex_automata::{
    Anchored, MatchKind,
    hybrid::{
        LazyStateID,
        dfa::{Cache, DFA},
    },
    nfa::thompson::{self, WhichCaptures},
    util::start,
};
use regex_syntax::{
    ParserBuilder,
    hir::{Class, ClassBytes, ClassBytesRange, Dot, Hir, HirKind, Look, Repetition},
};

use super::respell;
use crate::translate::model::http::{Regex, RegexWork};

/// RE2's states take up to four times the room, and it has 3 MiB for them.
const LARGEST_AUTOMATON: usize = 256 << 10;
const RE2_CACHE: usize = 3 << 20;
/// What a state takes here and in RE2, beside its transitions and its positions.
const KEYS: usize = 40;
const RE2_STATE: usize = 80;
/// In nanoseconds, as all times here.
const LONGEST_BUILD: usize = 8_000_000;
/// With more states, the automaton no longer stays in the processor's nearest cache.
const FEW_STATES: usize = 128;
/// The bytes that a search may read beyond its match, within the time that stepping is given.
const LONGEST_OVERSHOOT: usize = 32;
/// How often each byte of the longest path is read, on average, if every search reads to its end.
const REREADINGS: usize = 30 << 10;

/// It is worked out once for a pattern and all its clones.
pub(crate) fn work(regex: &Regex) -> &RegexWork {
    regex.work.get_or_init(|| {
        let hir = parse(&regex.pattern).map(|hir| in_bytes(&hir));
        let mut work = RegexWork {
            prefix: hir.as_ref().map(prefix).unwrap_or_default().into(),
            longest: hir.as_ref().and_then(|hir| hir.properties().maximum_len()),
            per_byte: stepping(regex.atoms),
            build: LONGEST_BUILD,
            memory: RE2_CACHE,
        };
        if let Some(hir) = hir.as_ref().filter(|_| regex.replaces) {
            return of_replacing(regex, hir, work);
        }
        if let Some((states, build, bytes)) = hir.as_ref().and_then(automaton) {
            work.per_byte = if states <= FEW_STATES { 2 } else { 4 };
            (work.build, work.memory) = (build, bytes);
        }
        work
    })
}

pub(super) fn parse(pattern: &str) -> Option<Hir> {
    ParserBuilder::new().octal(true).nest_limit(512).build().parse(&respell(pattern)).ok()
}

/// The time for each byte where RE2 has no automaton, and this many positions may be live.
fn stepping(atoms: usize) -> usize {
    250 + 10 * atoms
}

/// RE2 finds the groups of a long match by stepping, whatever the automaton. `worst` has none.
fn of_replacing(regex: &Regex, hir: &Hir, mut worst: RegexWork) -> RegexWork {
    let is_anchored = hir.properties().look_set_prefix().contains(Look::Start);
    let anything = Hir::dot(Dot::AnyByte);
    let skip = Hir::repetition(Repetition { min: 0, max: None, greedy: false, sub: Box::new(anything) });
    let search = if is_anchored { hir.clone() } else { Hir::concat(vec![skip, hir.clone()]) };
    let small = automaton(&search);
    if let Some((_, build, bytes)) = small {
        // Without an anchor, a second automaton reads back to where each match starts.
        (worst.build, worst.memory) = (build, if is_anchored { bytes } else { 2 * bytes });
    }
    if is_anchored {
        // What comes before the first open repetition is live only for the first bytes.
        let lengths =
            hir.kind().subs().iter().map(Hir::properties).take_while(|it| it.maximum_len().is_some());
        let passed: usize = lengths.filter_map(|it| it.minimum_len()).sum();
        let passed = if matches!(hir.kind(), HirKind::Concat(_)) { passed } else { 0 };
        return RegexWork { per_byte: stepping(regex.atoms.saturating_sub(passed)), ..worst };
    }
    let searches = if small.is_some() && stops_after_a_match(&search) == Some(true) { 1 } else { REREADINGS };
    RegexWork { per_byte: worst.per_byte * searches, longest: None, ..worst }
}

/// Each search starts where the last match ended. So one that reads far beyond its match, in the hope of a longer
/// one, makes the time grow with the square of the text's length.
fn stops_after_a_match(search: &Hir) -> Option<bool> {
    let (dfa, mut cache, bytes) = lazy_automaton(search, MatchKind::LeftmostFirst)?;
    let from = |before| start::Config::new().anchored(Anchored::Yes).look_behind(before);
    let starts = [None, Some(b'/'), Some(b'a')].map(|before| dfa.start_state(&mut cache, &from(before)).ok());
    let mut step = |states: &BTreeSet<LazyStateID>| {
        let moves = states.iter().flat_map(|state| bytes.iter().map(move |byte| (*state, *byte)));
        let next = moves.map(|(state, byte)| dfa.next_state(&mut cache, state, byte).ok());
        next.filter(|next| !next.is_some_and(|next| next.is_dead())).collect::<Option<BTreeSet<_>>>()
    };
    let (mut all, mut fresh) = (BTreeSet::new(), starts.into_iter().collect::<Option<BTreeSet<_>>>()?);
    while !fresh.is_empty() {
        all.extend(fresh.iter().copied());
        fresh = &step(&fresh)? - &all;
    }
    all.retain(LazyStateID::is_match);
    for _ in 0..LONGEST_OVERSHOOT {
        all = step(&all)?;
        all.retain(|state| !state.is_match());
    }
    Some(all.is_empty())
}

/// With one byte for each class of bytes that it tells apart.
fn lazy_automaton(hir: &Hir, kind: MatchKind) -> Option<(DFA, Cache, Vec<u8>)> {
    let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
    let nfa = thompson::Compiler::new().configure(config).build_from_hir(hir).ok()?;
    // States keep their identities only while the cache is never cleared.
    let config = DFA::config().match_kind(kind).minimum_cache_clear_count(Some(0));
    let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
    let cache = dfa.create_cache();
    let bytes = dfa.byte_classes().representatives(..).filter_map(|unit| unit.as_u8()).collect();
    Some((dfa, cache, bytes))
}

/// Its number of states, the time to build it, and its size in RE2. `None` if it is too large.
fn automaton(hir: &Hir) -> Option<(usize, usize, usize)> {
    let (dfa, mut cache, bytes) = lazy_automaton(hir, MatchKind::All)?;
    let empty = cache.memory_usage();
    let first = dfa.start_state(&mut cache, &start::Config::new().anchored(Anchored::Yes)).ok()?;
    let row = size_of::<u32>() << dfa.byte_classes().stride2();
    let (mut pending, mut seen) = (vec![(first, 0_usize)], ahash::HashSet::from_iter([first]));
    let (mut time, mut size) = (0, 0);
    while let Some((state, width)) = pending.pop() {
        for byte in &bytes {
            let before = cache.memory_usage();
            let next = dfa.next_state(&mut cache, state, *byte).ok()?;
            if !next.is_dead() && seen.insert(next) {
                // Beside its row of transitions and its keys, a state takes about a byte for each of its live positions.
                pending.push((next, cache.memory_usage().saturating_sub(before + row + KEYS)));
            }
        }
        time += bytes.len() * (4 * width).max(64);
        size += RE2_STATE + size_of::<usize>() * bytes.len() + size_of::<u32>() * width;
        if time > LONGEST_BUILD || cache.memory_usage() - empty > LARGEST_AUTOMATON {
            return None;
        }
    }
    Some((seen.len(), time, size))
}

/// Takes each character for the byte of the same number, as Envoy does. No byte matches any other.
fn in_bytes(hir: &Hir) -> Hir {
    match hir.kind() {
        HirKind::Literal(text) => {
            let text = String::from_utf8_lossy(&text.0);
            let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
            bytes.map_or_else(|_| Hir::fail(), Hir::literal)
        }
        HirKind::Class(Class::Unicode(class)) => {
            let ranges = class.iter().filter_map(|range| {
                Some(ClassBytesRange::new(
                    range.start().try_into().ok()?,
                    range.end().try_into().unwrap_or(u8::MAX),
                ))
            });
            Hir::class(Class::Bytes(ClassBytes::new(ranges)))
        }
        HirKind::Repetition(repeated) => {
            let Repetition { min, max, greedy, .. } = *repeated;
            Hir::repetition(Repetition { min, max, greedy, sub: Box::new(in_bytes(&repeated.sub)) })
        }
        HirKind::Capture(group) => in_bytes(&group.sub),
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(in_bytes).collect()),
        HirKind::Alternation(parts) => Hir::alternation(parts.iter().map(in_bytes).collect()),
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => hir.clone(),
    }
}

fn prefix(hir: &Hir) -> Vec<u8> {
    let parts = match hir.kind() {
        HirKind::Concat(parts) => parts,
        _ => std::slice::from_ref(hir),
    };
    match parts.iter().map(Hir::kind).find(|kind| **kind != HirKind::Look(Look::Start)) {
        Some(HirKind::Literal(text)) => text.0.to_vec(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::check, *};

    fn of(pattern: &str) -> RegexWork {
        work(&check(pattern).unwrap()).clone()
    }

    #[test]
    fn everyday_patterns_have_small_automata() {
        for pattern in [
            "/users/[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}(/.*)?",
            r"(?i).*\.(png|jpe?g|gif|svg|woff2?|css|js)$",
            r"/\pL+/[^/]{1,64}",
            r"(?i).*(android|iphone|ipad|mobile|blackberry|opera mini|windows phone).*",
            r"^(.*?;)?\s*(canary=always)(;.*)?$",
            r"Bearer [\w-]+\.[\w-]+\.[\w-]+",
            r"https://[^/:]+\.example\.com",
            r"/api(?:[/?]\C*)?",
            r".*\bbeta\b.*",
        ] {
            assert!(of(pattern).per_byte <= 4, "{pattern}: {:?}", of(pattern));
        }
    }

    #[test]
    fn an_automaton_that_explodes_is_found_however_it_is_spelt() {
        for pattern in [
            ".*a.{300}b7",
            ".*a.{20}",
            "(a|b)*a(a|b){20}",
            r"\C*\Qa\E[[:^digit:]]{20}",
            ".*[a&&b].{20}",
            ".*a{ 0}.{99}",
            r"[a-zA-Z]*\p{Lu}[a-zA-Z]{20}",
            r"(?i:[\xe9x])*\xc9(?i:[\xe9x]){20}",
            ".*a.*A|.*b.*B|.*c.*C|.*d.*D|.*e.*E|.*f.*F|.*g.*G|.*h.*H|.*i.*I|.*j.*J|.*k.*K|.*l.*L",
        ] {
            assert!(of(pattern).per_byte > 250, "{pattern}: {:?}", of(pattern));
        }
    }

    #[test]
    fn a_prefix_is_what_every_match_starts_with() {
        for (pattern, prefix) in [("^/api/(v1|v2)", "/api/"), ("/ab?", "/a"), ("/a|b", ""), ("(?i)ab", "")] {
            assert_eq!(*of(pattern).prefix, *prefix.as_bytes(), "{pattern}");
        }
    }
}
