//! The port record and its text form:
//!
//! ```text
//! v1 controller=berth.dev/gateway-controller class=berth TCP/80=berth:0,12345,granted
//! ```
//!
//! While a Gateway moves, and only then, it is in format `v2`, which adds the other placement's class, fleet, stage
//! and claims:
//!
//! ```text
//! v2 controller=berth.dev/gateway-controller class=berth TCP/80=berth:0,12345,granted
//!    other=berth,berth:1,preparing TCP/80=23456,pending
//! ```

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::MAX_PORTS;
use crate::base::{
    fleet::FleetId,
    key::{ListenerPort, NameError, Transport, is_object_name},
};

const AT_REST: &str = "v1";
const MOVING: &str = "v2";
const OTHER: &str = "other=";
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
    pub other: Option<Box<Other>>,
}

/// The second placement of a Gateway that is moving.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Other {
    /// It has claims, all on a fleet that is not the first placement's, and no other placement of its own.
    pub record: Record,
    pub stage: Stage,
}

/// What clients may still expect of the other placement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Nothing: it has never been the current one.
    Preparing,
    /// The Service, which both placements share, may still lead to it.
    Switching,
    /// It is served until this many seconds after the Unix epoch.
    Until(u64),
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preparing => f.write_str("preparing"),
            Self::Switching => f.write_str("switching"),
            Self::Until(end) => write!(f, "{end}"),
        }
    }
}

impl Record {
    pub fn empty(controller: &Arc<str>, class: &Arc<str>) -> Self {
        Self { controller: controller.clone(), class: class.clone(), claims: BTreeMap::new(), other: None }
    }

    /// That of the current placement. The format has a fleet for each claim, but they are all the same.
    pub fn fleet(&self) -> Option<&FleetId> {
        self.claims.values().next().map(|claim| &claim.fleet)
    }

    /// The current placement, then the other one if there is one.
    pub fn placements(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.other.as_ref().map(|other| &other.record))
    }

    /// Of both placements.
    pub(crate) fn all_claims(&self) -> impl Iterator<Item = (&ListenerPort, &Claim)> {
        self.placements().flat_map(|placement| &placement.claims)
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> + '_ {
        self.all_claims().map(|(listener, claim)| claim.slot(*listener))
    }

    pub(super) fn claim_of(&self, slot: &Slot) -> Option<&Claim> {
        let names = |(listener, claim): &(&ListenerPort, &Claim)| {
            claim.port == slot.port && listener.transport == slot.transport && claim.fleet == slot.fleet
        };
        self.all_claims().find(names).map(|(_, claim)| claim)
    }

    /// In the current placement.
    pub fn has(&self, state: ClaimState) -> bool {
        self.claims.values().any(|claim| claim.state == state)
    }

    /// Whether the current placement has a claim that is not being released.
    pub fn is_held(&self) -> bool {
        self.has(ClaimState::Pending) || self.has(ClaimState::Granted)
    }

    /// Edits each placement.
    pub(super) fn edit(&mut self, mut edit: impl FnMut(&mut Self)) {
        edit(self);
        self.other.iter_mut().for_each(|other| edit(&mut other.record));
    }

    /// Marks the current placement's claims.
    pub(super) fn release(&mut self) {
        self.claims.values_mut().for_each(|claim| claim.state = ClaimState::Releasing);
    }

    /// Without a placement that has no claims, unless it is the only one.
    pub(super) fn pruned(mut self) -> Self {
        match self.other.take().filter(|other| !other.record.claims.is_empty()) {
            Some(other) if self.claims.is_empty() => other.record,
            other => Self { other, ..self },
        }
    }

    /// With the other placement as the current one, and the current one at `stage`.
    pub(super) fn swapped(&self, stage: Stage) -> Self {
        let mut record = self.clone();
        let Some(other) = record.other.take() else { return record };
        Self { other: Some(Box::new(Other { record, stage })), ..other.record }
    }

    fn add(&mut self, (listener, claim): (ListenerPort, Claim)) -> Result<(), RecordError> {
        if self.claims.len() == MAX_PORTS {
            return Err(RecordError::TooLong);
        }
        if self.claim_of(&claim.slot(listener)).is_some() || self.claims.insert(listener, claim).is_some() {
            return Err(RecordError::Repeated(listener));
        }
        Ok(())
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let other = self.other.as_ref().and_then(|other| Some((other, other.record.fleet()?)));
        let version = if other.is_some() { MOVING } else { AT_REST };
        write!(f, "{version} controller={} class={}", self.controller, self.class)?;
        for (listener, claim) in &self.claims {
            write!(f, " {listener}={},{},{}", claim.fleet, claim.port, claim.state.as_str())?;
        }
        // Its fleet is named once, or the largest record would not fit in a condition.
        let Some((other, fleet)) = other else { return Ok(()) };
        write!(f, " {OTHER}{},{fleet},{}", other.record.class, other.stage)?;
        (other.record.claims.iter()).try_for_each(|(listener, claim)| {
            write!(f, " {listener}={},{}", claim.port, claim.state.as_str())
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("it is longer than {MAX_LENGTH} characters or has more than {MAX_PORTS} claims")]
    TooLong,
    #[error("it does not start with {AT_REST} or {MOVING}, the formats that this release reads")]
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
        let is_moving = match words.next() {
            Some(AT_REST) => false,
            Some(MOVING) => true,
            _ => return Err(RecordError::Version),
        };
        let mut value_of = |name: &'static str| {
            let value = words.next().and_then(|word| word.strip_prefix(name)?.strip_prefix('='));
            value.filter(|value| !value.is_empty()).ok_or(RecordError::Missing(name))
        };
        let (controller, class) = (value_of("controller")?, value_of("class")?);
        if !is_object_name(class) {
            return Err(NameError::new(class, "the name of a class").into());
        }
        let mut record = Self::empty(&controller.into(), &class.into());
        let mut words = words.peekable();
        while let Some(word) = words.next_if(|word| !(is_moving && word.starts_with(OTHER))) {
            record.add(parse_claim(word, None)?)?;
        }
        if is_moving {
            let missing = RecordError::Missing("other placement");
            let (class, fleet, stage) = parse_other(words.next().ok_or(missing.clone())?)?;
            let mut other = Self::empty(&record.controller, &class);
            words.try_for_each(|word| other.add(parse_claim(word, Some(&fleet))?))?;
            if other.claims.is_empty() || record.claims.values().any(|claim| claim.fleet == fleet) {
                return Err(missing);
            }
            record.other = Some(Box::new(Other { record: other, stage }));
        }
        Ok(record)
    }
}

