//! Checks a ClientTrafficPolicy's settings for listeners that terminate TLS, and builds their model.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::list;
use crate::{
    api::{
        client_traffic as api,
        client_traffic::{ClientTls, SubjectAltNames, ValidationMode},
        reference::Reference,
    },
    translate::{
        model::{ClientValidation, NameKind, client::Tls, policy::TextMatch},
        resolve::{
            certificates,
            fault::{At, Fault, Reason, each, quoted},
            handshake,
            policy::{Context, values::string_match},
        },
    },
};

pub(super) fn check(spec: &ClientTls, context: &mut Context) -> Result<Tls, Fault> {
    let algorithms = handshake::check(spec)?;
    let alpn = spec.alpn_protocols.as_ref().map(|names| each("alpnProtocols", names, |name| protocol(name)));
    let validation = spec.client_validation.as_ref().map(|spec| validation(spec, context));
    Ok(Tls {
        alpn: alpn.transpose()?,
        fingerprints: spec.fingerprints.clone().unwrap_or_default(),
        validation: validation.transpose().at("clientValidation")?,
        ..algorithms
    })
}

/// Envoy joins the names with commas, and splits them again.
fn protocol(name: &str) -> Result<String, Fault> {
    let valid =
        (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',');
    valid
        .then(|| name.to_owned())
        .ok_or_else(|| Fault::unsupported(format!("{} is not a protocol's name", quoted(name))))
}

fn validation(spec: &api::ClientValidation, context: &mut Context) -> Result<ClientValidation, Fault> {
    let (required, verified) = match spec.mode {
        Some(ValidationMode::Request) => (false, false),
        Some(ValidationMode::RequireAny) => (true, false),
        Some(ValidationMode::VerifyIfGiven) => (false, true),
        Some(ValidationMode::RequireAndVerify) => (true, true),
        None => (spec.optional != Some(true), true),
    };
    let key_hashes = each("spkiHashes", list(&spec.spki_hashes), |text| key_hash(text))?;
    let certificate_hashes =
        each("certificateHashes", list(&spec.certificate_hashes), |text| certificate_hash(text))?;
    let alt_names =
        spec.subject_alt_names.as_ref().map(alt_names).transpose().at("subjectAltNames")?.unwrap_or_default();
    // With any of these Envoy would demand a certificate whatever the mode, or else ignore them.
    let restricts = !(key_hashes.is_empty() && certificate_hashes.is_empty() && alt_names.is_empty());
    if restricts && !(required && verified) {
        let cause = "spkiHashes, certificateHashes and subjectAltNames need a mode of RequireAndVerify";
        return Err(Fault::unsupported(cause));
    }

    let references = list(&spec.ca_certificate_refs).iter().cloned().map(|each| Reference {
        group: each.group.unwrap_or_default(),
        kind: each.kind.or(Some("Secret".into())),
        namespace: each.namespace,
        name: each.name.unwrap_or_default(),
        ..Reference::default()
    });
    let references: Vec<_> = references.collect();
    let author = context.author("/tls/clientValidation");
    let name = format!("client-ca/policy/{}", author.key);
    let (trust, faults) = certificates::trust(context.reader, author, &references, name, Reason::InvalidKind);
    let none =
        faults.first().cloned().unwrap_or_else(|| Fault::unsupported("is required").at("caCertificateRefs"));
    context.unresolved.extend(faults.into_iter().map(|fault| fault.at("spec.tls.clientValidation")));
    Ok(ClientValidation {
        key_hashes,
        certificate_hashes,
        alt_names,
        accepts_expired: spec.allow_expired_certificate == Some(true),
        ..ClientValidation::new(trust.ok_or(none)?, required, verified)
    })
}

fn key_hash(text: &str) -> Result<String, Fault> {
    let valid = STANDARD.decode(text).is_ok_and(|bytes| bytes.len() == 32);
    valid.then(|| text.to_owned()).ok_or_else(|| Fault::unsupported("is not a SHA-256 hash in base64"))
}

fn certificate_hash(text: &str) -> Result<String, Fault> {
    let digits = text.replace(':', "");
    let valid = digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    valid.then_some(digits).ok_or_else(|| Fault::unsupported("is not a SHA-256 hash in hexadecimal"))
}

fn alt_names(spec: &SubjectAltNames) -> Result<Vec<(NameKind, TextMatch)>, Fault> {
    let mut names = Vec::new();
    for (kind, field, matches) in [
        (NameKind::Dns, "dnsNames", &spec.dns_names),
        (NameKind::Email, "emailAddresses", &spec.email_addresses),
        (NameKind::Ip, "ipAddresses", &spec.ip_addresses),
        (NameKind::Uri, "uris", &spec.uris),
    ] {
        names.extend(each(field, list(matches), string_match)?.into_iter().map(|text| (kind, text)));
    }
    // With no names Envoy would admit every certificate.
    if names.is_empty() {
        return Err(Fault::unsupported("needs at least one name"));
    }
    Ok(names)
}
