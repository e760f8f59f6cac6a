//! What is known of one resource in one Envoy.

use std::{num::NonZeroU64, time::Instant};

use super::nack::Nack;
use crate::translate::envoy::{ResourceKind, Version};

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Held {
    #[default]
    Nothing,
    /// Any version or none. A NACK leaves this: Envoy may have applied the resource, or been spoiled by it.
    Unknown,
    /// In bytes, which need no alignment, so that a slot's flags fit beside them.
    At([u8; 8]),
}

impl Held {
    pub(super) fn at(version: Version) -> Self {
        Self::At(version.0.to_ne_bytes())
    }

    pub(super) fn parse(version: &str) -> Self {
        u64::from_str_radix(version, 16).map_or(Self::Unknown, |hash| Self::at(Version(hash)))
    }
}

/// An answer that Envoy waits for whatever version it holds: to a subscription, or to a change of cluster.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum RequiredResponse {
    #[default]
    Acked,
    Due,
    InFlight,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AckState {
    Pending,
    Accepted,
    Rejected,
}

/// There is one for each resource in each stream, so what is rare is boxed.
#[derive(Default)]
pub(super) struct Slot {
    pub held: Held,
    /// The nonce and version that have had no answer yet.
    pub sent: Option<Box<(NonZeroU64, Version)>>,
    pub required_response: RequiredResponse,
    /// Stays until some version is accepted.
    pub nack: Option<Box<Nack>>,
    /// Was in a rejected response, so it goes alone until it is accepted.
    pub suspect: bool,
    /// What is in flight went alone, so a NACK is its own.
    pub alone: bool,
    /// This replica has had it in a configuration, or was confirmed not to be behind.
    pub known: bool,
    /// Dates from an earlier stream, and has not been sent on this one.
    pub inherited: bool,
    /// Counts against the allowance for names that only the Envoy vouches for.
    pub charged: bool,
}

/// All that there is to a slot with nothing under way and nothing amiss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Dormant {
    held: Held,
    inherited: bool,
}

impl From<Dormant> for Slot {
    fn from(Dormant { held, inherited }: Dormant) -> Self {
        Self { held, inherited, known: true, ..Self::default() }
    }
}

impl Slot {
    pub(super) fn dormant(&self) -> Option<Dormant> {
        match *self {
            Self {
                held,
                inherited,
                sent: None,
                required_response: RequiredResponse::Acked,
                nack: None,
                suspect: false,
                alone: _,
                known: true,
                charged: false,
            } => Some(Dormant { held, inherited }),
            _ => None,
        }
    }

    fn refusal_of(&self, version: Version) -> Option<&Nack> {
        self.nack.as_deref().filter(|nack| nack.version == version)
    }

    pub(super) fn ack_state(&self, version: Version) -> AckState {
        if self.required_response != RequiredResponse::Acked {
            AckState::Pending
        } else if self.refusal_of(version).is_some() {
            AckState::Rejected
        } else if self.sent.is_none() && self.held == Held::at(version) {
            AckState::Accepted
        } else {
            AckState::Pending
        }
    }

    /// When `version` is to be sent again, if it was rejected for a reason that may pass.
    pub(super) fn retry_at(&self, version: Version) -> Option<Instant> {
        self.refusal_of(version).filter(|_| self.sent.is_none())?.retry_at
    }

    /// One version is in flight at a time, so a slow Envoy skips to the newest. Clusters cannot wait like
    /// that: their ACKs stop for as long as anybody's cluster warms.
    pub(crate) fn wants(&self, kind: ResourceKind, version: Version, now: Instant) -> bool {
        match (self.sent.as_deref().copied(), self.refusal_of(version)) {
            (Some((_, sent)), _) => kind == ResourceKind::Cluster && sent != version,
            _ if self.required_response == RequiredResponse::Due => true,
            (None, Some(nack)) => nack.retry_at.is_some_and(|at| at <= now),
            (None, None) => self.held != Held::at(version),
        }
    }
}
