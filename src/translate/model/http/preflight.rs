//! Describes the CORS preflight request that a browser sends before a request that a rule would match.
//!
//! A preflight has the method `OPTIONS` and none of the request's own headers. It only names them.

use super::{Entry, Match, Rule};

pub(crate) const ASKED_METHOD: &str = "access-control-request-method";
pub(crate) const ASKED_HEADERS: &str = "access-control-request-headers";

/// A preflight has these as the request does.
const SENT: [&str; 4] = ["host", "origin", "referer", "user-agent"];
/// A browser may send these without asking.
const UNASKED: [&str; 6] =
    ["accept", "accept-language", "content-language", "content-type", "cookie", "range"];

pub(crate) struct Preflight<'a> {
    /// What it has itself.
    pub matcher: Match,
    /// What it asks for.
    pub method: Option<&'a str>,
    pub headers: Vec<&'a str>,
}

impl Rule {
    pub(crate) fn has_cors(&self) -> bool {
        let own = self.destinations.iter().filter_map(|destination| destination.filters.as_deref());
        own.chain([&self.filters]).any(|filters| filters.cors.is_some())
            || self.policies.security.iter().any(|layer| layer.cors.is_some())
    }
}

impl<'a> Preflight<'a> {
    /// `None` if the rule has no CORS settings, or if the entry's own match takes the preflight.
    pub(crate) fn of(entry: &'a Entry) -> Option<Self> {
        let own = &entry.matcher;
        let is_sent = |name: &str| SENT.contains(&name) || name.starts_with("x-forwarded-");
        let is_missed = entry.rule.grpc
            || !own.cookies.is_empty()
            || own.method.as_ref().is_some_and(|method| method != "OPTIONS")
            || own.headers.iter().any(|(name, _)| !is_sent(name));
        if !is_missed || !entry.rule.has_cors() {
            return None;
        }
        let mut matcher =
            Match { method: Some("OPTIONS".into()), cookies: Default::default(), ..own.clone() };
        matcher.headers.retain(|(name, _)| is_sent(name));
        let names = own.headers.iter().map(|(name, _)| name.as_str());
        let headers = names.filter(|name| !is_sent(name) && !UNASKED.contains(name)).collect();
        Some(Self { matcher, method: own.method.as_deref(), headers })
    }
}
