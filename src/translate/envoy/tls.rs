//! TLS towards clients and backends, and the secrets that it needs.
//!
//! Certificates and CAs travel through SDS, so a rotation changes no listener and no cluster.

use envoy_types::pb::{
    envoy::{
        config::core::v3::{DataSource, TransportSocket, data_source, transport_socket},
        extensions::transport_sockets::raw_buffer::v3::RawBuffer,
        extensions::transport_sockets::tls::v3::{
            CertificateValidationContext, CommonTlsContext, DownstreamTlsContext, SdsSecretConfig, Secret,
            SubjectAltNameMatcher, TlsCertificate, TlsParameters, UpstreamTlsContext,
            common_tls_context::{CombinedCertificateValidationContext, ValidationContextType},
            secret,
            subject_alt_name_matcher::SanType,
            tls_parameters::TlsProtocol,
        },
        r#type::matcher::v3::string_matcher::MatchPattern,
    },
    google::protobuf::Any,
};

use super::{
    canonical, client, proto,
    resource::{Resource, ResourceKind},
    scope::Scope,
};
use crate::translate::model::{AltName, BackendTls, Certificate, Termination, Trust, client::Tls};

/// Where the official Envoy images keep the system's CA certificates.
const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Each starts with Envoy's own, in its order.
const CURVES: &str = "X25519 P-256 P-384 P-521";
const SIGNATURES: &str = "ecdsa_secp256r1_sha256 rsa_pss_rsae_sha256 rsa_pkcs1_sha256 ecdsa_secp384r1_sha384 \
    rsa_pss_rsae_sha384 rsa_pkcs1_sha384 rsa_pss_rsae_sha512 rsa_pkcs1_sha512 rsa_pkcs1_sha1 ecdsa_secp521r1_sha512 ed25519";

/// `protocols` is what ALPN offers unless a policy's `settings` say otherwise.
pub(super) fn downstream(
    scope: Scope,
    termination: &Termination,
    settings: Option<&Tls>,
    protocols: &[&str],
) -> TransportSocket {
    let clients = termination.clients.as_ref();
    let validation = clients.map(|clients| trusting(scope, &clients.trust, client::validation(clients)));
    let mut common = CommonTlsContext {
        alpn_protocols: protocols.iter().map(|name| (*name).to_owned()).collect(),
        ..common(scope, &termination.certificates, validation)
    };
    settings.inspect(|settings| client::handshake(settings, &mut common));
    // Only for HTTPS: a change to any other filter chain would close connections that nothing can drain.
    if !protocols.is_empty() {
        accept_larger_keys(&mut common);
    }
    socket(canonical::pack(&DownstreamTlsContext {
        common_tls_context: Some(common),
        require_client_certificate: clients.and_then(|clients| proto::flag(clients.required)),
        ..Default::default()
    }))
}

pub(crate) fn upstream(scope: Scope, tls: &BackendTls) -> TransportSocket {
    let rules = CertificateValidationContext {
        match_typed_subject_alt_names: tls.alt_names.iter().map(alt_name).collect(),
        ..Default::default()
    };
    let validation = match &tls.trust {
        Some(trust) => trusting(scope, trust, rules),
        None => trusting_the_system(rules),
    };
    let certificate = tls.certificate(scope.options.client_certificate.as_ref()).cloned();
    let mut common = common(scope, certificate.as_slice(), Some(validation).filter(|_| tls.verifies()));
    let own = tls.options.as_ref().filter(|own| own.is_anonymous || own.handshake != Tls::default());
    client::handshake(own.map_or(&scope.options.backend_handshake, |own| &own.handshake), &mut common);
    accept_larger_keys(&mut common);
    let by_endpoint = tls.server_name.is_empty();
    socket(canonical::pack(&UpstreamTlsContext {
        common_tls_context: Some(common),
        sni: tls.server_name.clone(),
        auto_host_sni: by_endpoint,
        auto_sni_san_validation: by_endpoint && tls.verifies(),
        // A resumed session shows no certificate, and may have been made for another endpoint's name.
        max_session_keys: proto::count(0).filter(|_| by_endpoint),
        ..Default::default()
    }))
}

