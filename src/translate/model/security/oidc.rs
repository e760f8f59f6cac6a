//! The login at an OpenID provider that a SecurityPolicy requires.

use std::time::Duration;

use super::Remote;
use crate::{
    api::{secret::Concealed, security::SameSite},
    translate::model::{policy::TextMatch, traffic::Retry},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Oidc {
    /// Stands for the policy, its provider and its client. It names the secrets, so that during an edit one
    /// provider is never sent the secret for another.
    pub id: u64,
    pub authorization_endpoint: String,
    pub token_endpoint: Remote,
    pub end_session_endpoint: Option<String>,
    /// Of calls to the token endpoint.
    pub retry: Option<Retry>,
    pub client_id: String,
    pub client_secret: Concealed<String>,
    /// A format of Envoy's.
    pub redirect_url: String,
    pub redirect_path: String,
    pub logout_path: String,
    /// With `openid`.
    pub scopes: Vec<String>,
    pub resources: Vec<String>,
    /// A request that matches any of these gets 401 in place of a redirect.
    pub never_redirected: Vec<(String, TextMatch)>,
    /// A request skips the login if any of these headers starts with its prefix, which may be empty.
    pub left_to_jwt: Vec<(String, String)>,
    pub forwards_access_token: bool,
    pub id_token_header: Option<String>,
    pub refreshes: bool,
    pub token_lifetime: Option<Duration>,
    pub refresh_token_lifetime: Option<Duration>,
    pub login_lifetime: Option<Duration>,
    pub cookies: Cookies,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cookies {
    /// Signs and encrypts them.
    pub key: Concealed<String>,
    /// Keeps their names apart from those of another policy on the same host.
    pub suffix: String,
    pub access_token: Option<String>,
    pub id_token: Option<String>,
    pub domain: Option<String>,
    pub(crate) same_site: Option<SameSite>,
    pub encrypts_tokens: bool,
}
