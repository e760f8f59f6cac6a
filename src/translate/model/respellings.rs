//! Describes the other spellings of a guarded path that a backend may read alike, so that they can be
//! refused.
//!
//! Envoy normalises dots, slashes and the escapes of unreserved characters. It leaves other escapes, and the
//! `;parameters` that servlet containers drop from each segment. A request that used those would miss the guarded
//! match and reach a broader rule. It is refused, since which of the two rules it means depends on the backend.

use regex_syntax::hir::literal::Extractor;

use super::http::{Entry, Path, Rule};

/// A path, with any query, in which a segment is `..`, `.` or empty once its parameters are dropped, so that it can
/// lead to any other. Envoy leaves the first of `/%2e%2e;`. A last empty one, as in `/;jsessionid=1`, is harmless.
pub(crate) const AMBIGUOUS_PATH: &str = r"[^?]*/(?:\.\.?;|;[^/?]*/).*";

/// A `Host` that matches no hostname, but of which a backend may make one: it has two ports or a user, or still
/// ends in a dot.
pub(crate) const AMBIGUOUS_HOST: &str = r"[^\[].*:.*:.*|.*@.*|[^:]*\.(?::.*)?";

/// A method with a lower-case letter, which misses every rule on methods. Many backends read `delete` as `DELETE`.
pub(crate) const AMBIGUOUS_METHOD: &str = "[^a-z]*[a-z].*";

/// How much of a path is spelt out, which bounds the expression.
const LONGEST: usize = 256;

impl Rule {
    /// Whether a policy or a filter guards it, or it answers with an error, as one does that cannot be applied.
    pub(crate) fn may_refuse(&self) -> bool {
        self.policies.security.iter().any(|layer| layer.guards())
            || self.policies.processors().next().is_some()
            || self.filters.external_auth.is_some()
            || self.filters.response.as_ref().map_or(
                self.destinations.is_empty() && self.filters.redirect.is_none() && !self.closed_for_another,
                |response| response.status >= 400,
            )
    }
}

/// Parameters on any segment that the path starts with are enough. So the first expression that reads a long
/// parameter matches, and a request cannot have each of a host's guarded rules read it.
pub(crate) struct Respellings {
    /// A regular expression of RE2 for a whole path. It may match the proper spelling too.
    pub pattern: String,
    /// If the match cannot be spelt out: the start of the paths that `pattern` searches to their end.
    pub searched: Option<String>,
}

impl Respellings {
    /// For a rule that a policy guards or that fails closed.
    pub(crate) fn of_entry(entry: &Entry) -> Option<Self> {
        entry.rule.may_refuse().then(|| Self::of(&entry.matcher.path))?
    }

    /// `None` if it matches every path.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let whole = |text, rest| Self { pattern: segments(text, rest), searched: None };
        Some(match path {
            Path::Prefix(prefix) if prefix.is_empty() => return None,
            Path::Exact(text) | Path::Prefix(text) if text.len() > LONGEST => Self::beneath(text, "[;%]"),
            Path::Prefix(prefix) => whole(prefix, "/.*|"),
            Path::Exact(text) => whole(text, ""),
            Path::Regex(regex) => {
                let literal = without_counts(&regex.pattern).replace("(?:", "(").replace("(?i:", "(");
                let reserved = b"!&',:=@".iter().filter(|byte| literal.as_bytes().contains(byte));
                let escapes: String = reserved.map(|byte| format!("|(?i:%{byte:02x})")).collect();
                Self::beneath(&literal_start(&regex.pattern), &format!(";{escapes}"))
            }
        })
    }

    /// The paths that have a `sign` after as much of `start` as has but one spelling.
    fn beneath(start: &str, sign: &str) -> Self {
        let plain = start.bytes().take(LONGEST).take_while(|byte| *byte == b'/' || is_unreserved(*byte));
        let (directory, begun) = start[..plain.count()].rsplit_once('/').unwrap_or_default();
        let rest = format!("/{}.*(?:{sign}).*", characters(begun));
        Self { pattern: segments(directory, &rest), searched: Some(directory.into()) }
    }
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}

/// The comma of a count such as `{1,3}` matches no comma.
fn without_counts(pattern: &str) -> String {
    let is_count = |text: &str| {
        text.starts_with(|it: char| it.is_ascii_digit())
            && text.chars().all(|it| it.is_ascii_digit() || it == ',')
    };
    let parts = pattern.split('{');
    parts
        .map(|part| part.split_once('}').filter(|(count, _)| is_count(count)).map_or(part, |(_, rest)| rest))
        .collect()
}

/// What every match of the expression starts with, as far as that can be told.
pub(super) fn literal_start(pattern: &str) -> String {
    let literals = regex_syntax::parse(pattern).ok().map(|parsed| Extractor::new().extract(&parsed));
    let start = literals.as_ref().and_then(|literals| literals.longest_common_prefix());
    String::from_utf8_lossy(start.unwrap_or_default()).into_owned()
}

fn segments(path: &str, rest: &str) -> String {
    let segments = path.split('/').skip(1);
    let opened: String = segments.clone().map(|segment| format!("/{}(?:;.*|", characters(segment))).collect();
    [&opened, rest, &")".repeat(segments.count())].concat()
}

fn characters(segment: &str) -> String {
    let (mut rest, mut pattern) = (segment.as_bytes(), String::new());
    while let [first, after @ ..] = rest {
        let digits =
            after.get(..2).filter(|digits| *first == b'%' && digits.iter().all(u8::is_ascii_hexdigit));
        let escaped = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let byte = escaped.unwrap_or(*first);
        rest = &after[if escaped.is_some() { 2 } else { 0 }..];
        let plain = regex_syntax::escape(&char::from(byte).to_string());
        pattern += &match byte {
            _ if is_unreserved(byte) => plain,
            _ if byte.is_ascii_graphic() => format!("(?:{plain}|(?i:%{byte:02x}))"),
            _ => format!("(?i:%{byte:02x})"),
        };
    }
    pattern
}