pub(super) fn plain() -> TransportSocket {
    TransportSocket {
        name: "envoy.transport_sockets.raw_buffer".into(),
        ..socket(canonical::pack(&RawBuffer::default()))
    }
}

/// For a cluster that takes the server's name from each request. The Gateway's own certificate is not shown.
pub(super) fn public(scope: Scope) -> TransportSocket {
    let mut common = common(scope, &[], Some(trusting_the_system(Default::default())));
    accept_larger_keys(&mut common);
    socket(canonical::pack(&UpstreamTlsContext { common_tls_context: Some(common), ..Default::default() }))
}

/// Envoy's own defaults refuse a peer that has only P-384 or P-521, or whose key is on P-521 or Ed25519.
fn accept_larger_keys(context: &mut CommonTlsContext) {
    let parameters = context.tls_params.get_or_insert_default();
    for (own, all) in
        [(&mut parameters.ecdh_curves, CURVES), (&mut parameters.signature_algorithms, SIGNATURES)]
    {
        if own.is_empty() {
            own.extend(all.split_whitespace().map(str::to_owned));
        }
    }
}

fn trusting_the_system(rules: CertificateValidationContext) -> ValidationContextType {
    let specifier = Some(data_source::Specifier::Filename(SYSTEM_AUTHORITIES.into()));
    let trusted_ca = Some(DataSource { specifier, ..Default::default() });
    ValidationContextType::ValidationContext(CertificateValidationContext { trusted_ca, ..rules })
}

fn alt_name(name: &AltName) -> SubjectAltNameMatcher {
    let (r#type, pattern) = match name {
        AltName::Dns(name) => match name.strip_prefix('*') {
            Some(suffix) => (SanType::Dns, MatchPattern::Suffix(suffix.to_owned())),
            None => (SanType::Dns, MatchPattern::Exact(name.clone())),
        },
        AltName::Uri(uri) => (SanType::Uri, MatchPattern::Exact(uri.clone())),
    };
    SubjectAltNameMatcher {
        san_type: r#type.into(),
        matcher: Some(proto::pattern(pattern)),
        ..Default::default()
    }
}

fn common(
    scope: Scope,
    certificates: &[Certificate],
    validation: Option<ValidationContextType>,
) -> CommonTlsContext {
    CommonTlsContext {
        tls_params: Some(TlsParameters {
            tls_minimum_protocol_version: TlsProtocol::TlSv12.into(),
            tls_maximum_protocol_version: TlsProtocol::TlSv13.into(),
            ..Default::default()
        }),
        tls_certificate_sds_secret_configs: certificates
            .iter()
            .map(|each| sds(scope.certificate(each)))
            .collect(),
        validation_context_type: validation,
        ..Default::default()
    }
}

fn trusting(scope: Scope, trust: &Trust, rules: CertificateValidationContext) -> ValidationContextType {
    ValidationContextType::CombinedValidationContext(CombinedCertificateValidationContext {
        default_validation_context: Some(rules),
        validation_context_sds_secret_config: Some(sds(scope.trust(trust))),
        ..Default::default()
    })
}

pub(super) fn sds(name: String) -> SdsSecretConfig {
    SdsSecretConfig { name, sds_config: proto::from_ads() }
}

fn socket(context: Any) -> TransportSocket {
    TransportSocket {
        name: "envoy.transport_sockets.tls".into(),
        config_type: Some(transport_socket::ConfigType::TypedConfig(context)),
    }
}

pub(super) fn certificate_secret(name: &str, certificate: &Certificate) -> Resource {
    let pair = TlsCertificate {
        certificate_chain: Some(proto::inline(&certificate.pair.chain)),
        private_key: Some(proto::inline(&certificate.pair.key)),
        ..Default::default()
    };
    resource(name, secret::Type::TlsCertificate(pair))
}

pub(super) fn trust_secret(name: &str, trust: &Trust) -> Resource {
    let context =
        CertificateValidationContext { trusted_ca: Some(proto::inline(&trust.pem)), ..Default::default() };
    resource(name, secret::Type::ValidationContext(context))
}

pub(super) fn resource(name: &str, r#type: secret::Type) -> Resource {
    let secret = Secret { name: name.into(), r#type: Some(r#type) };
    Resource::new(ResourceKind::Secret, name, canonical::encode(&secret))
}
