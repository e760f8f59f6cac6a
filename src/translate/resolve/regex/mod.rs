//! Checks whether RE2, which Envoy uses, accepts a regular expression, and estimates its size.
//!
//! Rust's own dialect differs both ways (`\Q`, `a{`, `\C`; `(?x)`, `a**`, `\u`), so this reads RE2's.
//! Depending on its release, Envoy matches bytes or UTF-8. Only what is valid both ways is taken, at the
//! larger of the two sizes.

mod dialect;
mod substitution;
mod work;

use std::collections::HashSet;

pub(crate) use dialect::respell;
use regex_syntax::utf8::Utf8Sequences;
pub(super) use substitution::substitution;
pub(crate) use work::work;

use super::fault::{Fault, quoted};
use crate::translate::model::http::Regex;

/// In estimated instructions. The bootstrap's limit is several times this, which covers the estimate's error.
const MAX_SIZE: usize = 4096;
const MAX_LENGTH: usize = 4096;
const MAX_DEPTH: usize = 100;
/// RE2's limit on a count of repetitions, and on the product of nested ones.
const MAX_REPEAT: usize = 1000;

/// What it takes to match any character beyond ASCII.
const BEYOND_ASCII: usize = 12;
/// The largest of Unicode's classes.
const UNICODE_CLASS: usize = 1600;

const POSIX_CLASSES: &str =
    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
const UNICODE_CLASSES: &str = "Any C Cc Cf Co Cs L Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf Pi Po Ps S Sc \
    Sk Sm So Z Zl Zp Zs Arabic Armenian Bengali Common Cyrillic Devanagari Georgian Greek Han Hangul Hebrew \
    Hiragana Katakana Latin Tamil Thai";

pub(super) fn check(pattern: &str) -> Result<Regex, Fault> {
    let cost = match pattern.len() {
        0 => Err("it is empty"),
        1..=MAX_LENGTH => Parser { rest: pattern, folds: false, names: HashSet::new() }.whole(),
        _ => Err("it is too long"),
    };
    match cost {
        Ok(Cost { size, atoms, .. }) if size <= MAX_SIZE => {
            Ok(Regex { pattern: pattern.to_owned(), size, atoms, replaces: false, work: Default::default() })
        }
        Ok(_) => Err(Fault::unsupported(format!(
            "regular expression {} is too large: it would exceed {MAX_SIZE} instructions",
            quoted(pattern)
        ))),
        Err(cause) => Err(Fault::unsupported(format!(
            "{} is not a regular expression of RE2: {cause}",
            quoted(pattern)
        ))),
    }
}

/// The pattern without a leading `^` or a trailing `$`, for use inside another.
pub(super) fn unanchored(pattern: &str) -> &str {
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    pattern.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(pattern)
}

type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Copy)]
struct Cost {
    size: usize,
    atoms: usize,
    /// The largest product of nested counts.
    repeats: usize,
}

impl Cost {
    fn of(size: usize) -> Self {
        Self { size, atoms: 1, repeats: 1 }
    }

