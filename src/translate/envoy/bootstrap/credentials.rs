//! Tells an Envoy where its certificate is, and which peers' certificates to accept.

use serde_json::{Value, json};

use super::settings::{Bootstrap, text};
use crate::translate::envoy::{json::typed, resource::ResourceKind};

/// The DNS name in every replica's certificate.
pub const SERVER_NAME: &str = "xds.berth.dev";

/// The DNS name in the certificate of the rate limit service's proxy.
pub(crate) const RATE_LIMIT_NAME: &str = "rate-limit.berth.dev";

/// The URI in the certificate with which every fleet's metrics can be read.
pub(crate) const SCRAPER_URI: &str = "urn:berth:scraper";

/// Followed by its ID, the URI in a fleet's certificate.
pub(crate) const FLEET_URI: &str = "urn:berth:fleet:";
const CERTIFICATE_SECRET: &str = "berth_xds_certificate";
const AUTHORITY_SECRET: &str = "berth_xds_authority";
const CERTIFICATE_FILE: &str = "sds-certificate.json";
const AUTHORITY_FILE: &str = "sds-authority.json";

/// The names and texts of the files that go in `files_dir`. They hold only paths: Envoy follows changes to a
/// certificate only when a secret from a discovery source names it, and a file is such a source.
pub fn files(bootstrap: &Bootstrap) -> [(&'static str, String); 2] {
    let dir = &bootstrap.credentials_dir;
    let file = |name| json!({"filename": text(&dir.join(name))});
    let watched = json!({"path": text(dir)});
    let secret = |name: &str, field: &str, value: Value| {
        json!({"resources": [{"@type": ResourceKind::Secret.type_url(), "name": name, field: value}]})
            .to_string()
    };
    let certificate = json!({"certificate_chain": file("tls.crt"), "private_key": file("tls.key"), "watched_directory": watched});
    let authority = json!({
        "trusted_ca": file("ca.crt"),
        "match_typed_subject_alt_names": [{"san_type": "DNS", "matcher": {"exact": SERVER_NAME}}],
        "watched_directory": watched,
    });
    [
        (CERTIFICATE_FILE, secret(CERTIFICATE_SECRET, "tls_certificate", certificate)),
        (AUTHORITY_FILE, secret(AUTHORITY_SECRET, "validation_context", authority)),
    ]
}

fn secret(bootstrap: &Bootstrap, name: &str, file: &str) -> Value {
    let source = json!({"path": text(&bootstrap.files_dir.join(file))});
    json!({"name": name, "sds_config": {"path_config_source": source, "resource_api_version": "V3"}})
}

/// The fleet's certificate, and a check that the peer's is a replica's.
pub(super) fn replica_tls(bootstrap: &Bootstrap) -> Value {
    json!({
        "alpn_protocols": ["h2"],
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "tls_certificate_sds_secret_configs": [secret(bootstrap, CERTIFICATE_SECRET, CERTIFICATE_FILE)],
        "validation_context_sds_secret_config": secret(bootstrap, AUTHORITY_SECRET, AUTHORITY_FILE),
    })
}

/// The fleet's certificate, and a check that the peer's has one of these names.
fn trusting(bootstrap: &Bootstrap, names: &[Value]) -> Value {
    json!({
        "tls_certificate_sds_secret_configs": [secret(bootstrap, CERTIFICATE_SECRET, CERTIFICATE_FILE)],
        // Envoy joins these names to the one in the file, which is the replicas'.
        "combined_validation_context": {
            "default_validation_context": {"match_typed_subject_alt_names": names},
            "validation_context_sds_secret_config": secret(bootstrap, AUTHORITY_SECRET, AUTHORITY_FILE),
        },
    })
}

pub(super) fn rate_limit_tls(bootstrap: &Bootstrap) -> Value {
    let mut context =
        trusting(bootstrap, &[json!({"san_type": "DNS", "matcher": {"exact": RATE_LIMIT_NAME}})]);
    context["alpn_protocols"] = json!(["h2"]);
    context
}

/// Stats name a fleet's tenants, so they take a certificate of the scraper's or of the fleet's own. A token would not
/// do: any tenant can label a pod so that Prometheus scrapes it, and would be handed the token.
pub(super) fn scrapers_only(bootstrap: &Bootstrap) -> Value {
    let names = [SCRAPER_URI.to_owned(), format!("{FLEET_URI}{}", bootstrap.fleet)];
    let names = names.map(|uri| json!({"san_type": "URI", "matcher": {"exact": uri}}));
    let context = json!({
        "require_client_certificate": true,
        // A resumed session would skip the check of a certificate that has since expired.
        "disable_stateless_session_resumption": true,
        "disable_stateful_session_resumption": true,
        "common_tls_context": trusting(bootstrap, &names),
    });
    json!({
        "name": "envoy.transport_sockets.tls",
        "typed_config": typed("transport_sockets.tls.v3.DownstreamTlsContext", context),
    })
}
