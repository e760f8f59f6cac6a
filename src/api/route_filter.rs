//! `HTTPRouteFilter`, which a route's `ExtensionRef` filter names, as its author wrote it.
//!
//! The CRD is generated from these types, and their comments are its descriptions.

use std::sync::Arc;

use serde_json::Value;

use super::{
    DecodeError, Spec,
    backend_traffic::{ResponseBody, ResponseHeaders},
    field,
    security::ObjectReference,
};

/// In bytes of JSON, without a body. Each rule that names the filter has a copy.
const LARGEST: usize = 16 << 10;

#[derive(Debug, Clone, PartialEq)]
pub struct HttpRouteFilter {
    /// Without the inline body.
    pub(crate) spec: RouteFilterSpec,
    /// All the rules that name the filter share it.
    pub(crate) inline_body: Option<Arc<[u8]>>,
}

impl Spec for HttpRouteFilter {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        let mut spec: RouteFilterSpec = field(object, "spec")?;
        let body = spec.direct_response.as_mut().and_then(|response| response.body.as_mut());
        let inline_body = body.and_then(|body| body.inline.take()).map(|text| text.into_bytes().into());
        if !serde_json::to_vec(&spec).is_ok_and(|text| text.len() <= LARGEST) {
            let cause = format!("has more than {LARGEST} bytes beside its body");
            return Err(DecodeError { field: "spec".into(), cause });
        }
        Ok(Self { spec, inline_body })
    }
}

words!(PathRewriteType { ReplaceRegexMatch });
words!(HostRewriteType { Header, Backend, PathRegex });
words!(CookieMatchType { Exact, RegularExpression });

section! {
    /// What a rule of an HTTPRoute or a GRPCRoute in this namespace does if its ExtensionRef filter names this.
    RouteFilterSpec {
        /// Changes the path or the Host that the backend gets.
        url_rewrite: UrlRewrite,
        /// Answers in place of the backends.
        direct_response: DirectResponse,
        /// Sends the backends a header whose value is in a Secret.
        credential_injection: CredentialInjection,
        /// A request must meet one of these, as well as one of the rule's own matches.
        #[schemars(length(max = 8))]
        matches: Vec<FilterMatch>,
    }
}

section! {
    UrlRewrite {
        /// Where the new Host comes from.
        hostname: HostRewrite,
        /// How the path changes. The query stays.
        path: PathRewrite,
        /// Adds the client's Host to X-Forwarded-Host when hostname changes it. The default is true.
        append_x_forwarded_host: bool,
    }
}

section! {
    #[schemars(extend("required" = ["type"], "x-kubernetes-validations" = [
        {"rule": "(self.type == 'Header') == has(self.header)", "message": "header goes with type Header"},
        {"rule": "(self.type == 'PathRegex') == has(self.pathRegex)", "message": "pathRegex goes with type PathRegex"},
    ]))]
    HostRewrite {
        /// A header of the request, the name of the Backend's endpoint that is chosen, or the path.
        r#type: HostRewriteType,
        /// The header's name. A request without it keeps its Host.
        #[schemars(length(min = 1, max = 256))]
        header: String,
        /// The Host is what the path becomes after this replacement. The path itself stays.
        path_regex: RegexReplacement,
    }
}

section! {
    #[schemars(extend("required" = ["type", "replaceRegexMatch"]))]
    PathRewrite {
        /// ReplaceRegexMatch.
        r#type: PathRewriteType,
        /// Replaces each part of the path that a regular expression matches.
        replace_regex_match: RegexReplacement,
    }
}

section! {
    #[schemars(extend("required" = ["pattern", "substitution"]))]
    RegexReplacement {
        /// A regular expression of RE2. It need not match the whole path.
        #[schemars(length(min = 1, max = 1024))]
        pattern: String,
        /// What each match becomes. \1 to \9 stand for the pattern's groups, and \0 for the match.
        #[schemars(length(max = 1024))]
        substitution: String,
    }
}

section! {
    DirectResponse {
        /// The default is 200, which a GRPCRoute cannot use.
        #[schemars(range(min = 200, max = 599))]
        status_code: i64,
        /// The default is text/plain.
        #[schemars(length(min = 1, max = 256))]
        content_type: String,
        /// Sent as it is written. By default there is none.
        body: ResponseBody,
        /// Its headers.
        header: ResponseHeaders,
    }
}

section! {
    #[schemars(extend("required" = ["credential"]))]
    CredentialInjection {
        /// The default is Authorization.
        #[schemars(length(min = 1, max = 256))]
        header: String,
        /// Replaces the header if the request has it already. The default is false.
        overwrite: bool,
        /// The header's value.
        credential: InjectedCredential,
    }
}

section! {
    #[schemars(extend("required" = ["valueRef"]))]
    InjectedCredential {
        /// A Secret whose key `credential` has the whole value, such as `Bearer TOKEN`.
        value_ref: ObjectReference,
    }
}

section! {
    #[schemars(extend("required" = ["cookies"]))]
    FilterMatch {
        /// The request must have all of these.
        #[schemars(length(min = 1, max = 16))]
        cookies: Vec<CookieMatch>,
    }
}

section! {
    #[schemars(extend("required" = ["name", "value"]))]
    CookieMatch {
        /// The default is Exact. A regular expression is RE2's, and must match the whole value.
        r#type: CookieMatchType,
        /// The cookie's name.
        #[schemars(length(min = 1, max = 256))]
        name: String,
        /// What to compare its value with.
        #[schemars(length(min = 1, max = 4096))]
        value: String,
    }
}