    fn and(self, other: Self) -> Self {
        Self {
            size: self.size.saturating_add(other.size),
            atoms: self.atoms.saturating_add(other.atoms),
            repeats: self.repeats.max(other.repeats),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    /// Case has been ignored somewhere before, which can make each later character a class.
    folds: bool,
    names: HashSet<&'a str>,
}

impl<'a> Parser<'a> {
    fn whole(mut self) -> Parsed<Cost> {
        let cost = self.sequence(0)?;
        if self.rest.is_empty() { Ok(cost.and(Cost::of(4))) } else { Err("a ) has no (") }
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Takes the text before `end`, and `end` too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(before)
    }

    /// Alternatives, up to a `)` or the end.
    fn sequence(&mut self, depth: usize) -> Parsed<Cost> {
        let (mut done, mut last, mut repeated) = (Cost::of(0), None::<Cost>, false);
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            if let Some((copies, count)) = self.repetition()? {
                let item = last.ok_or("a repetition has nothing to repeat")?;
                if std::mem::replace(&mut repeated, true) {
                    return Err("a repetition follows another");
                }
                let repeats = item.repeats * count.max(1);
                if repeats > MAX_REPEAT {
                    return Err("it repeats more than 1000 times");
                }
                last = Some(Cost {
                    size: item.size.saturating_add(1).saturating_mul(copies.max(1)),
                    atoms: item.atoms.saturating_mul(copies.max(1)),
                    repeats,
                });
                continue;
            }
            repeated = false;
            let item = if self.eat("|") {
                done = done.and(last.take().unwrap_or(Cost::of(0))).and(Cost::of(2));
                None
            } else if self.eat("(") {
                self.group(depth)?
            } else if self.eat("\\Q") {
                let text = self.until("\\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
                text.chars().map(|c| Cost::of(self.literal(c))).reduce(Cost::and)
            } else {
                Some(Cost::of(self.atom()?))
            };
            if let Some(earlier) = item.and_then(|item| last.replace(item)) {
                done = done.and(earlier);
            }
        }
        Ok(last.map_or(done, |last| done.and(last)))
    }

    /// The copies that a repetition compiles to, and the count that RE2 limits.
    fn repetition(&mut self) -> Parsed<Option<(usize, usize)>> {
        let found = if self.eat("*") || self.eat("+") || self.eat("?") {
            (1, 1)
        } else if let Some((least, most, rest)) = counts(self.rest) {
            if most.is_some_and(|most| most < least) {
                return Err("a repetition's maximum is below its minimum");
            }
            self.rest = rest;
            (most.unwrap_or(least + 1), most.unwrap_or(least))
        } else {
            return Ok(None);
        };
        self.eat("?");
        Ok(Some(found))
    }

    /// After a `(`. `None` for one that only sets flags.
    fn group(&mut self, depth: usize) -> Parsed<Option<Cost>> {
        if ["?=", "?!", "?<=", "?<!"].iter().any(|start| self.rest.starts_with(start)) {
            return Err("it has no look-ahead or look-behind");
        } else if self.eat("?P<") || self.eat("?<") {
            let name = self.until(">").unwrap_or_default();
            let is_word =
                !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !is_word || !self.names.insert(name) {
                return Err("a group's name is invalid or used twice");
            }
        } else if self.eat("?") && !self.flags()? {
            return Ok(None);
        }
        if depth >= MAX_DEPTH {
            return Err("its groups are nested too deeply");
        }
        let inner = self.sequence(depth + 1)?;
        if self.eat(")") { Ok(Some(inner.and(Cost::of(2)))) } else { Err("a ( has no )") }
    }

    /// After a `(?`. Whether a group follows.
    fn flags(&mut self) -> Parsed<bool> {
        let (mut negated, mut lacks_flag) = (false, false);
        loop {
            match self.next() {
                Some(flag @ ('i' | 'm' | 's' | 'U')) => {
                    self.folds |= flag == 'i';
                    lacks_flag = false;
                }
                Some('-') if !negated => (negated, lacks_flag) = (true, true),
                Some(end @ (':' | ')')) if !lacks_flag => return Ok(end == ':'),
                _ => return Err("its only flags are i, m, s and U"),
            }
        }
    }

    fn atom(&mut self) -> Parsed<usize> {
        if ["^", "$", "\\b", "\\B", "\\A", "\\z", "\\C"].iter().any(|text| self.eat(text)) {
            Ok(1)
        } else if self.eat(".") {
            Ok(BEYOND_ASCII)
        } else if self.eat("[") {
            self.class()
        } else if let Some(size) = self.named_class()? {
            Ok(size)
        } else {
            self.character().map(|c| self.literal(c))
        }
    }

    fn literal(&self, c: char) -> usize {
        // The Kelvin sign and the long s fold to letters of ASCII.
        let has_cases = !c.is_ascii() || "kKsS".contains(c);
        if self.folds && has_cases { BEYOND_ASCII } else { c.len_utf8() }
    }

    /// After a `[`.
    fn class(&mut self) -> Parsed<usize> {
        let negated = self.eat("^");
        let mut size = if negated { BEYOND_ASCII } else { 0 } + if self.folds { BEYOND_ASCII } else { 0 };
        let mut first = true;
        while std::mem::take(&mut first) || !self.eat("]") {
            if self.rest.is_empty() {
                return Err("a [ has no ]");
            } else if self.rest.strip_prefix("[:").is_some_and(|rest| rest.contains(":]")) {
                self.eat("[:");
                let name = self.until(":]").unwrap_or_default();
                known(POSIX_CLASSES, name)?;
                size += if name.starts_with('^') { 5 + BEYOND_ASCII } else { 5 };
            } else if let Some(named) = self.named_class()? {
                size += named;
            } else {
                let low = self.member()?;
                let is_range = self.rest.len() > 1 && !self.rest.starts_with("-]") && self.eat("-");
                let high = if is_range { self.member()? } else { low };
                if high < low {
                    return Err("a range runs backwards");
                }
                let bytes: usize = Utf8Sequences::new(low, high).map(|sequence| sequence.len()).sum();
                size += match (high.is_ascii(), self.folds && high > low) {
                    (true, _) => 1,
                    (false, true) => UNICODE_CLASS,
                    (false, false) => bytes + if negated { 2 * BEYOND_ASCII } else { 0 },
                };
            }
        }
        Ok(size)
    }

    fn member(&mut self) -> Parsed<char> {
        if self.rest.starts_with(|c: char| !c.is_ascii()) {
            return Err("a class holds single bytes, and so no character outside ASCII");
        }
        self.character()
    }

    fn named_class(&mut self) -> Parsed<Option<usize>> {
        if ["\\d", "\\s", "\\w"].iter().any(|text| self.eat(text)) {
            Ok(Some(if self.folds { 4 + BEYOND_ASCII } else { 4 }))
        } else if ["\\D", "\\S", "\\W"].iter().any(|text| self.eat(text)) {
            Ok(Some(5 + BEYOND_ASCII))
        } else if self.eat("\\p") || self.eat("\\P") {
            let name = if self.eat("{") {
                self.until("}").map(str::to_owned)
            } else {
                self.next().map(String::from)
            };
            known(UNICODE_CLASSES, &name.unwrap_or_default()).map(|()| Some(UNICODE_CLASS))
        } else {
            Ok(None)
        }
    }

    /// One character, escaped or not.
    fn character(&mut self) -> Parsed<char> {
        const UNKNOWN: &str = "it has an unknown escape";
        if !self.eat("\\") {
            return self.next().ok_or("it ends early");
        }
        let octal = self.rest.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
        let (digits, radix) = if octal > 1 || self.rest.starts_with('0') {
            (self.take(octal), 8)
        } else if self.eat("x{") {
            (self.until("}"), 16)
        } else if self.eat("x") {
            (self.take(2), 16)
        } else {
            return match self.next().ok_or("it ends in a backslash")? {
                'a' => Ok('\x07'),
                'f' => Ok('\x0c'),
                'n' => Ok('\n'),
                'r' => Ok('\r'),
                't' => Ok('\t'),
                'v' => Ok('\x0b'),
                '1'..='9' => Err("it has no back-references"),
                c if c.is_ascii() && !c.is_ascii_alphanumeric() => Ok(c),
                _ => Err(UNKNOWN),
            };
        };
        let digits = digits.filter(|digits| digits.chars().all(|c| c.is_digit(radix))).ok_or(UNKNOWN)?;
        u8::from_str_radix(digits, radix).map(char::from).map_err(|_| "an escape must stand for one byte")
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(bytes)?;
        self.rest = rest;
        Some(taken)
    }
}

fn known(names: &str, name: &str) -> Parsed<()> {
    let name = name.strip_prefix('^').unwrap_or(name);
    if names.split(' ').any(|known| known == name) { Ok(()) } else { Err("it has an unknown class") }
}

/// Reads `{2}`, `{2,}` or `{2,5}`. Any other brace is a literal.
fn counts(text: &str) -> Option<(usize, Option<usize>, &str)> {
    let number = |digits: &str| {
        let plain =
            digits.bytes().all(|byte| byte.is_ascii_digit()) && (digits == "0" || !digits.starts_with('0'));
        (plain && digits.len() <= 9).then(|| digits.parse::<usize>().ok()).flatten()
    };
    let (inside, rest) = text.strip_prefix('{')?.split_once('}')?;
    match inside.split_once(',') {
        None => number(inside).map(|count| (count, Some(count), rest)),
        Some((least, "")) => Some((number(least)?, None, rest)),
        Some((least, most)) => Some((number(least)?, Some(number(most)?), rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const _: () = assert!(MAX_SIZE * 4 <= crate::translate::model::http::RE2_MAX_PROGRAM_SIZE as usize);

    #[test]
    fn what_only_re2_takes_is_accepted() {
        for pattern in
            [r"\Qa(b\E+", "a{", "a{,3}", "a{x}", r"\C", r"\012", "[]a]", "[a&&b]", "[[a]", r"\<", "(?)"]
        {
            assert!(check(pattern).is_ok(), "{pattern}");
        }
    }

    #[test]
    fn what_only_other_dialects_take_is_refused() {
        let patterns = [
            "(?x)a",
            "(?=a)",
            "(?<!a)b",
            r"(a)\1",
            "a**",
            "a*+",
            "a{2}{3}",
            r"\u0041",
            r"\Z",
            r"\p{Letter}",
            r"\p{greek}",
            "a{1001}",
            "(a{40}){40}",
            "[[:nope:]]",
            r"[\b]",
            "(?P=a)",
            "(?i-)a",
        ];
        for pattern in patterns {
            assert!(check(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn what_is_malformed_is_refused() {
        for pattern in [
            "", "(", ")", "[", "[]", "[z-a]", "*", "a|*", "(*)", "\\", r"\x1", r"\x{100}", r"\777", "[é]",
            "a{3,2}",
        ] {
            assert!(check(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn everyday_patterns_fit_and_huge_ones_do_not() {
        let uuid = "/users/[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}(/.*)?";
        for pattern in [uuid, r"(?i).*\.(png|jpe?g|gif)$", r"/\pL+/[^/]{1,64}"] {
            assert!(check(pattern).is_ok(), "{pattern}");
        }
        for pattern in [".{1000}", r"\pL{10}", &"(".repeat(2000)] {
            assert!(check(pattern).is_err(), "{pattern}");
        }
    }
}
