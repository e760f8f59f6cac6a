//! Reads the text of a NACK, to find a cause that is safe to show and to decide whether to try again.

use std::time::{Duration, Instant};

use envoy_types::pb::envoy::{
    config::core::v3::data_source::Specifier,
    extensions::transport_sockets::tls::v3::{Secret, secret::Type},
};
use prost::Message;

use crate::{
    base::backoff::Backoff,
    translate::envoy::{Resource, ResourceKind, Version},
};

const MAX_CAUSE: usize = 400;
/// Envoy's complaints about these may quote a user's line or a key.
const CREDENTIAL_SIGNS: [&str; 4] = ["basic auth", "credential key", "apikeyauth", "local jwks"];
const RETRY: Backoff = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(30));

/// One Envoy's rejection of one resource.
pub(super) struct Nack {
    pub version: Version,
    pub cause: String,
    /// When the same content is worth sending again.
    pub retry_at: Option<Instant>,
    /// In a row, this one included.
    failed_binds: u32,
}

impl Nack {
    pub(super) fn new(
        kind: ResourceKind,
        version: Version,
        text: &str,
        before: Option<&Self>,
        now: Instant,
    ) -> Self {
        if kind == ResourceKind::Listener && is_failed_bind(text) {
            let earlier = before.map_or(0, |before| before.failed_binds);
            // Our own words, since Envoy's may name the listener that has the port.
            let cause = if text.contains("Permission denied") {
                "Envoy is not permitted to bind the port"
            } else {
                "Envoy cannot bind the port: it is in use, or its address is not available"
            };
            let retry_at = Some(now + RETRY.pause(earlier));
            return Self { version, cause: cause.into(), retry_at, failed_binds: earlier + 1 };
        }
        Self { version, cause: cause(kind, text), retry_at: None, failed_binds: 0 }
    }
}

/// The cause, if a NACK of several clusters blames this one first.
///
/// Sending it again alone may not bring a second NACK: a cluster that fails late stays warming, and is then
/// taken as unchanged. Only the first name is trusted, since a tenant's text may follow it, and so may
/// another tenant's cause.
pub(super) fn blamed_cluster<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let causes =
        text.strip_prefix("Error adding/updating cluster(s) ")?.strip_prefix(name)?.strip_prefix(": ")?;
    causes.split(", ").next()
}

fn is_failed_bind(text: &str) -> bool {
    ["cannot bind", "cannot listen", "has duplicate address"].iter().any(|sign| text.contains(sign))
}

fn cause(kind: ResourceKind, text: &str) -> String {
    if kind == ResourceKind::Secret || text.contains("PRIVATE KEY") {
        return "Envoy cannot load the certificate, key or CA bundle".into();
    }
    let lower = text.to_ascii_lowercase();
    if CREDENTIAL_SIGNS.iter().any(|sign| lower.contains(sign)) {
        return "Envoy cannot load the users, API keys or signing keys of a SecurityPolicy".into();
    }
    // A broken constraint comes with a dump of the resource, which may be long enough to crowd it out.
    let reason = match text.find("Proto constraint validation failed") {
        Some(at) => &text[at..],
        None if text.contains("goo.gle/") => "a field is outside the range that Envoy allows",
        None => text,
    };
    // The same cause must read the same however it was found.
    let reason = match reason.strip_prefix("Error adding/updating ") {
        Some(named) => named.split_once(": ").map_or(named, |(_, cause)| cause),
        None => reason,
    };
    let line = reason.lines().next().unwrap_or_default();
    line.chars().take(MAX_CAUSE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The same secret at the same version, in bytes that Envoy has not seen.
///
/// Envoy ACKs a secret that equals the last one it was sent, even if it rejected that one, and a replica cannot
/// know what another has sent. Text after a certificate's PEM blocks means nothing, but has it judged afresh.
pub(super) fn disguise(mut resource: Resource, salt: u64) -> Resource {
    let Ok(mut secret) = Secret::decode(resource.body.clone()) else { return resource };
    let pem = match &mut secret.r#type {
        Some(Type::TlsCertificate(certificate)) => certificate.certificate_chain.as_mut(),
        Some(Type::ValidationContext(context)) => context.trusted_ca.as_mut(),
        _ => None,
    };
    let trailer = format!("\n{salt:016x}\n");
    match pem.and_then(|source| source.specifier.as_mut()) {
        Some(Specifier::InlineBytes(bytes)) => bytes.extend(trailer.bytes()),
        Some(Specifier::InlineString(text)) => text.push_str(&trailer),
        _ => return resource,
    }
    resource.body = secret.encode_to_vec().into();
    resource
}
