//! The schema of `SecurityPolicy.spec.oidc`.

use super::{ObjectReference, ServiceReference, TOKEN};
use crate::api::{
    backend_traffic::Retry,
    policy::{Duration, StringMatchType},
};

words!(SameSite { Lax, Strict, None });

section! {
    OidcSpec {
        /// Where users log in. It is required.
        provider: OidcProviderSpec,
        /// The client's ID at the provider. Set this or clientIDRef.
        #[serde(rename = "clientID")]
        #[schemars(length(min = 1, max = 1024))]
        client_id: String,
        /// A Secret that has the client's ID under client-id.
        #[serde(rename = "clientIDRef")]
        client_id_ref: ObjectReference,
        /// A Secret that has the client's secret under client-secret. It is required. Changing the secret ends
        /// every session.
        client_secret: ObjectReference,
        /// Where the provider sends a user back to. A rule under this policy must match it. The default is
        /// %REQ(x-forwarded-proto)%://%REQ(:authority)%/oauth2/callback, and no other % is allowed.
        #[serde(rename = "redirectURL")]
        #[schemars(length(max = 1024))]
        redirect_url: String,
        /// The path that ends a session. A rule under this policy must match it. The default is /logout.
        #[schemars(length(max = 1024))]
        logout_path: String,
        /// The scopes to ask for, besides openid.
        #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
        scopes: Vec<String>,
        /// The resources to ask for, as in RFC 8707.
        #[schemars(length(max = 16), inner(length(min = 1, max = 1024)))]
        resources: Vec<String>,
        /// Requests without a session that get 401 instead of a redirect to the provider.
        deny_redirect: DenyRedirect,
        /// Sends the access token to the backend in Authorization, in place of the client's own header.
        forward_access_token: bool,
        /// Sends the ID token to the backend.
        #[serde(rename = "forwardIDToken")]
        forward_id_token: TokenForwarding,
        /// Lets a request that has a header in which jwt looks for a token skip the login. It needs a jwt that is
        /// neither optional nor failOpen.
        pass_through_auth_header: bool,
        /// Renews expired tokens with the refresh token. The default is true.
        refresh_token: bool,
        /// How long tokens last if the provider does not say. By default such a login fails.
        #[serde(rename = "defaultTokenTTL")]
        default_token_ttl: Duration,
        /// How long a refresh token is kept if it does not say itself. The default is 168h.
        #[serde(rename = "defaultRefreshTokenTTL")]
        default_refresh_token_ttl: Duration,
        /// How long a user has to log in. The default is 10m.
        #[serde(rename = "csrfTokenTTL")]
        csrf_token_ttl: Duration,
        /// The domain whose hosts all share a session. By default each host has its own.
        #[schemars(length(max = 253))]
        cookie_domain: String,
        /// Names for the cookies that hold the tokens.
        cookie_names: CookieNames,
        /// Attributes of the cookies.
        cookie_config: CookieConfig,
        /// Stores the tokens in the cookies as they are.
        disable_token_encryption: bool,
    }
}

section! {
    #[schemars(extend("required" = ["issuer"]))]
    OidcProviderSpec {
        /// The provider's issuer URL. Unless both authorizationEndpoint and tokenEndpoint are set, it must be one
        /// that the operator has Berth discover.
        #[schemars(length(min = 1, max = 1024))]
        issuer: String,
        /// The URL that users are sent to.
        #[schemars(length(max = 1024))]
        authorization_endpoint: String,
        /// The URL from which Envoy gets tokens. It may not lead to a loopback or link-local address.
        #[schemars(length(max = 1024))]
        token_endpoint: String,
        /// The URL that users are sent to when they log out.
        #[schemars(length(max = 1024))]
        end_session_endpoint: String,
        /// One Service to ask in place of the token endpoint's host. For https it needs a BackendTLSPolicy.
        #[schemars(length(max = 16))]
        backend_refs: Vec<ServiceReference>,
        /// How Envoy calls the token endpoint.
        backend_settings: FetchSettings,
    }
}

section! {
    FetchSettings {
        /// Tries a failed call again, by default after a 5xx, a reset or a failed connection. It takes neither
        /// httpStatusCodes nor perRetry.timeout.
        retry: Retry,
    }
}

section! {
    #[schemars(extend("required" = ["headers"]))]
    DenyRedirect {
        /// A request that matches any of these is not redirected.
        #[schemars(length(min = 1, max = 16))]
        headers: Vec<DenyRedirectHeader>,
    }
}

section! {
    #[schemars(extend("required" = ["name", "value"]))]
    DenyRedirectHeader {
        /// The header's name, or :path or :method.
        #[schemars(length(min = 1, max = 256))]
        name: String,
        /// How the value is compared. The default is Exact. A regular expression is RE2's, and must match the whole.
        r#type: StringMatchType,
        /// What to compare with.
        #[schemars(length(min = 1, max = 1024))]
        value: String,
    }
}

section! {
    #[schemars(extend("required" = ["header"]))]
    TokenForwarding {
        /// The header that gets the token, after "Bearer " if it is Authorization. A client's own is removed.
        #[schemars(regex(pattern = TOKEN), length(max = 256))]
        header: String,
    }
}

section! {
    CookieNames {
        /// The default is AccessToken- and a suffix that stands for the policy.
        #[schemars(regex(pattern = TOKEN), length(max = 256))]
        access_token: String,
        /// The default is IdToken- and that suffix.
        #[schemars(regex(pattern = TOKEN), length(max = 256))]
        id_token: String,
    }
}

section! {
    CookieConfig {
        /// By default the cookies have no SameSite attribute.
        same_site: SameSite,
    }
}

impl OidcProviderSpec {
    /// The issuer, if some endpoint has to come from its discovery document.
    pub(crate) fn issuer_to_discover(&self) -> Option<&str> {
        let is_complete = self.authorization_endpoint.is_some() && self.token_endpoint.is_some();
        self.issuer.as_deref().filter(|_| !is_complete)
    }
}
