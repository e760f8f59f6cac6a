//! Finds the certificate and the algorithms with which a Gateway's Envoys connect to backends over TLS.

use super::{
    certificates,
    fault::{At, Fault, Reason},
    handshake,
};
use crate::{
    api::{Kind, ObjectRef, View, client_traffic::ClientTls, gateway::Gateway, reference::Reference},
    translate::{
        index::Reader,
        model::{
            Certificate,
            client::{Tls, TlsVersion},
        },
        parameters::Parameters,
    },
};

const FIELD: &str = "its EnvoyProxy's spec.backendTLS";

/// Even a class's is followed with the Gateway's grants, since the owner of a dedicated fleet can read its keys.
pub(super) fn certificate(
    reader: &Reader,
    gateway: View<Gateway>,
    parameters: &Parameters,
) -> Result<Option<Certificate>, Fault> {
    let inherited =
        || Some(Reference::from(parameters.spec.backend_tls.as_ref()?.client_certificate_ref.as_ref()?));
    let own =
        gateway.tls.backend.client_certificate_ref.as_deref().cloned().map(|it| (it, "spec.tls.backend"));
    let Some((reference, field)) = own.or_else(|| Some((inherited()?, FIELD))) else { return Ok(None) };
    let from = ObjectRef::new(Kind::Gateway, gateway.meta.key.clone());
    certificates::certificate(reader, &from, &reference, Reason::InvalidClientCertificateRef)
        .map(Some)
        .at(format_args!("{field}.clientCertificateRef"))
}

/// In place of invalid settings it gives the strictest, with the fault.
pub(super) fn algorithms(parameters: &Parameters) -> (Tls, Option<Fault>) {
    let written = parameters.spec.backend_tls.clone().unwrap_or_default();
    let checked = handshake::check(&ClientTls {
        min_version: written.min_version,
        max_version: written.max_version,
        ciphers: written.ciphers,
        ecdh_curves: written.ecdh_curves,
        signature_algorithms: written.signature_algorithms,
        ..ClientTls::default()
    });
    match checked.at(FIELD) {
        Ok(tls) => (tls, None),
        Err(fault) => (Tls { min_version: Some(TlsVersion::V13), ..Tls::default() }, Some(fault)),
    }
}
