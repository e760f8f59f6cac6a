//! What a listener offers in a TLS handshake, and what it asks of a client's certificate.

use envoy_types::pb::envoy::extensions::transport_sockets::tls::v3::{
    CertificateValidationContext, CommonTlsContext, SubjectAltNameMatcher,
    certificate_validation_context::TrustChainVerification, subject_alt_name_matcher::SanType,
    tls_parameters::TlsProtocol,
};

use crate::translate::{
    envoy::values,
    model::{
        ClientValidation, NameKind,
        client::{Tls, TlsVersion},
    },
};

pub(crate) fn handshake(tls: &Tls, context: &mut CommonTlsContext) {
    let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
    let parameters = context.tls_params.get_or_insert_default();
    tls.min_version.inspect(|version| parameters.set_tls_minimum_protocol_version(protocol(*version)));
    tls.max_version.inspect(|version| parameters.set_tls_maximum_protocol_version(protocol(*version)));
    parameters.cipher_suites = owned(&tls.ciphers);
    parameters.ecdh_curves = owned(&tls.curves);
    parameters.signature_algorithms = owned(&tls.signatures);
    if let Some(protocols) = &tls.alpn {
        context.alpn_protocols.clone_from(protocols);
    }
}

fn protocol(version: TlsVersion) -> TlsProtocol {
    match version {
        TlsVersion::Auto => TlsProtocol::TlsAuto,
        TlsVersion::V10 => TlsProtocol::TlSv10,
        TlsVersion::V11 => TlsProtocol::TlSv11,
        TlsVersion::V12 => TlsProtocol::TlSv12,
        TlsVersion::V13 => TlsProtocol::TlSv13,
    }
}

/// All but the CA certificates, which come through SDS.
pub(crate) fn validation(clients: &ClientValidation) -> CertificateValidationContext {
    let verification = match clients.verified {
        true => TrustChainVerification::VerifyTrustChain,
        false => TrustChainVerification::AcceptUntrusted,
    };
    let names = clients.alt_names.iter().map(|(kind, text)| {
        let kind = match kind {
            NameKind::Dns => SanType::Dns,
            NameKind::Email => SanType::Email,
            NameKind::Ip => SanType::IpAddress,
            NameKind::Uri => SanType::Uri,
        };
        SubjectAltNameMatcher {
            san_type: kind.into(),
            matcher: Some(values::text_match(text)),
            ..Default::default()
        }
    });
    CertificateValidationContext {
        trust_chain_verification: verification.into(),
        allow_expired_certificate: clients.accepts_expired,
        verify_certificate_spki: clients.key_hashes.clone(),
        verify_certificate_hash: clients.certificate_hashes.clone(),
        match_typed_subject_alt_names: names.collect(),
        ..Default::default()
    }
}
