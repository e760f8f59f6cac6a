//! The login at an OpenID provider that a SecurityPolicy requires.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;

use super::Remote;
use crate::{
    api::{secret::Concealed, security::SameSite},
    base::digest::digest,
    translate::model::{policy::TextMatch, traffic::Retry},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Oidc {
    /// The policy that wrote it, and that one's UID.
    pub policy: String,
    pub uid: Concealed<String>,
    pub issuer: String,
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
    pub access_token: Option<String>,
    pub id_token: Option<String>,
    pub domain: Option<String>,
    pub(crate) same_site: Option<SameSite>,
    pub encrypts_tokens: bool,
}

impl Oidc {
    /// It names the secrets, so that during an edit one provider is never sent the secret for another.
    pub(crate) fn id(&self) -> u64 {
        digest([&self.policy, &self.issuer, &self.client_id])
    }

    /// Keeps the cookies' names apart from those that have another key. `namespace` is the Gateway's.
    pub(crate) fn cookie_suffix(&self, namespace: &str) -> String {
        format!("{:08x}", digest([&self.policy, namespace]) >> 32)
    }

    /// Signs and encrypts the cookies. Every replica derives the same, and changing how would end every session.
    ///
    /// The UID is random, and other namespaces cannot read it. So a tenant that has the client's secret, or its own
    /// Gateway's key under a class's policy, cannot work out another's key. Nor can anybody test guesses at the
    /// secret against a cookie.
    pub(crate) fn cookie_key(&self, namespace: &str) -> String {
        let mut mac =
            hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, self.client_secret.0.as_bytes()));
        for part in
            ["berth.dev/oidc-cookies/v1", &self.uid.0, &self.policy, &self.issuer, &self.client_id, namespace]
        {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part.as_bytes());
        }
        STANDARD.encode(mac.sign())
    }
}
