//! Hostnames and wildcards.

use std::{borrow::Borrow, fmt, iter, sync::Arc};

use crate::base::key::is_dns_name;

/// A name, a wildcard, or (the default) any name at all.
///
/// A wildcard is held without its `*`, so that all the patterns that cover a name are suffixes of it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hostname(Arc<str>);

impl Hostname {
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("*.") {
            Some(domain) => is_dns_name(domain).then(|| Self(text[1..].into())),
            None => is_dns_name(text).then(|| Self(text.into())),
        }
    }

    /// A name as a client sent it, which need not be a valid one.
    pub(crate) fn requested(text: &str) -> Self {
        Self(text.to_ascii_lowercase().into())
    }

    /// The form in which [`Hostname::lineage`] gives it.
    pub fn key(&self) -> &str {
        &self.0
    }

    pub(crate) fn is_any(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_precise(&self) -> bool {
        !self.is_any() && !self.0.starts_with('.')
    }

    /// Whether every name that matches `other` matches this.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.is_any() || self == other || (self.0.starts_with('.') && other.0.ends_with(&*self.0))
    }

    /// The narrower of the two, if either covers the other.
    pub(crate) fn intersect<'a>(&'a self, other: &'a Self) -> Option<&'a Self> {
        if self.covers(other) { Some(other) } else { other.covers(self).then_some(self) }
    }

    /// The keys of all the patterns that cover this one, from itself to the one that covers all.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &str> {
        let wildcards = self.0.match_indices('.').filter(|(at, _)| *at > 0).map(|(at, _)| &self.0[at..]);
        iter::once(self.key()).chain(wildcards).chain((!self.is_any()).then_some(""))
    }
}

/// As its [key](Hostname::key).
impl Borrow<str> for Hostname {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Hostname {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_any() || self.0.starts_with('.') {
            f.write_str("*")?;
        }
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Hostname {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(text: &str) -> Hostname {
        Hostname::parse(text).unwrap_or_default()
    }

    #[test]
    fn a_wildcard_covers_any_number_of_labels_but_not_none() {
        let wildcard = host("*.example.com");
        for name in ["a.example.com", "a.b.example.com", "*.b.example.com", "*.example.com"] {
            assert!(wildcard.covers(&host(name)), "{name}");
        }
        for name in ["example.com", "aexample.com", "*.com", "*"] {
            assert!(!wildcard.covers(&host(name)), "{name}");
        }
    }

    #[test]
    fn a_lineage_runs_from_the_most_specific_to_the_least() {
        assert_eq!(host("a.b.c").lineage().collect::<Vec<_>>(), ["a.b.c", ".b.c", ".c", ""]);
        assert_eq!(host("*.b.c").lineage().collect::<Vec<_>>(), [".b.c", ".c", ""]);
        assert_eq!(Hostname::default().lineage().collect::<Vec<_>>(), [""]);
    }

    #[test]
    fn what_is_not_a_hostname_is_refused() {
        for text in ["", "*", "*.", ".a", "a..b", "a.*.b", "A.b", "a:80", "a\n", "*a.b"] {
            assert_eq!(Hostname::parse(text), None, "{text:?}");
        }
    }
}
