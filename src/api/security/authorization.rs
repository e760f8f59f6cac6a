//! The schema of `SecurityPolicy.spec.authorization`.

use super::TOKEN;

words!(AuthorizationAction { Allow, Deny });
words!(ClaimValueType { String, StringArray });
words!(PathMatchType { Exact, PathPrefix, RegularExpression });

section! {
    AuthorizationSpec {
        /// The first rule that matches a request decides.
        #[schemars(length(max = 128))]
        rules: Vec<AuthorizationRule>,
        /// For a request that no rule matches. The default is Deny.
        default_action: AuthorizationAction,
    }
}

section! {
    #[schemars(extend("required" = ["action"]))]
    AuthorizationRule {
        /// A label for readers.
        #[schemars(length(min = 1, max = 253))]
        name: String,
        /// Allow, or Deny, which answers 403.
        action: AuthorizationAction,
        /// Who sends the request. All its fields must match. By default anybody.
        principal: PrincipalSpec,
        /// What the request does. By default anything.
        operation: OperationSpec,
        /// Comparisons joined by &&. Each takes request.method, host, path, url_path or headers['NAME'], and then
        /// == 'TEXT', .startsWith('TEXT') or .endsWith('TEXT'). No other CEL is supported.
        #[schemars(length(min = 1, max = 4096))]
        cel: String,
    }
}

section! {
    #[schemars(extend("minProperties" = 1))]
    PrincipalSpec {
        /// The client's address must be in one of these blocks. A ClientTrafficPolicy says how it is found.
        #[serde(rename = "clientCIDRs")]
        #[schemars(length(min = 1, max = 1024), inner(regex(pattern = "^[0-9A-Fa-f:.]+/[0-9]{1,3}$"), length(max = 49)))]
        client_cidrs: Vec<String>,
        /// What a verified token must say.
        jwt: JwtPrincipal,
        /// Headers, all of which must match.
        #[schemars(length(min = 1, max = 256))]
        headers: Vec<HeaderPrincipal>,
    }
}

section! {
    #[schemars(extend("required" = ["name", "values"]))]
    HeaderPrincipal {
        /// The header's name.
        #[schemars(regex(pattern = TOKEN), length(max = 256))]
        name: String,
        /// Its value must be exactly one of these.
        #[schemars(length(min = 1, max = 256), inner(length(max = 4096)))]
        values: Vec<String>,
    }
}

section! {
    #[schemars(extend("required" = ["provider"], "x-kubernetes-validations" = [
        {"rule": "has(self.claims) || has(self.scopes)", "message": "set claims, scopes or both"},
    ]))]
    JwtPrincipal {
        /// The name of the provider, in this policy's jwt, that must have verified the token.
        #[schemars(length(min = 1, max = 253))]
        provider: String,
        /// Claims, all of which must match.
        #[schemars(length(min = 1, max = 16))]
        claims: Vec<ClaimSpec>,
        /// Scopes, all of which must be in the claim scope or scp.
        #[schemars(length(min = 1, max = 16), inner(length(min = 1, max = 253)))]
        scopes: Vec<String>,
    }
}

section! {
    #[schemars(extend("required" = ["name", "values"]))]
    ClaimSpec {
        /// The claim's name, with dots between the levels of a nested one.
        #[schemars(length(min = 1, max = 253))]
        name: String,
        /// String, the default, or StringArray for a list, any of whose items may match.
        value_type: ClaimValueType,
        /// It must be exactly one of these.
        #[schemars(length(min = 1, max = 128), inner(length(max = 4096)))]
        values: Vec<String>,
    }
}

section! {
    #[schemars(extend("minProperties" = 1))]
    OperationSpec {
        /// The request's method must be one of these.
        #[schemars(length(min = 1, max = 16), inner(regex(pattern = "^[A-Z-]+$"), length(max = 32)))]
        methods: Vec<String>,
        /// The request's path, without the query and before any rewrite.
        path: PathSpec,
    }
}

section! {
    #[schemars(extend("required" = ["value"]))]
    PathSpec {
        /// PathPrefix, the default, matches whole segments. A RegularExpression, in RE2's syntax, must match all
        /// of the path.
        r#type: PathMatchType,
        /// The path or the expression.
        #[schemars(length(min = 1, max = 1024))]
        value: String,
        /// Matches every other path instead.
        invert: bool,
    }
}
