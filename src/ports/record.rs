//! The port record and its text form:
//!
//! ```text
//! v1 controller=berth.dev/gateway-controller class=berth TCP/80=berth:0,12345,granted
//! ```

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::MAX_PORTS;
use crate::base::{
    fleet::FleetId,
    key::{ListenerPort, NameError, Transport, is_object_name},
};

const VERSION: &str = "v1";
/// The most that a condition's message holds. Tenants write the annotation, so this bounds their input.
const MAX_LENGTH: usize = 32_768;

/// A container port of a fleet, which at most one Gateway may hold.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub fleet: FleetId,
    pub transport: Transport,
    pub port: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClaimState {
    Pending,
    Granted,
    Releasing,
}

impl ClaimState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Granted => "granted",
            Self::Releasing => "releasing",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub fleet: FleetId,
    pub port: u16,
    pub state: ClaimState,
}

impl Claim {
    pub fn pending(fleet: &FleetId, port: u16) -> Self {
        Self { fleet: fleet.clone(), port, state: ClaimState::Pending }
    }

    pub fn slot(&self, listener: ListenerPort) -> Slot {
        Slot { fleet: self.fleet.clone(), transport: listener.transport, port: self.port }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub controller: Arc<str>,
    pub class: Arc<str>,
    pub claims: BTreeMap<ListenerPort, Claim>,
}

impl Record {
    pub fn empty(controller: &Arc<str>, class: &Arc<str>) -> Self {
        Self { controller: controller.clone(), class: class.clone(), claims: BTreeMap::new() }
    }

    /// The format has a fleet for each claim, but this release keeps a Gateway's claims together.
    pub fn fleet(&self) -> Option<&FleetId> {
        self.claims.values().next().map(|claim| &claim.fleet)
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> + '_ {
        self.claims.iter().map(|(listener, claim)| claim.slot(*listener))
    }

    pub(super) fn claim_of(&self, slot: &Slot) -> Option<&Claim> {
        let names = |(listener, claim): &(&ListenerPort, &Claim)| {
            claim.port == slot.port && listener.transport == slot.transport && claim.fleet == slot.fleet
        };
        self.claims.iter().find(names).map(|(_, claim)| claim)
    }

