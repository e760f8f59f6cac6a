//! The rules of HTTPRoutes and GRPCRoutes.

pub mod affinity;
pub(crate) mod preflight;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use self::affinity::Session;
use super::{
    Backend, Weighted,
    policy::Policies,
    route_filter::{Credential, DirectResponse, HostEdit, HostSource, Substitution},
    security::ExtAuth,
    traffic::SMALL_BODY,
};
use crate::base::key::ObjectKey;

/// Envoy rejects a regex whose RE2 program is larger.
pub(crate) const RE2_MAX_PROGRAM_SIZE: u32 = 32_768;

/// Fractions are in millionths.
pub(crate) const WHOLE: u32 = 1_000_000;

/// One match, and the rule that it leads to.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub matcher: Match,
    pub rank: Rank,
    pub rule: Arc<Rule>,
}

impl Entry {
    /// The same match, answered with an error for the sake of a guarded rule that is not served.
    pub(crate) fn closed(&self) -> Self {
        let Rule { name, position, grpc, .. } = &*self.rule;
        let rule = Rule {
            name: name.clone(),
            position: *position,
            grpc: *grpc,
            closed_for_another: true,
            ..Rule::default()
        };
        Self { rule: Arc::new(rule), ..self.clone() }
    }
}

/// Precedence among the matches of one hostname: the greater comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Http {
        path: PathRank,
        method: bool,
        headers: usize,
        query: usize,
    },
    /// These match only gRPC requests, so they can come before every HTTPRoute's.
    Grpc {
        service: usize,
        method: usize,
        headers: usize,
    },
}

impl Rank {
    /// Each cookie counts as a header.
    pub(crate) fn with_cookies(mut self, count: usize) -> Self {
        let (Self::Http { headers, .. } | Self::Grpc { headers, .. }) = &mut self;
        *headers += count;
        self
    }
}

/// Each with the number of characters, where that matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathRank {
    Prefix(usize),
    Regex(usize),
    Exact,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Match {
    pub path: Path,
    pub method: Option<String>,
    pub headers: Vec<(String, Text)>,
    pub query: Vec<(String, Text)>,
    pub cookies: Cookies,
}

/// All the matches of a rule share them.
pub type Cookies = Arc<[(String, Text)]>;

#[derive(Debug, Clone, PartialEq)]
pub enum Path {
    Exact(String),
    /// Whole segments, with no slash at the end: empty for every path.
    Prefix(String),
    Regex(Regex),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Text {
    Exact(String),
    Regex(Regex),
}

impl Match {
    pub(crate) fn regexes(&self) -> impl Iterator<Item = &Regex> {
        let path = if let Path::Regex(pattern) = &self.path { Some(pattern) } else { None };
        path.into_iter().chain(self.values().filter_map(|(_, text)| text.regex()))
    }

    /// Its conditions on headers, query parameters and cookies.
    pub(crate) fn values(&self) -> impl Iterator<Item = &(String, Text)> {
        self.headers.iter().chain(&self.query).chain(&*self.cookies)
    }
}

impl Text {
    pub fn regex(&self) -> Option<&Regex> {
        if let Self::Regex(pattern) = self { Some(pattern) } else { None }
    }
}

/// Valid in RE2.
#[derive(Debug, Clone)]
pub struct Regex {
    pub pattern: String,
    /// An estimate of the instructions that it compiles to.
    pub size: usize,
    /// Its characters and classes, with repetitions written out.
    pub atoms: usize,
    /// Its matches anywhere in a text are replaced. Otherwise it must match the whole.
    pub replaces: bool,
    /// Filled in when it is first asked for, since that takes time.
    pub work: Arc<OnceLock<RegexWork>>,
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }
}

