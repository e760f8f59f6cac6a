//! Derives from a Gateway's parameters how much it, a namespace and its fleet may have, and says which limit
//! is passed.

use std::sync::Arc;

use super::{
    claim::Claim,
    tally::{Spent, Tally},
    work::{LISTENER_LIMIT, NAMESPACE_LIMIT},
};
use crate::translate::parameters::{FleetMode, Parameters};

/// The parts of an Envoy's memory limit that configuration may take, in percent. Connections and buffers have the rest.
const SHARED_FLEET: i64 = 60;
const NAMESPACE: i64 = 45;
/// A dedicated fleet's owner has no neighbours to keep room for.
const DEDICATED_FLEET: i64 = 90;

/// What a fleet's draining listeners may take beyond its configuration's part, and whatever of that is not used.
const DRAINING: i64 = 10;

/// The most that a namespace's configuration, traffic and draining listeners take together.
const HALF: i64 = 50;
/// The most that a fleet's configuration and one namespace's traffic take together, which is just below where Envoy
/// refuses everybody's requests.
const CONFIGURATION_AND_TRAFFIC: i64 = 75;
/// Of what a namespace's configuration leaves of its half, one part in this many is for draining listeners, and the
/// rest for traffic.
const PARTS: i64 = 5;

/// The limit that a route or a listener would pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excess {
    Routes {
        limit: usize,
    },
    Encoded {
        limit: usize,
    },
    RegexWork {
        of_namespace: bool,
    },
    /// If it is not its `own`, it is that of a namespace whose routes or policies would be copied for it.
    Namespace {
        own: bool,
        limit: i64,
    },
    Fleet {
        limit: i64,
    },
}

impl Excess {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Routes { .. } => "TooManyRoutes",
            Self::RegexWork { .. } => "RegexTooCostly",
            _ => "ConfigurationTooLarge",
        }
    }

    /// `subject` is "route" or "listener".
    pub fn message(self, subject: &str) -> String {
        match self {
            Self::Routes { limit } => {
                format!("The Gateway has {limit} other routes, which is its limit (routesPerGateway)")
            }
            Self::Encoded { limit } => format!(
                "The {subject} would take the Gateway past its limit of {limit} bytes (configBytesPerGateway)"
            ),
            Self::RegexWork { of_namespace } => {
                let (whose, limit) = match of_namespace {
                    true => ("this namespace's", NAMESPACE_LIMIT),
                    false => ("its listener's", LISTENER_LIMIT),
                };
                format!(
                    "With the {subject} and its policies, one request could spend more than {} ms on {whose} \
                     regular expressions. Use fewer, start them with fixed text, or avoid a counted repetition \
                     after an unbounded one",
                    limit / 1_000_000
                )
            }
            Self::Namespace { own: true, limit } => format!(
                "The {subject} would take its namespace past its share of each Envoy's memory, {} MiB. A route with \
                 a wildcard hostname or none is copied for every hostname that it covers",
                limit >> 20
            ),
            Self::Namespace { own: false, limit } => format!(
                "The {subject} needs copies of another namespace's routes or policies, which would take that \
                 namespace past its share of each Envoy's memory, {} MiB",
                limit >> 20
            ),
            Self::Fleet { limit } => format!(
                "The {subject} would take its fleet past the {} MiB of each Envoy's memory that configuration may use",
                limit >> 20
            ),
        }
    }
}

/// How far a claim may fill the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Allowance {
    /// It leaves a twentieth of the memory, so that what is served can still gain endpoints or renew a certificate.
    Newcomer,
    Served,
    /// What answers in the place of a refused route, which by its nature comes when there is no room.
    Placeholder,
}

impl Allowance {
    pub(super) fn of_memory(self, limit: i64) -> i64 {
        if self == Self::Newcomer { limit - limit / 20 } else { self.of(limit) }
    }

    fn of(self, limit: i64) -> i64 {
        if self == Self::Placeholder { limit + limit / 8 } else { limit }
    }
}

/// What holds for one Gateway.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Limits {
    routes: usize,
    encoded: usize,
    /// `None` while its parameters are unknown.
    pub memory: Option<Memory>,
}

/// What holds for a whole fleet.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Memory {
    Limited {
        bytes: i64,
        /// Of a dedicated fleet.
        owner: Option<Arc<str>>,
    },
    #[default]
    Unlimited,
}

