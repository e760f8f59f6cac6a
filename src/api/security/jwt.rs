//! The schema of `SecurityPolicy.spec.jwt`.

use super::{FetchSettings, ObjectReference, ServiceReference, TOKEN};
use crate::api::{policy::Duration, secret::Concealed};

words!(LocalJwksType { Inline, ValueRef });

section! {
    #[schemars(extend("required" = ["providers"], "x-kubernetes-validations" = [
        {"rule": "!(has(self.optional) && has(self.failOpen))", "message": "set optional or failOpen, not both"},
        {
            "rule": "self.providers.all(p, self.providers.exists_one(q, q.name == p.name))",
            "message": "each provider needs a name of its own",
        },
    ]))]
    JwtSpec {
        /// A token is valid if any of these verifies it.
        #[schemars(length(min = 1, max = 16))]
        providers: Vec<JwtProviderSpec>,
        /// Lets a request without a token pass. One with an invalid token is still refused.
        optional: bool,
        /// Lets a request pass whether its token is valid, invalid or missing. Only a valid one has claims.
        fail_open: bool,
    }
}

section! {
    #[schemars(extend("required" = ["name"], "x-kubernetes-validations" = [{
        "rule": "has(self.remoteJWKS) != has(self.localJWKS)",
        "message": "set exactly one of remoteJWKS and localJWKS",
    }]))]
    JwtProviderSpec {
        /// What authorization rules call it.
        #[schemars(length(min = 1, max = 253))]
        name: String,
        /// The token's iss claim. By default any.
        #[schemars(length(max = 253))]
        issuer: String,
        /// The token's aud claim must have one of these. By default it is not checked.
        #[schemars(length(max = 8), inner(length(min = 1, max = 1024)))]
        audiences: Vec<String>,
        /// Keys that Envoy fetches.
        #[serde(rename = "remoteJWKS")]
        remote_jwks: RemoteJwksSpec,
        /// Keys in the policy or in a ConfigMap.
        #[serde(rename = "localJWKS")]
        local_jwks: LocalJwksSpec,
        /// Claims to pass to the backend. A client's own headers of these names are removed.
        #[schemars(length(max = 64))]
        claim_to_headers: Vec<ClaimToHeader>,
        /// Picks the rule again once the headers are set. A rule with other policies or filters then answers 403.
        recompute_route: bool,
        /// Where a request has its token. By default after "Bearer " in Authorization, or in the query
        /// parameter access_token.
        extract_from: TokenSources,
    }
}

section! {
    #[schemars(extend("required" = ["uri"]))]
    RemoteJwksSpec {
        /// The https or http URL of a JSON Web Key Set. It may not lead to a loopback or link-local address.
        #[schemars(regex(pattern = "^https?://"), length(max = 253))]
        uri: String,
        /// One Service to ask in place of the URL's host. For https it needs a BackendTLSPolicy.
        #[schemars(length(max = 16))]
        backend_refs: Vec<ServiceReference>,
        /// How long Envoy keeps the keys: at least 1s. The default is 5m.
        cache_duration: Duration,
        /// How long Envoy waits to fetch again after a failure: at least 1s, which is the default.
        failed_refetch_duration: Duration,
        /// How Envoy fetches the keys.
        backend_settings: FetchSettings,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.type) && self.type == 'ValueRef' ? has(self.valueRef) && !has(self.inline) : has(self.inline) && !has(self.valueRef)",
        "message": "type Inline, the default, takes inline, and type ValueRef takes valueRef",
    }]))]
    LocalJwksSpec {
        /// Which of the two fields is set. The default is Inline.
        r#type: LocalJwksType,
        /// A JSON Web Key Set.
        #[schemars(with = "Option<String>", length(max = 65536))]
        inline: Concealed<String>,
        /// A ConfigMap, or with that kind a Secret, that has a JSON Web Key Set under jwks, or else under its
        /// first key.
        value_ref: ObjectReference,
    }
}

section! {
    #[schemars(extend("required" = ["claim", "header"]))]
    ClaimToHeader {
        /// The claim's name, with dots between the levels of a nested one.
        #[schemars(length(min = 1, max = 253))]
        claim: String,
        /// The header that gets its value.
        #[schemars(regex(pattern = TOKEN), length(max = 256))]
        header: String,
    }
}

section! {
    TokenSources {
        /// Headers that may have a token.
        #[schemars(length(max = 16))]
        headers: Vec<TokenHeader>,
        /// Names of cookies.
        #[schemars(length(max = 16), inner(regex(pattern = TOKEN), length(max = 256)))]
        cookies: Vec<String>,
        /// Names of query parameters.
        #[schemars(length(max = 16), inner(regex(pattern = TOKEN), length(max = 256)))]
        params: Vec<String>,
    }
}

section! {
    #[schemars(extend("required" = ["name"]))]
    TokenHeader {
        /// The header's name.
        #[schemars(regex(pattern = TOKEN), length(max = 256))]
        name: String,
        /// What comes before the token, such as "Bearer ".
        #[schemars(length(max = 256))]
        value_prefix: String,
    }
}
