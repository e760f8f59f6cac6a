//! One CA with its key, which signs certificates. It is read from PEM or generated for a given lifetime.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, KeyUsagePurpose, SignatureAlgorithm,
};
use rustls::SignatureScheme;

use super::{
    Error,
    certificate::{Certificate, template},
    credentials::{Data, required},
};
use crate::base::digest::digest;

#[derive(Clone)]
pub(super) struct Ca {
    pub certificate: Certificate,
    key_pem: Vec<u8>,
    issuer: Arc<Issuer<'static, Key>>,
}

/// The names of a CA's certificate and key in a Secret.
pub(super) type Fields = [&'static str; 2];

impl Ca {
    pub(super) fn generate(now: SystemTime, lifetime: Duration) -> Result<Self, Error> {
        let key = new_key()?;
        let name = format!("Berth CA {:016x}", digest([key.public_key_raw()]));
        let mut params = template(&name, now, now + lifetime);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key)?.pem();
        Self::parse(certificate.as_bytes(), key.serialize_pem().as_bytes(), ["certificate", "key"])
    }

    pub(super) fn read(data: &Data, fields: Fields) -> Result<Self, Error> {
        Self::parse(required(data, fields[0])?, required(data, fields[1])?, fields)
    }

    pub(super) fn write(&self, data: &mut Data, [certificate, key]: Fields) {
        data.insert(certificate.into(), k8s_openapi::ByteString(self.certificate.pem().into()));
        data.insert(key.into(), k8s_openapi::ByteString(self.key_pem.clone()));
    }

    /// Of a chain, only the first certificate is kept and trusted: its root may vouch for anybody.
    fn parse(certificate: &[u8], key_pem: &[u8], fields: Fields) -> Result<Self, Error> {
        let bad_certificate = |cause| Error::Field { field: fields[0], cause };
        let certificate =
            Certificate::parse(certificate).ok_or(bad_certificate("is not a PEM certificate"))?;
        let x509 = certificate.x509();
        let may_sign =
            x509.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
        if !x509.is_ca() || !may_sign {
            return Err(bad_certificate("is not a CA's certificate (it needs CA:TRUE and keyCertSign)"));
        }
        let key = Key::new(&certificate, key_pem).ok_or(Error::Field {
            field: fields[1],
            cause: "is not the certificate's unencrypted RSA, P-256, P-384 or Ed25519 key",
        })?;
        // rcgen panics on an empty part of a name, and writes a repeated attribute only once.
        let odd_name = || bad_certificate("has a subject with repeated or grouped attributes");
        if x509.subject().iter().any(|part| part.iter().count() != 1) {
            return Err(odd_name());
        }
        let issuer = Issuer::from_ca_cert_der(certificate.der(), key).map_err(|_| odd_name())?;
        let trial = CertificateParams::default().signed_by(&new_key()?, &issuer)?.pem();
        if !Certificate::parse(trial.as_bytes()).is_some_and(|trial| trial.is_signed_by(&certificate)) {
            return Err(odd_name());
        }
        Ok(Self { certificate, key_pem: key_pem.to_vec(), issuer: Arc::new(issuer) })
    }

    pub(super) fn sign(&self, params: &CertificateParams, key: &KeyPair) -> Result<String, Error> {
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// rcgen reads PKCS #8 alone, and cert-manager writes PKCS #1 and SEC 1, so rustls does the signing.
struct Key {
    signer: Box<dyn rustls::sign::Signer>,
    algorithm: &'static SignatureAlgorithm,
    public: Vec<u8>,
}

impl Key {
    fn new(certificate: &Certificate, pem: &[u8]) -> Option<Self> {
        let key = certificate.matching_key(pem)?;
        let public = certificate.x509().public_key().subject_public_key.data.to_vec();
        let (signer, algorithm) = [
            (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
            (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
            (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
            (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
        ]
        .into_iter()
        .find_map(|(scheme, algorithm)| Some((key.choose_scheme(&[scheme])?, algorithm)))?;
        Some(Self { signer, algorithm, public })
    }
}

impl rcgen::PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

/// rcgen's default is P-384, whose handshakes take much longer.
pub(super) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use x509_parser::der_parser::parse_der;

    use super::*;

    fn self_signed(key: &KeyPair) -> String {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.self_signed(key).unwrap().pem()
    }

    /// PKCS #8 wraps the SEC 1 form as its third field.
    fn sec1(key: &KeyPair) -> String {
        let (_, pkcs8) = parse_der(key.serialized_der()).unwrap();
        let inner = BASE64_STANDARD.encode(pkcs8.as_sequence().unwrap()[2].as_slice().unwrap());
        format!("-----BEGIN EC PRIVATE KEY-----\n{inner}\n-----END EC PRIVATE KEY-----\n")
    }

    #[test]
    fn a_new_key_is_p256() {
        assert_eq!(new_key().unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }

    #[test]
    fn a_cas_key_may_be_of_several_kinds_and_forms() {
        let [p256, p384, ed25519] =
            [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519]
                .map(|algorithm| KeyPair::generate_for(algorithm).unwrap());
        for (key, pem) in [(&p256, sec1(&p256)), (&p384, sec1(&p384)), (&ed25519, ed25519.serialize_pem())] {
            let ca = Ca::parse(self_signed(key).as_bytes(), pem.as_bytes(), ["crt", "key"]).unwrap();
            let leaf = ca.sign(&CertificateParams::default(), &p256).unwrap();
            assert!(Certificate::parse(leaf.as_bytes()).unwrap().is_signed_by(&ca.certificate));
        }
    }
}
