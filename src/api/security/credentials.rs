//! The schema of `SecurityPolicy.spec.basicAuth` and `apiKeyAuth`.

use super::{ObjectReference, TOKEN};

section! {
    #[schemars(extend("required" = ["users"]))]
    BasicAuthSpec {
        /// A Secret whose key .htpasswd, or else auth, has a line USER:{SHA}HASH for each user, as `htpasswd -s` writes them.
        users: ObjectReference,
        /// The header that tells the backend the user's name.
        #[schemars(regex(pattern = TOKEN), length(max = 256))]
        forward_username_header: String,
    }
}

section! {
    #[schemars(extend("required" = ["credentialRefs", "extractFrom"]))]
    ApiKeyAuthSpec {
        /// Secrets in which each key is a client's name and its value the client's API key. A client that is in
        /// several has the API key of the first.
        #[schemars(length(min = 1, max = 64))]
        credential_refs: Vec<ObjectReference>,
        /// Where a request has its API key. The first place that has one counts.
        #[schemars(length(min = 1, max = 16))]
        extract_from: Vec<KeySourceSpec>,
        /// The header that tells the backend the client's name.
        #[serde(rename = "forwardClientIDHeader")]
        #[schemars(regex(pattern = TOKEN), length(max = 256))]
        forward_client_id_header: String,
        /// Removes the API key before the request goes to the backend.
        sanitize: bool,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "[has(self.headers), has(self.params), has(self.cookies)].exists_one(set, set)",
        "message": "set exactly one of headers, params and cookies",
    }]))]
    KeySourceSpec {
        /// Names of headers. A leading "Bearer " is not part of the key.
        #[schemars(length(min = 1, max = 16), inner(regex(pattern = TOKEN), length(max = 256)))]
        headers: Vec<String>,
        /// Names of query parameters.
        #[schemars(length(min = 1, max = 16), inner(regex(pattern = TOKEN), length(max = 256)))]
        params: Vec<String>,
        /// Names of cookies.
        #[schemars(length(min = 1, max = 16), inner(regex(pattern = TOKEN), length(max = 256)))]
        cookies: Vec<String>,
    }
}
