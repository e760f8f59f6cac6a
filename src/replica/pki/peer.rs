//! The identity that a certificate names. Issued certificates outlive a release, so these forms may not
//! change.

use std::sync::Arc;

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, SanType};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use super::SERVER_NAME;
use crate::{
    base::fleet::FleetId,
    translate::envoy::bootstrap::{FLEET_URI, RATE_LIMIT_NAME, SCRAPER_URI},
};

const REPLICA_PREFIX: &str = "urn:berth:replica:";
const RATE_LIMIT_URI: &str = "urn:berth:rate-limit";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Peer {
    Fleet(FleetId),
    /// With its identity.
    Replica(Arc<str>),
    /// Whoever may read every Envoy's metrics, and nothing else.
    Scraper,
    /// What Envoys call for global rate limits.
    RateLimit,
}

impl Peer {
    /// Reads a certificate that has been verified. It must have exactly one URI.
    pub(crate) fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let names = certificate.subject_alternative_name().ok()??;
        let mut uris = names.value.general_names.iter().filter_map(|name| match name {
            GeneralName::URI(uri) => Some(*uri),
            _ => None,
        });
        let (Some(uri), None) = (uris.next(), uris.next()) else { return None };
        match uri.strip_prefix(FLEET_URI) {
            Some(fleet) => fleet.parse().ok().map(Self::Fleet),
            None if uri == SCRAPER_URI => Some(Self::Scraper),
            None if uri == RATE_LIMIT_URI => Some(Self::RateLimit),
            None => uri.strip_prefix(REPLICA_PREFIX).map(|identity| Self::Replica(identity.into())),
        }
    }

    pub(super) fn common_name(&self) -> &'static str {
        match self {
            Self::Fleet(_) => "Berth fleet",
            Self::Replica(_) => "Berth replica",
            Self::Scraper => "Berth scraper",
            Self::RateLimit => "Berth rate limit service",
        }
    }

    /// A tenant can read a dedicated fleet's key, so a fleet gets neither the name nor the usage of a server.
    pub(super) fn describe_in(&self, params: &mut CertificateParams) -> Result<(), rcgen::Error> {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        let uri = match self {
            Self::Fleet(fleet) => format!("{FLEET_URI}{fleet}"),
            Self::Scraper => SCRAPER_URI.to_owned(),
            Self::RateLimit => {
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
                params.subject_alt_names.push(SanType::DnsName(RATE_LIMIT_NAME.try_into()?));
                RATE_LIMIT_URI.to_owned()
            }
            Self::Replica(identity) => {
                params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
                params.subject_alt_names.push(SanType::DnsName(SERVER_NAME.try_into()?));
                format!("{REPLICA_PREFIX}{identity}")
            }
        };
        params.subject_alt_names.push(SanType::URI(uri.try_into()?));
        Ok(())
    }
}
