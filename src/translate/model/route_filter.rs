//! What an HTTPRouteFilter adds to a rule.

use std::sync::Arc;

use crate::api::secret::Concealed;

use super::http::Regex;

/// Replaces each match of a pattern in a path.
#[derive(Debug, Clone, PartialEq)]
pub struct Substitution {
    pub regex: Regex,
    /// In RE2's form: each backslash is followed by another, or by the number of a group that the pattern has.
    pub template: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HostEdit {
    pub source: HostSource,
    /// The client's own is added to `x-forwarded-host`.
    pub forwards_original: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum HostSource {
    Literal(String),
    /// In lower case.
    Header(String),
    /// The hostname of the endpoint that is chosen, if it has one.
    Endpoint,
    Path(Box<Substitution>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct DirectResponse {
    pub status: u16,
    pub body: Option<Arc<[u8]>>,
}

/// A header that a backend's cluster adds, so that neither a route table nor a mirror has it.
#[derive(Debug, Clone, PartialEq)]
pub struct Credential {
    /// `NAMESPACE/NAME` of its HTTPRouteFilter.
    pub name: String,
    /// In lower case.
    pub header: String,
    pub overwrites: bool,
    /// Without the white space around it, it is valid in a header.
    pub value: Concealed<Arc<[u8]>>,
}
