//! Reads from a Gateway's status how far it is from where a request wants it.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{condition::StoredConditions, move_request::MoveRequest},
    base::{fleet::FleetId, names},
    ports::Record,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: StoredConditions,
}

pub(crate) struct Progress {
    pub record: Option<Record>,
    /// The reason and message of its `Moving` condition.
    pub moving: Option<(String, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum State {
    /// With what Berth says of it, once it has seen the request.
    UnderWay(Option<String>),
    /// With its fleet, unless it has none or is gone.
    Done(Option<FleetId>),
}

impl Progress {
    /// A status that cannot be read counts as empty.
    pub(crate) fn of(status: &Value) -> Self {
        let Status { conditions } = Status::deserialize(status).unwrap_or_default();
        Self {
            record: conditions.get(names::PORTS_CONDITION).and_then(|it| it.message.parse().ok()),
            moving: conditions.get(names::MOVING_CONDITION).map(|it| (it.reason.clone(), it.message.clone())),
        }
    }

    pub(crate) fn fleet(&self) -> Option<&FleetId> {
        self.record.as_ref()?.fleet()
    }

    /// Without a request, any fleet will do.
    pub(crate) fn state(&self, request: Option<&MoveRequest>) -> State {
        let suits = |fleet: &FleetId| match request {
            Some(MoveRequest::To(_, to)) => fleet == to,
            Some(MoveRequest::Alone(_)) => fleet.is_alone(),
            Some(MoveRequest::From(from)) => fleet != from,
            None => self.moving.is_none(),
        };
        if self.fleet().is_none_or(suits) && self.record.as_ref().is_none_or(|record| record.other.is_none())
        {
            State::Done(self.fleet().cloned())
        } else {
            State::UnderWay(self.moving.as_ref().map(|(reason, message)| format!("{reason}: {message}")))
        }
    }
}
