//! What a `SecurityPolicy` asks for, as its author wrote it. The comments are the CRD's descriptions.
//!
//! A policy that the API server refuses protects nothing, whereas an invalid one closes its routes. So no rule
//! here refuses what Envoy Gateway takes only because Berth lacks it: `resolve` does that.

mod authorization;
mod credentials;
mod csrf;
mod ext_auth;
mod ext_proc;
pub(crate) mod issuer;
mod jwt;
mod oidc;

pub(crate) use authorization::*;
pub(crate) use credentials::*;
pub(crate) use csrf::*;
pub(crate) use ext_auth::*;
pub(crate) use ext_proc::*;
pub(crate) use jwt::*;
pub(crate) use oidc::*;

use super::{policy::Duration, reference::Reference};

/// The name of a header, a cookie, a query parameter or a method.
const TOKEN: &str = "^[A-Za-z0-9!#$%&'*+.^_`|~-]+$";
const ORIGIN: &str = r"^(\*|[A-Za-z][A-Za-z0-9+.-]*://(\*|(\*\.)?[A-Za-z0-9.-]+)(:[0-9]{1,5})?)$";

section! {
    /// Who may reach the routes of a target. If it is invalid, or has a field that Berth lacks, they answer 500.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.jwt) || has(self.mergeType) || !has(self.authorization) || !has(self.authorization.rules) || !self.authorization.rules.exists(r, has(r.principal) && has(r.principal.jwt))",
        "message": "a rule with a jwt principal needs jwt in the same policy",
    }]))]
    SecuritySpec {
        /// Which other origins' pages may call the routes from a browser.
        cors: CorsSpec,
        /// Has users log in at an OpenID provider.
        oidc: OidcSpec,
        /// Refuses a POST, PUT, PATCH or DELETE that comes from another origin's page.
        csrf: CsrfSpec,
        /// Requires a JSON Web Token.
        jwt: JwtSpec,
        /// Requires an API key.
        api_key_auth: ApiKeyAuthSpec,
        /// Requires a user name and a password.
        basic_auth: BasicAuthSpec,
        /// Asks a service about each request.
        ext_auth: ExtAuthSpec,
        /// Allows or denies by address, claims, headers, method and path.
        authorization: AuthorizationSpec,
    }
}

section! {
    CorsSpec {
        /// Origins such as https://example.com or https://*.example.com, or * for all.
        #[schemars(length(max = 256), inner(regex(pattern = ORIGIN), length(max = 253)))]
        allow_origins: Vec<String>,
        /// The methods that a page may use, or * for all.
        #[schemars(length(max = 16), inner(regex(pattern = TOKEN), length(max = 256)))]
        allow_methods: Vec<String>,
        /// The headers that a page may send, or * for all.
        #[schemars(length(max = 64), inner(regex(pattern = TOKEN), length(max = 256)))]
        allow_headers: Vec<String>,
        /// The headers of a response that a page may read.
        #[schemars(length(max = 64), inner(regex(pattern = TOKEN), length(max = 256)))]
        expose_headers: Vec<String>,
        /// How long a browser may keep the answer to a preflight request. The default is 5s.
        max_age: Duration,
        /// Lets a page send cookies and other credentials.
        allow_credentials: bool,
    }
}

section! {
    #[schemars(extend("required" = ["name"]))]
    ObjectReference {
        /// The API group, which is empty for the kinds that are supported.
        #[schemars(length(max = 253))]
        group: String,
        /// The kind, if it is not the one that the field expects.
        #[schemars(length(max = 63))]
        kind: String,
        /// By default the policy's own. Another needs a ReferenceGrant there.
        #[schemars(length(min = 1, max = 63))]
        namespace: String,
        /// The object's name.
        #[schemars(length(min = 1, max = 253))]
        name: String,
    }
}

section! {
    #[schemars(extend("required" = ["name"]))]
    ServiceReference {
        /// The API group, which is empty for a Service and berth.dev for a Backend.
        #[schemars(length(max = 253))]
        group: String,
        /// Service, the default, or Backend.
        #[schemars(length(max = 63))]
        kind: String,
        /// By default the policy's own. Another needs a ReferenceGrant there.
        #[schemars(length(min = 1, max = 63))]
        namespace: String,
        /// Its name.
        #[schemars(length(min = 1, max = 253))]
        name: String,
        /// A Service's port.
        #[schemars(range(min = 1, max = 65535))]
        port: i32,
    }
}

impl From<&ObjectReference> for Reference {
    fn from(written: &ObjectReference) -> Self {
        let ObjectReference { group, kind, namespace, name } = written.clone();
        Self {
            group: group.unwrap_or_default(),
            kind,
            namespace,
            name: name.unwrap_or_default(),
            ..Self::default()
        }
    }
}

impl From<&ServiceReference> for Reference {
    fn from(written: &ServiceReference) -> Self {
        let ServiceReference { group, kind, namespace, name, port } = written.clone();
        Self { port: port.map(i64::from), ..Self::from(&ObjectReference { group, kind, namespace, name }) }
    }
}