    pub fn has(&self, state: ClaimState) -> bool {
        self.claims.values().any(|claim| claim.state == state)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION} controller={} class={}", self.controller, self.class)?;
        self.claims.iter().try_for_each(|(listener, claim)| {
            write!(f, " {listener}={},{},{}", claim.fleet, claim.port, claim.state.as_str())
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("it is longer than {MAX_LENGTH} characters or has more than {MAX_PORTS} claims")]
    TooLong,
    #[error("it does not start with {VERSION}, the only format that this release reads")]
    Version,
    #[error("it does not name its {0}")]
    Missing(&'static str),
    #[error("it claims {0}, or its container port, twice")]
    Repeated(ListenerPort),
    #[error(transparent)]
    Malformed(#[from] NameError),
}

impl FromStr for Record {
    type Err = RecordError;

    fn from_str(text: &str) -> Result<Self, RecordError> {
        if text.len() > MAX_LENGTH {
            return Err(RecordError::TooLong);
        }
        let mut words = text.split_ascii_whitespace();
        if words.next() != Some(VERSION) {
            return Err(RecordError::Version);
        }
        let mut value_of = |name: &'static str| {
            let value = words.next().and_then(|word| word.strip_prefix(name)?.strip_prefix('='));
            value.filter(|value| !value.is_empty()).ok_or(RecordError::Missing(name))
        };
        let (controller, class) = (value_of("controller")?, value_of("class")?);
        if !is_object_name(class) {
            return Err(NameError::new(class, "the name of a class").into());
        }
        let mut record = Self::empty(&controller.into(), &class.into());
        for word in words {
            let (listener, claim) = parse_claim(word)?;
            if record.claims.len() == MAX_PORTS {
                return Err(RecordError::TooLong);
            }
            if record.claim_of(&claim.slot(listener)).is_some()
                || record.claims.insert(listener, claim).is_some()
            {
                return Err(RecordError::Repeated(listener));
            }
        }
        Ok(record)
    }
}

fn parse_claim(word: &str) -> Result<(ListenerPort, Claim), NameError> {
    let malformed = || NameError::new(word, "a claim such as TCP/80=berth:0,12345,granted");
    let (listener, claim) = word.split_once('=').ok_or_else(malformed)?;
    let [fleet, port, state] = claim.splitn(4, ',').collect::<Vec<_>>()[..] else { return Err(malformed()) };
    let port = port.parse().ok().filter(|port| *port != 0).ok_or_else(malformed)?;
    let states = [ClaimState::Pending, ClaimState::Granted, ClaimState::Releasing];
    let state = states.into_iter().find(|known| known.as_str() == state).ok_or_else(malformed)?;
    Ok((listener.parse()?, Claim { fleet: fleet.parse()?, port, state }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "v1 controller=berth.dev/gateway-controller class=berth \
        TCP/53=berth:0,12345,granted TCP/80=berth:0,10080,releasing UDP/53=team-a/web,12345,pending";

    #[test]
    fn a_version_1_record_reads_whole_and_is_written_back_the_same() {
        let record: Record = STORED.parse().unwrap();
        assert_eq!((&*record.controller, &*record.class), ("berth.dev/gateway-controller", "berth"));
        let expected = Claim { fleet: "berth:0".parse().unwrap(), port: 10080, state: ClaimState::Releasing };
        assert_eq!(record.claims[&ListenerPort::tcp(80)], expected);
        assert_eq!(record.to_string(), STORED);
    }

    #[test]
    fn a_record_folded_by_an_editor_reads_the_same() {
        assert_eq!(format!(" {}\n", STORED.replace(' ', "\r\n  ")).parse(), STORED.parse::<Record>());
    }

    #[test]
    fn a_faulty_record_says_what_is_wrong() {
        let claims: String = (1..=65).map(|port| format!(" TCP/{port}=b:0,{port},granted")).collect();
        for (text, cause) in [
            ("v2 controller=c class=b", "does not start with v1"),
            ("v1 class=b", "its controller"),
            ("v1 controller=c class=b TCP/80=b:0,0,granted", "is not a claim"),
            ("v1 controller=c class=b SCTP/80=b:0,1,granted", "is not a port"),
            ("v1 controller=c class=b TCP/80=b,1,granted", "is not a fleet"),
            ("v1 controller=c class=b TCP/80=b:0,1,granted TCP/81=b:0,1,granted", "twice"),
            (&format!("v1 controller=c class=b{claims}"), "more than 64 claims"),
        ] {
            let error = text.parse::<Record>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn the_largest_record_fits_in_a_condition() {
        let name = "a".repeat(253);
        let mut record = Record::empty(&name.as_str().into(), &name.as_str().into());
        let fleet = format!("{}/{name}", "n".repeat(63)).parse().unwrap();
        for port in 65_000..65_000 + MAX_PORTS as u16 {
            let claim = Claim { state: ClaimState::Releasing, ..Claim::pending(&fleet, port) };
            record.claims.insert(ListenerPort::tcp(port), claim);
        }
        assert_eq!(record.to_string().parse(), Ok(record));
    }

    /// `BERTH_FUZZ_ROUNDS` makes it a long run.
    #[test]
    fn mutated_text_never_panics_and_what_reads_survives_a_round_trip() {
        let rounds = std::env::var("BERTH_FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
        let pieces =
            ["", " ", "=", ",", ":", "/", "0", "+1", "65536", "é", "\0", "\u{2028}", "TCP/80", STORED];
        let mut random = fastrand::Rng::with_seed(1);
        let mut read = 0;
        for _ in 0..rounds {
            let mut text = STORED.to_owned();
            for _ in 0..random.usize(1..4) {
                let start = text.floor_char_boundary(random.usize(..=text.len()));
                let end = text.floor_char_boundary(start + random.usize(..6));
                text.replace_range(start..end, random.choice(pieces).unwrap());
            }
            if let Ok(record) = text.parse::<Record>() {
                assert_eq!(record.to_string().parse(), Ok(record), "{text:?}");
                read += 1;
            }
        }
        assert!(read > rounds / 100 && read < rounds / 2, "{read} of {rounds} read");
    }
}
