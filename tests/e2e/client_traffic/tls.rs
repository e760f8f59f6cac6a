//! Tests of `tls` and `headers.xForwardedClientCert`.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use berth::api::client_traffic::{CIPHERS, CURVES, SIGNATURES};
use berth_testbed::{Authority, Certificate, Result, Value, ensure, json};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData, SanType,
};
use ring::digest::{SHA256, digest};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, pem::PemObject},
    version::TLS12,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::site::{Fixture, HOST, Protocol::*, Site};

const PAGE: &str = "client-tls.md";

pub(super) async fn cases(fixture: &Fixture<'_>) {
    tokio::join!(handshakes(fixture), validation(fixture), forwarding(fixture));
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
fn config(fixture: &Fixture, versions: &[&'static SupportedProtocolVersion]) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::from_pem_slice(fixture.authority.pem().as_bytes()));
    let mut config = ClientConfig::builder_with_protocol_versions(versions)
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Arc::new(config)
}

pub(super) fn client_hello(fixture: &Fixture) -> Vec<u8> {
    let name = HOST.try_into().expect("a host name");
    let mut client =
        ClientConnection::new(config(fixture, rustls::ALL_VERSIONS), name).expect("a valid client");
    let mut hello = Vec::new();
    client.write_tls(&mut hello).expect("a vector takes it");
    hello
}

/// The version, suite, group and protocol that were agreed, or why none were.
async fn handshake(site: &Site<'_>, config: Arc<ClientConfig>) -> Result<String> {
    let stream = TcpStream::connect(site.address).await?;
    Ok(match TlsConnector::from(config).connect(HOST.try_into()?, stream).await {
        Ok(stream) => {
            let session = stream.get_ref().1;
            let group = session.negotiated_key_exchange_group().map(|group| group.name());
            let alpn = String::from_utf8_lossy(session.alpn_protocol().unwrap_or(b"none"));
            format!(
                "{:?} {:?} {group:?} ALPN {alpn}",
                session.protocol_version(),
                session.negotiated_cipher_suite()
            )
        }
        Err(error) => error.to_string(),
    })
}

async fn handshakes(fixture: &Fixture<'_>) {
    let (any, old) = (&config(fixture, rustls::ALL_VERSIONS), &config(fixture, &[&TLS12]));
    let agrees = async |site: &Site, config: &Arc<ClientConfig>, expected: &[&str]| {
        site.shows(&format!("a handshake with {expected:?}"), async || {
            let outcome = handshake(site, config.clone()).await?;
            ensure!(expected.iter().all(|part| outcome.contains(part)), "{outcome}");
            Ok(())
        })
        .await;
    };
    let site = &fixture.example(PAGE, "modern-tls", Https).await;
    agrees(site, any, &["TLSv1_3", "ALPN http/1.1"]).await;
    agrees(site, old, &["alert: ProtocolVersion"]).await;

    let site = &fixture.site("handshakes", Https, Value::Null).await;
    agrees(site, any, &["TLSv1_3", "X25519", "ALPN h2"]).await;
    agrees(site, old, &["TLSv1_2"]).await;
    let chacha = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
    let every = json!({
        "minVersion": "1.0", "maxVersion": "Auto", "alpnProtocols": ["x", "http/1.1"], "ciphers": CIPHERS.as_flattened(),
        "ecdhCurves": CURVES.repeat(2).as_flattened(), "signatureAlgorithms": SIGNATURES.as_flattened(),
    });
    for (tls, expected) in [
        (
            json!({"maxVersion": "1.2", "ciphers": [chacha], "alpnProtocols": []}),
            &["TLSv1_2", chacha, "ALPN none"][..],
        ),
        (json!({"ecdhCurves": ["P-384"]}), &["secp384r1"]),
        (json!({"signatureAlgorithms": ["rsa_pss_rsae_sha256"]}), &["alert: HandshakeFailure"]),
        // Envoy knows every name that the CRD takes.
        (every, &["TLSv1_3", "ALPN http/1.1"]),
    ] {
        site.set(json!({"tls": tls})).await;
        agrees(site, any, expected).await;
    }
}

/// A CA whose certificates can have any kind of name, and any dates.
struct Clients(CertifiedIssuer<'static, KeyPair>);

impl Clients {
    fn new() -> Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?))
    }

    fn issue(&self, names: Vec<SanType>, last_year: i32) -> Result<Certificate> {
        let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate()?);
        parameters.distinguished_name.push(DnType::CommonName, "client");
        (parameters.subject_alt_names, parameters.not_after) = (names, rcgen::date_time_ymd(last_year, 1, 1));
        Ok(Certificate { pem: parameters.signed_by(&key, &self.0)?.pem(), key_pem: key.serialize_pem() })
    }

    fn named(&self) -> Result<Certificate> {
        let names = vec![
            SanType::DnsName("a.partners.example.com".try_into()?),
            SanType::Rfc822Name("a@example.com".try_into()?),
            SanType::IpAddress([192, 0, 2, 1].into()),
            SanType::URI("spiffe://example.com/a".try_into()?),
        ];
        self.issue(names, 4000)
    }

    async fn publish(&self, fixture: &Fixture<'_>, kind: &str, namespace: &str) {
        let field = if kind == "Secret" { "stringData" } else { "data" };
        let metadata = json!({"namespace": namespace, "name": "client-ca"});
        let data = json!({"ca.crt": self.0.pem()});
        fixture.bed.apply(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: data})).await;
    }
}

