//! Reads from a PEM certificate or key the few facts that the rest of `pki` needs.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::SigningKey,
};
use x509_parser::prelude::{FromDer, X509Certificate};

/// Certificates start this long before they are made, for verifiers whose clocks are behind.
const BACKDATING: Duration = Duration::from_hours(24);

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Certificate(CertificateDer<'static>);

impl Certificate {
    /// The first certificate in `pem`.
    pub(super) fn parse(pem: &[u8]) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(pem).ok()?;
        X509Certificate::from_der(&der).is_ok().then_some(Self(der))
    }

    pub(super) fn der(&self) -> &CertificateDer<'static> {
        &self.0
    }

    pub(super) fn pem(&self) -> String {
        let lines: String = self.0.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    }

    pub(crate) fn x509(&self) -> X509Certificate<'_> {
        X509Certificate::from_der(&self.0).expect("it was parsed when it was read").1
    }

    pub(super) fn expiry(&self) -> SystemTime {
        self.x509().validity().not_after.to_datetime().into()
    }

    pub(super) fn left(&self, now: SystemTime) -> Duration {
        self.expiry().duration_since(now).unwrap_or_default()
    }

    /// A renewed CA may keep its key and change its name, so both count.
    pub(super) fn is_signed_by(&self, ca: &Self) -> bool {
        let (leaf, ca) = (self.x509(), ca.x509());
        leaf.issuer().as_raw() == ca.subject().as_raw()
            && leaf.verify_signature(Some(ca.public_key())).is_ok()
    }

    /// The key in `pem` (PKCS #8, PKCS #1 or SEC 1), if it is this certificate's.
    pub(super) fn matching_key(&self, pem: &[u8]) -> Option<Arc<dyn SigningKey>> {
        let der = PrivateKeyDer::from_pem_slice(pem).ok()?;
        let key = rustls::crypto::ring::sign::any_supported_type(&der).ok()?;
        let matches = key.public_key()?.as_ref() == self.x509().public_key().raw;
        matches.then_some(key)
    }
}

/// What every certificate that Berth makes starts from.
pub(super) fn template(name: &str, now: SystemTime, expiry: SystemTime) -> rcgen::CertificateParams {
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params.not_before = (now - BACKDATING).into();
    params.not_after = expiry.into();
    params
}