/// The most that a pattern costs an Envoy. Times are in nanoseconds.
#[derive(Debug, Clone)]
pub struct RegexWork {
    /// What every text that it reads far into starts with.
    pub prefix: Box<[u8]>,
    /// The most bytes that it reads, if there is a bound.
    pub longest: Option<usize>,
    pub per_byte: usize,
    /// The time to build all of its automaton, and the bytes that this then takes.
    pub build: usize,
    pub memory: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rule {
    /// Its own name, or else its position. It names no resource.
    pub name: String,
    /// In `spec.rules`.
    pub position: usize,
    pub grpc: bool,
    /// It only keeps the requests of a guarded rule that is not served from broader rules. With how their paths start.
    pub placeholder: Option<Box<str>>,
    /// It is closed because no placeholder comes before it for a guarded rule, and it must cost no more than it did.
    pub closed_for_another: bool,
    pub filters: Filters,
    /// With none, and no redirect or response, the rule answers with an error.
    pub destinations: Vec<Destination>,
    /// Zero is no limit, whatever a policy sets.
    pub request_timeout: Option<Duration>,
    pub backend_timeout: Option<Duration>,
    pub retry: Option<Box<Retry>>,
    pub session: Option<Box<Session>>,
    pub policies: Policies,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    pub share: Weighted,
    /// The rule's filters followed by the backend's, if it has any of its own.
    pub filters: Option<Box<Filters>>,
}

impl Rule {
    pub(crate) fn mirrors(&self) -> impl Iterator<Item = &Mirror> {
        let own = self.destinations.iter().filter_map(|destination| destination.filters.as_deref());
        own.chain([&self.filters]).flat_map(|filters| &filters.mirrors)
    }

    pub fn backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        let shares = self.destinations.iter().filter_map(|destination| destination.share.backend.as_ref());
        let asked = self.filters.external_auth.iter().map(|external| &external.backend);
        shares.chain(self.mirrors().map(|mirror| &mirror.backend)).chain(asked)
    }

    /// The most that its policies and filters read of one request's body, if that is not small.
    pub(crate) fn large_body(&self) -> Option<u32> {
        let own = self.filters.external_auth.as_ref().and_then(|external| external.max_body);
        own.filter(|bytes| *bytes > SMALL_BODY).max(self.policies.large_body())
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filters {
    /// In the order in which they apply.
    pub request_headers: Vec<HeaderEdit>,
    pub response_headers: Vec<HeaderEdit>,
    pub redirect: Option<Box<Redirect>>,
    pub response: Option<DirectResponse>,
    pub host_rewrite: Option<HostEdit>,
    pub path_rewrite: Option<PathEdit>,
    pub mirrors: Vec<Mirror>,
    pub cors: Option<Box<Cors>>,
    /// Always the rule's own. Over HTTP with no `backend_headers`, the backend gets all of the answer's.
    pub external_auth: Option<Arc<ExtAuth>>,
    /// The backends of its destinations have it too.
    pub credential: Option<Arc<Credential>>,
    /// The HTTPRouteFilter from which the rule's matches have their cookies.
    pub cookie_filter: Option<ObjectKey>,
}

impl Filters {
    pub(crate) fn substitutions(&self) -> impl Iterator<Item = &Substitution> {
        let path = if let Some(PathEdit::Regex(edit)) = &self.path_rewrite { Some(edit) } else { None };
        let source = self.host_rewrite.as_ref().map(|edit| &edit.source);
        let host = if let Some(HostSource::Path(edit)) = source { Some(edit) } else { None };
        path.into_iter().chain(host).map(Box::as_ref)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct HeaderEdit {
    /// In lower case.
    pub name: String,
    pub action: HeaderAction,
}

#[derive(Debug, Clone, PartialEq)]
pub enum HeaderAction {
    Set(String),
    Add(String),
    Remove,
}

#[derive(Debug, Clone, PartialEq)]
pub enum PathEdit {
    Full(String),
    /// Replaces a [`Path::Prefix`], and has the same form.
    Prefix(String),
    Regex(Box<Substitution>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Redirect {
    pub scheme: Option<Scheme>,
    pub hostname: Option<String>,
    pub port: Option<u16>,
    pub path: Option<PathEdit>,
    /// 301, 302, 303, 307 or 308.
    pub status: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Http, Self::Https].into_iter().find(|scheme| scheme.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub(crate) fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Mirror {
    pub backend: Arc<Backend>,
    /// Above zero, and at most [`WHOLE`].
    pub fraction: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cors {
    pub origins: Vec<Text>,
    pub credentials: bool,
    /// Each of these is the value of a header.
    pub methods: String,
    pub headers: String,
    pub expose: String,
    pub max_age: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Retry {
    /// Above zero.
    pub attempts: u32,
    pub codes: Vec<u32>,
    pub backoff: Option<Duration>,
}
