//! Resolves a route's `ExternalAuth` filter into the model that a SecurityPolicy's `extAuth` has.

use super::{
    FRAME,
    ext_auth::{self, DEFAULT_TIMEOUT, LARGEST_BODY, path_prefix},
    header_name, identity_header,
};
use crate::{
    api::filter::ExternalAuth,
    translate::{
        model::{
            BackendProtocol,
            security::{AuthProtocol, ExtAuth},
        },
        resolve::{
            backend::Backends,
            fault::{At, Fault, Reason, each},
            values,
        },
    },
};

/// `field` is the filter's.
pub(crate) fn auth_filter(
    spec: &ExternalAuth,
    field: &str,
    backends: &mut Backends,
) -> Result<ExtAuth, Fault> {
    let (name, speaks, sent) = match spec.protocol.as_str() {
        "HTTP" => ("http", BackendProtocol::Http1, &spec.http.allowed_headers),
        "GRPC" => ("grpc", BackendProtocol::Http2, &spec.grpc.allowed_headers),
        other => return Err(Fault::unknown("protocol", other)),
    };
    let backend = backends.speaking(speaks, &spec.backend_ref, &format!("{field}.externalAuth.backendRef"));
    let backend =
        backend.ok_or_else(|| Fault::new(Reason::UnsupportedValue, "is not valid").at("backendRef"))?;
    let protocol = match speaks {
        BackendProtocol::Http1 => AuthProtocol::Http {
            path_prefix: path_prefix(Some(&*spec.http.path).filter(|path| !path.is_empty()))
                .at("http.path")?,
            path_override: String::new(),
            backend_headers: each(
                "http.allowedResponseHeaders",
                &spec.http.allowed_response_headers,
                |name| identity_header(name),
            )?,
        },
        _ => AuthProtocol::Grpc { context: Default::default() },
    };
    let max_body: u32 =
        values::number(spec.forward_body.max_size, 0..=LARGEST_BODY).at("forwardBody.maxSize")?;
    Ok(ExtAuth {
        backend,
        protocol,
        request_headers: each("allowedHeaders", sent, |name| header_name(name)).at(name)?,
        max_body: (max_body > 0).then_some(max_body),
        timeout: DEFAULT_TIMEOUT,
        fail_open: false,
        status_on_error: 403,
    })
}

/// What each route holds.
pub(crate) fn auth_filter_size(external: &ExtAuth) -> usize {
    2 * FRAME + ext_auth::size(external)
}
