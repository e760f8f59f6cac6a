//! Certificates for the mutual TLS between Envoys and replicas, and among replicas.
//!
//! From the CA's Secret come an [`Authority`] that signs for fleets, and this replica's own [`Tls`]. No type
//! here prints a key, and no error quotes what it failed to parse.

mod authority;
mod ca;
mod certificate;
mod credentials;
mod envoy_verifier;
mod keeper;
mod keyring;
mod peer;
mod tls;

use std::time::Duration;

pub use authority::Authority;
pub use credentials::Credentials;
pub(crate) use keeper::{ISSUED, Keeper, read_authority};
pub use keyring::{ROTATE_ANNOTATION, SECRET_NAME};
pub(crate) use peer::Peer;
pub(crate) use tls::Tls;
pub use tls::client_config;

pub use crate::translate::envoy::bootstrap::SERVER_NAME;

#[derive(Debug, Clone, clap::Args)]
#[group(id = "pki")]
#[command(next_help_heading = "Certificates")]
pub struct Settings {
    /// A TLS Secret in Berth's namespace that holds the CA to sign with [default: Berth makes its own]
    #[arg(long, env = "BERTH_CA_SECRET", value_name = "NAME")]
    pub ca_secret: Option<String>,
    /// How long a CA that Berth makes is valid. It is rotated when a third of this is left
    #[arg(long, env = "BERTH_CA_LIFETIME", default_value = "10y", value_parser = parse_period)]
    pub ca_lifetime: Duration,
    /// How long a new CA is trusted before it signs, and the old one after that. It must outlast the
    /// delivery of a changed Secret to every Envoy
    #[arg(long, env = "BERTH_CA_OVERLAP", default_value = "1h", value_parser = parse_period)]
    pub ca_overlap: Duration,
    /// How long the certificates of fleets and replicas are valid. They are renewed halfway
    #[arg(long, env = "BERTH_CERTIFICATE_LIFETIME", default_value = "90d", value_parser = parse_period)]
    pub certificate_lifetime: Duration,
}

impl Settings {
    /// A rotation takes two overlaps, and must fit in the last third of a CA's life.
    pub fn check(&self) -> Result<(), Error> {
        if self.ca_lifetime / 3 > self.ca_overlap * 2 { Ok(()) } else { Err(Error::NoTimeToRotate) }
    }
}

/// A duration that certificates' dates can express.
pub(crate) fn parse_period(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_hours(100 * 8766);
    let period = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let fits = (Duration::from_secs(1)..=CENTURY).contains(&period);
    fits.then_some(period).ok_or_else(|| "must be between 1s and 100y".to_owned())
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{field}: {cause}")]
    Field { field: &'static str, cause: &'static str },
    #[error("the CA has expired")]
    Expired,
    #[error("cannot sign a certificate: {0}")]
    Sign(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("--ca-lifetime must be more than six times --ca-overlap, or a CA would expire while it rotates")]
    NoTimeToRotate,
}
