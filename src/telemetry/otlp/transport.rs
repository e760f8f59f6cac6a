//! Sets up the gRPC or HTTP transport by which one signal's exporter reaches the collector.

use anyhow::{Context, Result, ensure};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{
    WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig, Identity},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::variables::{Export, Tls};

const NO_AUTHORITIES: &str = "no CA certificate to trust: set OTEL_EXPORTER_OTLP_CERTIFICATE to a PEM file";

pub(super) fn grpc<Builder: WithTonicConfig>(builder: Builder, export: &Export) -> Result<Builder> {
    let Some(tls) = &export.tls else { return Ok(builder) };
    // Tonic would take a file with no certificate in it, and then trust nobody.
    client_config(Some(tls))?;
    let mut config = match &tls.authorities {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some((certificate, key)) = &tls.identity {
        config = config.identity(Identity::from_pem(certificate, key));
    }
    Ok(builder.with_tls_config(config))
}

pub(super) fn http(export: &Export) -> Result<HyperClient<HttpsConnector<HttpConnector>>> {
    let connector = HttpsConnectorBuilder::new().with_tls_config(client_config(export.tls.as_ref())?);
    Ok(HyperClient::new(connector.https_or_http().enable_http1().build(), export.timeout, None))
}

fn client_config(tls: Option<&Tls>) -> Result<ClientConfig> {
    let config = ClientConfig::builder_with_provider(crate::base::crypto::provider())
        .with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    let Some(tls) = tls else { return Ok(config.with_root_certificates(roots).with_no_client_auth()) };
    let config = match &tls.authorities {
        Some(pem) => {
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
            ensure!(!roots.is_empty(), NO_AUTHORITIES);
            config.with_root_certificates(roots)
        }
        None => config.with_native_roots().context(NO_AUTHORITIES)?,
    };
    let Some((certificate, key)) = &tls.identity else { return Ok(config.with_no_client_auth()) };
    // The parser's error may quote the key.
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .context("OTEL_EXPORTER_OTLP_CLIENT_KEY: holds no key in PEM")?;
    let chain = CertificateDer::pem_slice_iter(certificate).flatten().collect();
    config
        .with_client_auth_cert(chain, key)
        .context("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE: does not go with its key")
}
