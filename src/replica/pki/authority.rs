//! Decides which credentials a fleet or a replica should hold, and issues new ones when its own are no longer
//! right.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use rcgen::{IsCa, KeyUsagePurpose};

use super::{
    Credentials, Error, Peer,
    ca::Ca,
    certificate::{Certificate, template},
};
use crate::base::fleet::FleetId;

/// The CA that signs now, and all that are trusted now.
pub struct Authority {
    signer: Ca,
    trust: String,
    lifetime: Duration,
}

impl Authority {
    pub(super) fn new(signer: Ca, trust: String, lifetime: Duration) -> Self {
        Self { signer, trust, lifetime }
    }

    /// An issuer that no cluster knows, whose CA and certificates last for `lifetime`.
    pub fn generate(now: SystemTime, lifetime: Duration) -> Result<Self, Error> {
        let signer = Ca::generate(now, lifetime)?;
        let trust = signer.certificate.pem();
        Ok(Self::new(signer, trust, lifetime))
    }

    pub fn issue(&self, fleet: &FleetId, now: SystemTime) -> Result<Credentials, Error> {
        self.issue_to(&Peer::Fleet(fleet.clone()), now)
    }

    /// `None` while `held` is still right. Ask whenever the CA changes, and as time passes.
    /// `held` may be anything that a tenant wrote.
    pub(crate) fn renew(
        &self,
        fleet: &FleetId,
        held: Option<&Credentials>,
        now: SystemTime,
    ) -> Result<Option<Credentials>, Error> {
        self.renew_for(&Peer::Fleet(fleet.clone()), held, now)
    }

    /// How often to ask [`Self::renew`], so that no certificate comes near its end.
    pub(crate) fn renewal_interval(&self) -> Duration {
        (self.lifetime / 10).min(Duration::from_mins(10))
    }

    pub(super) fn renew_for(
        &self,
        peer: &Peer,
        held: Option<&Credentials>,
        now: SystemTime,
    ) -> Result<Option<Credentials>, Error> {
        match held.filter(|held| self.may_keep(peer, held, now)) {
            Some(held) if held.trust == self.trust => Ok(None),
            Some(held) => Ok(Some(Credentials { trust: self.trust.clone(), ..held.clone() })),
            None => self.issue_to(peer, now).map(Some),
        }
    }

    fn may_keep(&self, peer: &Peer, held: &Credentials, now: SystemTime) -> bool {
        let Some(leaf) = Certificate::parse(held.certificate.as_bytes()) else { return false };
        let ca = &self.signer.certificate;
        // A certificate that ends with its CA would gain nothing by renewal.
        (leaf.left(now) > self.lifetime / 2 || leaf.expiry() >= ca.expiry())
            && Peer::of(leaf.der()).as_ref() == Some(peer)
            && leaf.is_signed_by(ca)
            && leaf.matching_key(held.key.as_bytes()).is_some()
    }

    pub(super) fn issue_to(&self, peer: &Peer, now: SystemTime) -> Result<Credentials, Error> {
        let ca_expiry = self.signer.certificate.expiry();
        if ca_expiry <= now {
            return Err(Error::Expired);
        }
        let mut params = template(peer.common_name(), now, ca_expiry.min(now + self.lifetime));
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // Two trusted CAs may have one name.
        params.use_authority_key_identifier_extension = true;
        peer.describe_in(&mut params)?;
        let key = super::ca::new_key()?;
        let certificate = self.signer.sign(&params, &key)?;
        Ok(Credentials { certificate, key: key.serialize_pem(), trust: self.trust.clone() })
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Authority({})", self.signer.certificate.x509().subject())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn authority(now: SystemTime) -> Authority {
        Authority { lifetime: DAY * 10, ..Authority::generate(now, DAY * 100).unwrap() }
    }

    fn fleet() -> FleetId {
        "team-a/web".parse().unwrap()
    }

    #[test]
    fn a_certificate_names_its_fleet_however_long_the_name() {
        let now = SystemTime::now();
        for text in ["berth:0".to_owned(), format!("{}/{}", "n".repeat(63), "g".repeat(253))] {
            let fleet: FleetId = text.parse().unwrap();
            let issued = authority(now).issue(&fleet, now).unwrap();
            let leaf = Certificate::parse(issued.certificate.as_bytes()).unwrap();
            assert_eq!(Peer::of(leaf.der()), Some(Peer::Fleet(fleet)));
            assert_eq!(Credentials::from_data(&issued.to_data()), Some(issued));
        }
    }

    #[test]
    fn a_certificate_is_renewed_halfway_and_never_outlives_its_ca() {
        let now = SystemTime::now();
        let authority = authority(now);
        let renew = |held, days| authority.renew(&fleet(), Some(held), now + DAY * days);
        let first = authority.issue(&fleet(), now).unwrap();
        assert_eq!(renew(&first, 4).unwrap(), None);
        assert_ne!(renew(&first, 6).unwrap().unwrap().key, first.key);
        let last = renew(&first, 95).unwrap().unwrap();
        assert_eq!(renew(&last, 99).unwrap(), None);
        assert!(matches!(renew(&first, 101), Err(Error::Expired)));
    }

    #[test]
    fn credentials_that_were_tampered_with_are_put_right() {
        let now = SystemTime::now();
        let (authority, stranger) = (authority(now), authority(now));
        let good = authority.issue(&fleet(), now).unwrap();
        let others = authority.issue(&"team-b/web".parse().unwrap(), now).unwrap();
        let foreign = Credentials { trust: good.trust.clone(), ..stranger.issue(&fleet(), now).unwrap() };
        let wrong_key = Credentials { key: others.key.clone(), ..good.clone() };
        let garbage = Credentials { certificate: "x".into(), ..good.clone() };
        for bad in [others, foreign, wrong_key, garbage] {
            let renewed = authority.renew(&fleet(), Some(&bad), now).unwrap().unwrap();
            assert_ne!(renewed.key, bad.key);
            assert_eq!(authority.renew(&fleet(), Some(&renewed), now).unwrap(), None);
        }
        let untrusting = Credentials { trust: String::new(), ..good.clone() };
        assert_eq!(authority.renew(&fleet(), Some(&untrusting), now).unwrap(), Some(good));
    }

    #[test]
    fn debug_output_holds_no_key() {
        let now = SystemTime::now();
        let authority = authority(now);
        let printed = format!("{authority:?} {:?}", authority.issue(&fleet(), now).unwrap());
        let expected =
            regex::Regex::new(r"^Authority\(CN=Berth CA \w{16}\) Credentials \{ \.\. \}$").unwrap();
        assert!(expected.is_match(&printed), "{printed}");
    }
}