async fn validation(fixture: &Fixture<'_>) {
    let clients = Clients::new().expect("an authority");
    let [named, other, expired] = [clients.named(), clients.issue(vec![], 4000), clients.issue(vec![], 2001)]
        .map(|certificate| certificate.expect("a certificate"));
    let stranger = Authority::new("stranger").issue(&["a.partners.example.com"]);
    let visitors = [
        ("named", Some(&named)),
        ("other", Some(&other)),
        ("expired", Some(&expired)),
        ("stranger", Some(&stranger)),
        ("nobody", None),
    ];
    let admits = async |site: &Site, what: &str, expected: &str| {
        site.shows(&format!("{what} admitting only {expected:?}"), async || {
            let mut admitted = Vec::new();
            for (name, certificate) in visitors {
                let request = certificate
                    .into_iter()
                    .fold(site.request(), |request, each| request.client_certificate(each));
                admitted.extend(
                    request.send().await.is_ok_and(|response| response.status == 200).then_some(name),
                );
            }
            ensure!(admitted.join(" ") == expected, "{admitted:?}");
            Ok(())
        })
        .await;
    };
    clients.publish(fixture, "ConfigMap", "partners").await;
    let site = &fixture.example(PAGE, "partners", Https).await;
    admits(site, "the example", "named").await;
    fixture.bed.delete("ConfigMap", "partners/client-ca").await;
    fixture.bed.condition("ClientTrafficPolicy", "partners/partners", "Accepted", "Invalid").await;
    admits(site, "a policy without its authority", "").await;

    clients.publish(fixture, "Secret", "validation").await;
    let site = &fixture.site("validation", Https, Value::Null).await;
    let key = KeyPair::from_pem(&other.key_pem).expect("a key").subject_public_key_info();
    let hex: Vec<_> =
        digest(&SHA256, &named.der()).as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
    let name =
        |field: &str, r#type, value| json!({"subjectAltNames": {field: [{"type": r#type, "value": value}]}});
    // Neighbours differ in whom they admit, so no row can pass under the policy before it.
    for (mut validation, expected) in [
        (json!({}), "named other"),
        (json!({"mode": "Request"}), "named other expired stranger nobody"),
        (name("emailAddresses", "Exact", "a@example.com"), "named"),
        (json!({"mode": "RequireAny"}), "named other expired stranger"),
        (name("ipAddresses", "Prefix", "192.0.2."), "named"),
        (json!({"mode": "VerifyIfGiven"}), "named other nobody"),
        (name("uris", "RegularExpression", "spiffe://.*/a"), "named"),
        (json!({"optional": true, "allowExpiredCertificate": true}), "named other expired nobody"),
        (json!({"certificateHashes": [hex.join(":")]}), "named"),
        (json!({"spkiHashes": [STANDARD.encode(digest(&SHA256, &key))]}), "other"),
        (json!({"crl": {"refs": [{"name": "revoked"}]}}), ""),
    ] {
        let what = validation.to_string();
        validation["caCertificateRefs"] = json!([{"name": "client-ca"}]);
        site.set(json!({"tls": {"clientValidation": validation}})).await;
        admits(site, &what, expected).await;
    }
}

async fn forwarding(fixture: &Fixture<'_>) {
    let clients = Clients::new().expect("an authority");
    clients.publish(fixture, "Secret", "forwarding").await;
    let (site, certificate) =
        (&fixture.site("forwarding", Https, Value::Null).await, clients.named().expect("a certificate"));
    let tls =
        json!({"clientValidation": {"mode": "VerifyIfGiven", "caCertificateRefs": [{"name": "client-ca"}]}});
    // The keys in the header, with a certificate and without.
    for (forwarded, expected) in [
        (json!({"mode": "AlwaysForwardOnly"}), ["Own", "Own"]),
        (json!({"mode": "ForwardOnly"}), ["Own", ""]),
        (
            json!({"mode": "AppendForward", "certDetailsToAdd": ["Subject", "URI"]}),
            ["Own Hash Subject URI", ""],
        ),
        (
            json!({"mode": "SanitizeSet", "certDetailsToAdd": ["Cert", "Chain", "DNS"]}),
            ["Hash Cert Chain DNS", ""],
        ),
        (json!({"mode": "Sanitize"}), ["", ""]),
    ] {
        site.set(json!({"tls": tls, "headers": {"xForwardedClientCert": forwarded}})).await;
        site.shows(&forwarded.to_string(), async || {
            let request = site.request().header("x-forwarded-client-cert", "Own=1");
            for (request, expected) in
                [request.clone().client_certificate(&certificate), request].iter().zip(expected)
            {
                let header = request
                    .send()
                    .await?
                    .echo()?
                    .headers
                    .remove("x-forwarded-client-cert")
                    .unwrap_or_default();
                let keys: Vec<_> =
                    header.split([',', ';']).filter_map(|pair| Some(pair.split_once('=')?.0)).collect();
                ensure!(keys.join(" ") == expected, "{header}");
            }
            Ok(())
        })
        .await;
    }
}