impl Limits {
    pub(super) fn new(parameters: &Parameters, are_known: bool, namespace: &Arc<str>) -> Self {
        let owner = (parameters.mode == FleetMode::Dedicated).then(|| namespace.clone());
        let limited = |bytes: u64| Memory::Limited { bytes: bytes.min(1 << 50) as i64, owner };
        Self {
            routes: parameters.limits.routes_per_gateway,
            encoded: parameters.limits.config_bytes_per_gateway,
            memory: are_known.then(|| parameters.envoy_memory().map_or(Memory::Unlimited, limited)),
        }
    }

    /// With a claim, only the work on its listeners is looked at.
    pub(crate) fn passed(
        &self,
        tally: &Tally,
        claim: Option<&Claim>,
        allowance: Allowance,
    ) -> Option<Excess> {
        let too_slow = |of_namespace: bool| {
            let limit = allowance.of(if of_namespace { NAMESPACE_LIMIT } else { LISTENER_LIMIT });
            match claim {
                Some(claim) => tally.work(claim, &of_namespace.then(|| claim.namespace.clone())) > limit,
                None => tally.all_work().any(|(payer, time)| payer.is_some() == of_namespace && time > limit),
            }
        };
        if tally.routes > self.routes as i64 {
            Some(Excess::Routes { limit: self.routes })
        } else if tally.total.encoded > allowance.of(self.encoded as i64) {
            Some(Excess::Encoded { limit: self.encoded })
        } else {
            [true, false]
                .into_iter()
                .find(|it| too_slow(*it))
                .map(|of_namespace| Excess::RegexWork { of_namespace })
        }
    }
}

impl Memory {
    pub(super) fn of_fleet(&self) -> Option<i64> {
        let Self::Limited { bytes, owner } = self else { return None };
        Some(bytes * if owner.is_some() { DEDICATED_FLEET } else { SHARED_FLEET } / 100)
    }

    fn of_namespace(&self, namespace: &str) -> Option<i64> {
        match self {
            Self::Limited { bytes, owner } if owner.as_deref() != Some(namespace) => {
                Some(bytes * NAMESPACE / 100)
            }
            _ => None,
        }
    }

    /// The bytes that a namespace's traffic may take. It is a whole percentage, so that few edits change it.
    pub(crate) fn room_for_traffic(&self, spent: &Spent, namespace: &str) -> Option<u64> {
        let Self::Limited { bytes, .. } = self else { return None };
        let percent = (bytes / 100).max(1);
        // Placeholders can take a namespace past its share.
        let own = spent.of(namespace).min(percent * NAMESPACE);
        let room = (percent * HALF - own) * (PARTS - 1) / PARTS;
        let room = room.min(percent * CONFIGURATION_AND_TRAFFIC - spent.total).max(0);
        Some((room - room % percent).cast_unsigned())
    }

    /// The bytes that may be draining for a namespace, and for the whole fleet.
    pub(crate) fn room_to_drain(&self, spent: &Spent, namespace: &str) -> Option<(u64, u64)> {
        let Self::Limited { bytes, .. } = self else { return None };
        let fleet = (self.of_fleet()? - spent.total).max(0) + bytes * DRAINING / 100;
        let own = spent.of(namespace);
        // Half of an estimate is for the copy that an update replaces, and that is the one which drains.
        let room = own / 2 + (bytes * HALF / 100 - own).max(0) / PARTS;
        let room = self.of_namespace(namespace).map_or(fleet, |_| room.min(fleet / 2));
        Some((room.cast_unsigned(), fleet.cast_unsigned()))
    }

    /// Of the namespaces, only those that were touched are looked at. `own` is looked at first.
    pub(crate) fn passed(
        &self,
        spent: &Spent,
        own: Option<&Arc<str>>,
        allowance: Allowance,
    ) -> Option<Excess> {
        let of_namespace = |namespace: &Arc<str>| {
            let limit = self.of_namespace(namespace)?;
            (*spent.namespaces.get(namespace)? > allowance.of_memory(limit))
                .then_some(Excess::Namespace { own: Some(namespace) == own, limit })
        };
        let limit = self.of_fleet()?;
        (own.into_iter().chain(&spent.touched).find_map(of_namespace))
            .or((spent.total > allowance.of_memory(limit)).then_some(Excess::Fleet { limit }))
    }
}
