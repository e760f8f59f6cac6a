//! Certificates that Envoy could not load are refused, and no key is shown on the way.

use rcgen::{
    CertificateParams, CustomExtension, DistinguishedName, Issuer, KeyPair, PKCS_ECDSA_P384_SHA384,
    PKCS_ED25519, PKCS_RSA_SHA256, PublicKeyData, SignatureAlgorithm,
};
use serde_json::json;

use crate::cluster::{Cluster, gateway};

/// The public half of an RSA key of 1,024 bits, which no library here will generate.
struct WeakRsa(Vec<u8>);

impl WeakRsa {
    fn new() -> Self {
        Self([&[0x30, 0x81, 0x89, 0x02, 0x81, 0x81, 0][..], &[0xc5; 128], &[0x02, 0x03, 1, 0, 1]].concat())
    }
}

impl PublicKeyData for WeakRsa {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_RSA_SHA256
    }
}

fn certify(key: &impl PublicKeyData, edit: impl FnOnce(&mut CertificateParams)) -> String {
    let mut parameters = CertificateParams::new(["a.org".to_owned()]).unwrap();
    edit(&mut parameters);
    parameters
        .signed_by(key, &Issuer::new(CertificateParams::default(), KeyPair::generate().unwrap()))
        .unwrap()
        .pem()
}

#[test]
fn a_listener_is_served_only_with_a_certificate_that_envoy_can_load() {
    let [good, other] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let [p384, ed25519] =
        [&PKCS_ECDSA_P384_SHA384, &PKCS_ED25519].map(|kind| KeyPair::generate_for(kind).unwrap());
    let (chain, key) = (certify(&good, |_| {}), good.serialize_pem());
    let nameless = certify(&good, |parameters| {
        parameters.subject_alt_names.clear();
        parameters.distinguished_name = DistinguishedName::new();
    });
    let stapled = certify(&good, |parameters| {
        let feature =
            CustomExtension::from_oid_content(&[1, 3, 6, 1, 5, 5, 7, 1, 24], vec![0x30, 3, 2, 1, 5]);
        parameters.custom_extensions.push(feature);
    });
    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let cases = [
        (chain.clone(), key.clone(), None),
        (format!("a note\n{key}{chain}"), format!("{chain}{key}"), None),
        (certify(&p384, |_| {}), p384.serialize_pem(), None),
        (chain.clone(), other.serialize_pem(), Some("tls.key does not match")),
        (format!("{}{chain}", certify(&other, |_| {})), key.clone(), Some("tls.key does not match")),
        (chain.clone(), String::new(), Some("tls.key holds no unencrypted private key")),
        (chain.clone(), junk.replace("CERTIFICATE", "PRIVATE KEY"), Some("tls.key is damaged")),
        (key.clone(), key.clone(), Some("tls.crt holds no certificate")),
        (chain[..chain.len() / 2].to_owned(), key.clone(), Some("tls.crt is not valid PEM")),
        (format!("{chain}{junk}"), key.clone(), Some("tls.crt holds a malformed certificate")),
        (certify(&WeakRsa::new(), |_| {}), key.clone(), Some("tls.crt has an RSA key of 1024 bits")),
        (
            certify(&ed25519, |_| {}),
            ed25519.serialize_pem(),
            Some("tls.crt has a type of key that is not supported"),
        ),
        (nameless, key.clone(), Some("tls.crt has neither a common name nor")),
        (stapled, key.clone(), Some("tls.crt requires OCSP stapling")),
    ];

    let (mut cluster, web) = (Cluster::new(), "a/web".parse().unwrap());
    let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "tls"}]}});
    cluster.put("Gateway a/web", gateway(json!([https, {"name": "http", "port": 80, "protocol": "HTTP"}])));
    for (chain, key, cause) in cases {
        let data = json!({"tls.crt": chain, "tls.key": key});
        cluster.apply(
            json!({"kind": "Secret", "metadata": {"namespace": "a", "name": "tls"}, "stringData": data}),
        );
        let condition = cluster.settle().condition("Gateway a/web", "/listeners/0", "ResolvedRefs");
        let field = "False InvalidCertificateRef: spec.listeners[0].tls.certificateRefs[0]: Secret a/tls";
        assert!(
            condition.starts_with(&cause.map_or("True".into(), |cause| format!("{field}: {cause}"))),
            "{condition}"
        );
        let resolved = cluster.translator.resolved(&web).unwrap();
        assert_eq!(resolved.served.len(), if cause.is_some() { 1 } else { 2 }, "{condition}");

        let shown = format!("{resolved:?} {:?} {:?}", cluster.translator.index(), cluster.configs);
        assert!(!shown.contains("PRIVATE KEY") && !shown.contains(&good.serialize_pem()[80..90]));
    }
}
