//! The schema of a BackendTrafficPolicy's `spec.responseOverride`.

use serde_json::{Value, json};

use crate::api::policy::StringMatch;

/// In bytes. Envoy holds a copy for each match that the policy covers.
pub(crate) const LARGEST_BODY: usize = 64 << 10;

words!(ResponseSource { All, Local, Backend });
words!(StatusMatchType { Value, Range });
words!(BodyType { Inline, ValueRef });
words!(RedirectPathType { ReplaceFullPath });
words!(
    #[serde(rename_all = "lowercase")]
    RedirectScheme { Http, Https }
);

/// For an object whose `type` is optional: `usual` goes with the default, and `field` with the `other`.
fn either(usual: &str, other: &str, field: &str) -> Value {
    let is_other = format!("(has(self.type) && self.type == '{other}')");
    json!([{
        "rule": format!("{is_other} == has(self.{field}) && {is_other} != has(self.{usual})"),
        "message": format!("set {usual}, or else {field} with type {other}"),
    }])
}

section! {
    #[schemars(extend("required" = ["match"], "x-kubernetes-validations" = [
        {"rule": "has(self.response) != has(self.redirect)", "message": "set one of response and redirect"},
    ]))]
    ResponseOverride {
        /// The responses to replace.
        r#match: ResponseMatch,
        /// Backend takes only a backend's responses, and Local only Envoy's own. The default is All.
        source: ResponseSource,
        /// The response to send instead.
        response: Replacement,
        /// Where to send the client instead.
        redirect: Redirect,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.statusCodes) || has(self.responseHeaders)", "message": "set statusCodes, responseHeaders or both"},
    ]))]
    ResponseMatch {
        /// Statuses, any of which must match.
        #[schemars(length(min = 1, max = 50))]
        status_codes: Vec<StatusMatch>,
        /// Headers, all of which must match.
        #[schemars(length(min = 1, max = 16))]
        response_headers: Vec<ResponseHeaderMatch>,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = either("value", "Range", "range")))]
    StatusMatch {
        /// The default is Value.
        r#type: StatusMatchType,
        /// One status.
        #[schemars(range(min = 200, max = 599))]
        value: i64,
        /// Several statuses.
        range: StatusRange,
    }
}

section! {
    #[schemars(extend("required" = ["start", "end"], "x-kubernetes-validations" = [
        {"rule": "self.start <= self.end", "message": "start must not be above end"},
    ]))]
    StatusRange {
        /// The first.
        #[schemars(range(min = 200, max = 599))]
        start: i64,
        /// The last.
        #[schemars(range(min = 200, max = 599))]
        end: i64,
    }
}

section! {
    #[schemars(extend("required" = ["name", "value"]))]
    ResponseHeaderMatch {
        /// The header's name.
        #[schemars(length(min = 1, max = 256))]
        name: String,
        /// What its value must match.
        value: StringMatch,
    }
}

section! {
    Replacement {
        /// By default the status of the response that is replaced.
        #[schemars(range(min = 200, max = 599))]
        status_code: i64,
        /// The default is text/plain.
        #[schemars(length(min = 1, max = 256))]
        content_type: String,
        /// Sent as it is written. By default there is none.
        body: ResponseBody,
        /// Its headers. It has none of the replaced response's.
        header: ResponseHeaders,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = either("inline", "ValueRef", "valueRef")))]
    ResponseBody {
        /// The default is Inline.
        r#type: BodyType,
        /// Up to 64 KiB of text.
        #[schemars(length(max = LARGEST_BODY))]
        inline: String,
        /// A ConfigMap in the policy's namespace. The body is its key response.body, or else its first key.
        value_ref: BodyReference,
    }
}

section! {
    #[schemars(extend("required" = ["kind", "name"]))]
    BodyReference {
        /// Empty, for the core group.
        #[schemars(extend("enum" = [""]))]
        group: String,
        /// ConfigMap.
        #[schemars(extend("enum" = ["ConfigMap"]))]
        kind: String,
        /// Its name.
        #[schemars(length(min = 1, max = 253))]
        name: String,
    }
}

section! {
    ResponseHeaders {
        /// Headers that replace any of the same name.
        #[schemars(length(max = 16))]
        set: Vec<ResponseHeader>,
        /// Headers that join any of the same name.
        #[schemars(length(max = 16))]
        add: Vec<ResponseHeader>,
    }
}

section! {
    #[schemars(extend("required" = ["name", "value"]))]
    ResponseHeader {
        /// Its name.
        #[schemars(length(min = 1, max = 256))]
        name: String,
        /// Its value.
        #[schemars(length(max = 4096))]
        value: String,
    }
}

section! {
    #[schemars(extend("required" = ["path"], "x-kubernetes-validations" = [
        {"rule": "has(self.hostname) || !has(self.scheme) && !has(self.port)", "message": "scheme and port need a hostname"},
    ]))]
    Redirect {
        /// By default the request's.
        scheme: RedirectScheme,
        /// By default the request's, with its port.
        #[schemars(length(min = 1, max = 253))]
        hostname: String,
        /// By default the scheme's.
        #[schemars(range(min = 1, max = 65535))]
        port: i64,
        /// The path.
        path: RedirectPath,
        /// The default is 302.
        #[schemars(extend("enum" = [301, 302, 303, 307, 308]))]
        status_code: i64,
    }
}

section! {
    #[schemars(extend("required" = ["type", "replaceFullPath"]))]
    RedirectPath {
        /// ReplaceFullPath.
        r#type: RedirectPathType,
        /// The path, with a query if need be.
        #[schemars(length(max = 1024), regex(pattern = "^/"))]
        replace_full_path: String,
    }
}
