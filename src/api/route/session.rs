//! A rule's `sessionPersistence`, in the shape of Gateway API v1.7 and in that of the versions before it.

use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionPersistence {
    /// `Cookie` if absent.
    pub r#type: Option<String>,
    pub absolute_timeout: Option<String>,
    #[serde(alias = "cookieConfig")]
    pub cookie: SessionCookie,
    pub header: SessionHeader,
    /// Up to v1.6, the name of the cookie or the header.
    pub session_name: Option<String>,
    /// Only in v1.5.
    pub idle_timeout: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionCookie {
    pub name: Option<String>,
    /// `/` if absent.
    pub path: Option<String>,
    /// `Session` if absent.
    pub lifetime_type: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SessionHeader {
    pub name: Option<String>,
}