fn parse_other(word: &str) -> Result<(Arc<str>, FleetId, Stage), NameError> {
    let malformed = || NameError::new(word, "a placement such as other=berth,berth:1,preparing");
    let fields: Vec<_> = word.strip_prefix(OTHER).unwrap_or_default().splitn(4, ',').collect();
    let [class, fleet, stage] = fields[..] else { return Err(malformed()) };
    let named = [Stage::Preparing, Stage::Switching].into_iter().find(|known| known.to_string() == stage);
    let stage = named.or_else(|| stage.parse().ok().map(Stage::Until));
    Ok((class.into(), fleet.parse()?, stage.filter(|_| is_object_name(class)).ok_or_else(malformed)?))
}

/// The word names its own fleet unless one is given.
fn parse_claim(word: &str, fleet: Option<&FleetId>) -> Result<(ListenerPort, Claim), NameError> {
    let malformed = || NameError::new(word, "a claim such as TCP/80=berth:0,12345,granted");
    let (listener, claim) = word.split_once('=').ok_or_else(malformed)?;
    let (fleet, port, state) = match (fleet, &claim.splitn(4, ',').collect::<Vec<_>>()[..]) {
        (None, &[fleet, port, state]) => (fleet.parse()?, port, state),
        (Some(fleet), &[port, state]) => (fleet.clone(), port, state),
        _ => return Err(malformed()),
    };
    let port = port.parse().ok().filter(|port| *port != 0).ok_or_else(malformed)?;
    let states = [ClaimState::Pending, ClaimState::Granted, ClaimState::Releasing];
    let state = states.into_iter().find(|known| known.as_str() == state).ok_or_else(malformed)?;
    Ok((listener.parse()?, Claim { fleet, port, state }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "v1 controller=berth.dev/gateway-controller class=berth \
        TCP/53=berth:0,12345,granted TCP/80=berth:0,10080,releasing UDP/53=team-a/web,12345,pending";
    const MOVED: &str = "v2 controller=c class=edge TCP/80=edge:0,12345,granted \
        other=berth,berth:3,1700000000 TCP/80=23456,granted UDP/53=23457,releasing";

    #[test]
    fn a_version_1_record_reads_whole_and_is_written_back_the_same() {
        let record: Record = STORED.parse().unwrap();
        assert_eq!((&*record.controller, &*record.class), ("berth.dev/gateway-controller", "berth"));
        let expected = Claim { fleet: "berth:0".parse().unwrap(), port: 10080, state: ClaimState::Releasing };
        assert_eq!(record.claims[&ListenerPort::tcp(80)], expected);
        assert_eq!(record.to_string(), STORED);
    }

    #[test]
    fn a_version_2_record_has_both_placements_and_becomes_version_1_without_the_other() {
        let mut record: Record = MOVED.parse().unwrap();
        assert_eq!(record.to_string(), MOVED);
        let fleets: Vec<_> = record.slots().map(|slot| format!("{}={}", slot.fleet, slot.port)).collect();
        assert_eq!(fleets, ["edge:0=12345", "berth:3=23456", "berth:3=23457"]);
        assert_eq!(record.other.take().unwrap().stage, Stage::Until(1_700_000_000));
        assert_eq!(record.to_string(), "v1 controller=c class=edge TCP/80=edge:0,12345,granted");
    }

    #[test]
    fn a_record_folded_by_an_editor_reads_the_same() {
        assert_eq!(format!(" {}\n", STORED.replace(' ', "\r\n  ")).parse(), STORED.parse::<Record>());
    }

    #[test]
    fn a_faulty_record_says_what_is_wrong() {
        let claims: String = (1..=65).map(|port| format!(" TCP/{port}=b:0,{port},granted")).collect();
        for (text, cause) in [
            ("v3 controller=c class=b", "does not start with v1 or v2"),
            ("v2 controller=c class=b TCP/80=b:0,1,granted", "its other placement"),
            ("v2 controller=c class=b TCP/80=b:0,1,granted other=b,b:1,preparing", "its other placement"),
            (
                "v2 controller=c class=b TCP/80=b:0,1,granted other=b,b:0,7 TCP/80=2,granted",
                "its other placement",
            ),
            (
                "v2 controller=c class=b TCP/80=b:0,1,granted other=b,b:1,soon TCP/80=2,granted",
                "is not a placement",
            ),
            ("v1 controller=c class=b TCP/80=b:0,1,granted other=b,b:1,7 TCP/80=2,granted", "is not a"),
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
        let mut other = record.clone();
        let shared: FleetId = format!("{name}:{}", u32::MAX).parse().unwrap();
        other.claims.values_mut().for_each(|claim| claim.fleet = shared.clone());
        record.other = Some(Box::new(Other { record: other, stage: Stage::Until(u64::MAX) }));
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
            let mut text = random.choice([STORED, MOVED]).unwrap().to_owned();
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
