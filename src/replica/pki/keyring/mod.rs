//! Holds the CAs of Berth's Secret, and decides from the time which step of a rotation comes next.
//!
//! A rotation trusts the new CA (`next`), then signs with it (the old is `previous`), then drops the old.
//! Credentials from any one step work with those from the step before and the step after.

use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;

use super::{
    Authority, Credentials, Error, Settings,
    ca::{Ca, Fields},
    certificate::Certificate,
    credentials::{Data, required},
};

pub const SECRET_NAME: &str = "berth-ca";
/// On the Secret, asks for a rotation. Berth removes it as the rotation starts.
pub const ROTATE_ANNOTATION: &str = "berth.dev/rotate";

pub(super) const CURRENT: Fields = [Credentials::CERTIFICATE, Credentials::KEY];
const NEXT: Fields = ["next.crt", "next.key"];
const PREVIOUS: &str = "previous.crt";
const SINCE: &str = "since";
const FORMAT: &str = "format";
const FORMAT_V1: &[u8] = b"v1";

/// Only a leader delivers credentials, so time without one does not count. Whatever the wall clock says,
/// a leader must itself have watched a step for this long, or for the overlap if that is shorter.
const DELIVERY: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(super) struct Keyring {
    current: Ca,
    rotation: Rotation,
    /// When this step began.
    since: SystemTime,
}

#[derive(Clone)]
enum Rotation {
    Idle,
    Trusting { next: Ca },
    Retiring { previous: Certificate },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    Rotate,
    /// Stop trusting the present CA at once.
    Revoke,
}

impl Request {
    pub(super) fn of(annotation: &str) -> Self {
        if annotation == "revoke" { Self::Revoke } else { Self::Rotate }
    }
}

/// Where the next CA comes from.
#[derive(Clone)]
pub(super) enum Source {
    Generated,
    Given(Ca),
    /// The operator's Secret is not known, or is of no use.
    Unavailable,
}

impl Source {
    pub(super) fn next(&self, now: SystemTime, settings: &Settings) -> Result<Option<Ca>, Error> {
        match self {
            Self::Generated => Ca::generate(now, settings.ca_lifetime).map(Some),
            Self::Given(ca) if ca.certificate.expiry() <= now => Err(Error::Expired),
            Self::Given(ca) => Ok(Some(ca.clone())),
            Self::Unavailable => Ok(None),
        }
    }
}

pub(super) struct Step {
    pub keyring: Keyring,
    pub answers_request: bool,
    pub description: &'static str,
}

impl Keyring {
    pub(super) fn new(current: Ca, now: SystemTime) -> Self {
        Self { current, rotation: Rotation::Idle, since: now }
    }

    pub(super) fn read(data: &Data) -> Result<Self, Error> {
        if required(data, FORMAT)? != FORMAT_V1 {
            return Err(Error::Field { field: FORMAT, cause: "is not v1, the one that this release reads" });
        }
        let rotation = if data.contains_key(NEXT[0]) {
            Rotation::Trusting { next: Ca::read(data, NEXT)? }
        } else if let Some(pem) = data.get(PREVIOUS) {
            let unreadable = Error::Field { field: PREVIOUS, cause: "is not a PEM certificate" };
            Rotation::Retiring { previous: Certificate::parse(&pem.0).ok_or(unreadable)? }
        } else {
            Rotation::Idle
        };
        let since = humantime::parse_rfc3339(&String::from_utf8_lossy(required(data, SINCE)?))
            .map_err(|_| Error::Field { field: SINCE, cause: "is not an RFC 3339 time in UTC" })?;
        Ok(Self { current: Ca::read(data, CURRENT)?, rotation, since })
    }

    pub(crate) fn to_data(&self) -> Data {
        let since = humantime::format_rfc3339_seconds(self.since).to_string();
        let mut data = Data::from([
            (FORMAT.into(), ByteString(FORMAT_V1.into())),
            (SINCE.into(), ByteString(since.into())),
        ]);
        self.current.write(&mut data, CURRENT);
        match &self.rotation {
            Rotation::Idle => {}
            Rotation::Trusting { next } => next.write(&mut data, NEXT),
            Rotation::Retiring { previous } => {
                drop(data.insert(PREVIOUS.into(), ByteString(previous.pem().into())))
            }
        }
        data
    }

    pub(super) fn expiry(&self) -> SystemTime {
        self.current.certificate.expiry()
    }

    pub(super) fn authority(&self, lifetime: Duration) -> Authority {
        let current = self.current.certificate.pem();
        let trust = match &self.rotation {
            Rotation::Idle => current,
            Rotation::Trusting { next } => current + &next.certificate.pem(),
            Rotation::Retiring { previous } => previous.pem() + &current,
        };
        Authority::new(self.current.clone(), trust, lifetime)
    }

    /// The step that is due, for a leader that has watched the present one for `watched`.
    pub(super) fn step(
        &self,
        source: &Source,
        request: Option<Request>,
        watched: Duration,
        now: SystemTime,
        settings: &Settings,
    ) -> Result<Option<Step>, Error> {
        let step = |current: &Ca, rotation, answers_request, description| Step {
            keyring: Self { current: current.clone(), rotation, since: now },
            answers_request,
            description,
        };
        if request == Some(Request::Revoke) {
            let next = source.next(now, settings)?;
            return Ok(next.map(|ca| step(&ca, Rotation::Idle, true, "the CA is replaced, with no overlap")));
        }
        let left = self.current.certificate.left(now);
        let overlapped = watched >= settings.ca_overlap
            || watched >= DELIVERY
                && now.duration_since(self.since).is_ok_and(|age| age >= settings.ca_overlap);
        Ok(match &self.rotation {
            // Nothing that an expired CA signed still works, so there is nothing to wait for.
            Rotation::Trusting { next } if overlapped || left.is_zero() => {
                let rotation = Rotation::Retiring { previous: self.current.certificate.clone() };
                Some(step(next, rotation, false, "the new CA signs, and the old one is still trusted"))
            }
            Rotation::Retiring { .. } if overlapped => {
                Some(step(&self.current, Rotation::Idle, false, "the old CA is no longer trusted"))
            }
            Rotation::Trusting { .. } | Rotation::Retiring { .. } => None,
            Rotation::Idle => match source {
                Source::Given(ca) if ca.certificate == self.current.certificate => request.map(|_| {
                    step(
                        &self.current,
                        Rotation::Idle,
                        true,
                        "nothing to rotate to: renew the CA in --ca-secret",
                    )
                }),
                Source::Generated if request.is_none() && left > settings.ca_lifetime / 3 => None,
                _ => source.next(now, settings)?.map(|next| {
                    step(
                        &self.current,
                        Rotation::Trusting { next },
                        true,
                        "a new CA is trusted, and signs later",
                    )
                }),
            },
        })
    }
}

#[cfg(test)]
mod tests;
