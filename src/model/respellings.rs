//! A guarded path in; the other spellings of it that a backend may read alike, and that are refused, out.
//!
//! Envoy normalises dots, slashes and the escapes of unreserved characters. It leaves other escapes, and the
//! `;parameters` that servlet containers drop from each segment. A request that used those would miss the guarded
//! match and reach a broader rule. It is refused, since which of the two rules it means depends on the backend.

use regex_syntax::hir::literal::Extractor;

use super::http::{Entry, Path, Rule};

/// What is left of `/%2e%2e;` when Envoy has normalised it, by which any path can lead to any other.
pub const PARENT_SEGMENT: &str = "/..;";

/// A `Host` that matches no hostname, but of which a backend may make one: it has two ports or a user, or still
/// ends in a dot.
pub const AMBIGUOUS_HOST: &str = r"[^\[].*:.*:.*|.*@.*|[^:]*\.(?::.*)?";

/// Slashes, with the segments between them that hold nothing but parameters.
const SLASHES: &str = r"(?:(?:/|%2[Ff])(?:\.?;[^/]*)?)+";
const PARAMETERS: &str = "(?:;[^/]*)?";
const BENEATH: &str = "(?:(?:/|%2[Ff]).*)?";
/// How much of a path is spelt out, which bounds the expression.
const LONGEST: usize = 256;

impl Rule {
    /// Whether a policy guards it, or it answers with an error, as one does that cannot be applied.
    pub fn may_refuse(&self) -> bool {
        self.policies.security.iter().any(|layer| layer.guards())
            || self.destinations.is_empty() && self.filters.redirect.is_none()
    }
}

/// Regular expressions of RE2, both of which match such a spelling.
pub struct Respellings {
    /// For the path. It matches the proper spelling too.
    pub path: String,
    /// For the path, with or without the query. It is there if `path` spells out only the start of the match.
    pub sign: Option<String>,
}

impl Respellings {
    /// For a rule that a policy guards or that fails closed.
    pub fn of_entry(entry: &Entry) -> Option<Self> {
        entry.rule.may_refuse().then(|| Self::of(&entry.matcher.path))?
    }

    /// `None` if it matches every path.
    pub fn of(path: &Path) -> Option<Self> {
        let whole = |path: String| Self { path, sign: None };
        Some(match path {
            Path::Prefix(prefix) if prefix.is_empty() => return None,
            Path::Exact(text) | Path::Prefix(text) if text.len() > LONGEST => Self::beneath(text, "[;%]"),
            Path::Prefix(prefix) => whole(segments(prefix) + BENEATH),
            Path::Exact(text) => whole(segments(text) + if text.ends_with('/') { SLASHES } else { "" }),
            Path::Regex(regex) => {
                let literal = regex.pattern.replace("(?:", "(").replace("(?i:", "(");
                let reserved = b"!&',:=@".iter().filter(|byte| literal.as_bytes().contains(byte));
                let signs: String = reserved.map(|byte| format!("|(?i:%{byte:02x})")).collect();
                Self::beneath(&literal_start(&regex.pattern), &format!(";{signs}"))
            }
        })
    }

    /// The paths that have a `sign`, and start with the whole segments of `start`.
    fn beneath(start: &str, sign: &str) -> Self {
        let start = &start[..start.floor_char_boundary(LONGEST)];
        let directory = start.rsplit_once('/').map_or("", |(directory, _)| directory);
        Self { path: segments(directory) + BENEATH, sign: Some(format!("[^?]*(?:{sign}).*")) }
    }

    /// The bytes of its expressions.
    pub fn size(&self) -> usize {
        self.path.len() + self.sign.as_ref().map_or(0, String::len)
    }
}

/// What every match of the expression starts with, as far as that can be told.
fn literal_start(pattern: &str) -> String {
    let literals = regex_syntax::parse(pattern).ok().map(|parsed| Extractor::new().extract(&parsed));
    let start = literals.as_ref().and_then(|literals| literals.longest_common_prefix());
    String::from_utf8_lossy(start.unwrap_or_default()).into_owned()
}

fn segments(path: &str) -> String {
    let named = path.split('/').filter(|segment| !segment.is_empty());
    named.map(|segment| [SLASHES, &characters(segment), PARAMETERS].concat()).collect()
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
            _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => plain,
            _ if byte.is_ascii_graphic() => format!("(?:{plain}|(?i:%{byte:02x}))"),
            _ => format!("(?i:%{byte:02x})"),
        };
    }
    pattern
}
