//! The ConfigMap in which an operator asks for a Gateway to be moved, or for a fleet to be emptied.
//!
//! It lives in Berth's own namespace, where no tenant can write.

use std::{collections::BTreeMap, str::FromStr};

use serde_json::Value;

use super::{DecodeError, Kind, Meta, ObjectRef, Spec, field};
use crate::base::{
    fleet::FleetId,
    key::{NameError, ObjectKey},
};

/// Its value is the version of the format.
pub(crate) const LABEL: &str = "berth.dev/move";
pub(crate) const FORMAT: &str = "v1";
const GATEWAY: &str = "gateway";
const TO: &str = "to";
const FROM: &str = "from";
const ALONE: &str = "alone";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MoveRequest {
    /// The Gateway goes to this shared fleet, and stays there.
    To(ObjectKey, FleetId),
    /// The Gateway gets a fleet that no other joins.
    Alone(ObjectKey),
    /// Every Gateway leaves this shared fleet, and none joins it.
    From(FleetId),
}

impl MoveRequest {
    pub fn gateway(&self) -> Option<&ObjectKey> {
        match self {
            Self::To(gateway, _) | Self::Alone(gateway) => Some(gateway),
            Self::From(_) => None,
        }
    }

    pub fn data(&self) -> BTreeMap<String, String> {
        let (name, value) = match self {
            Self::To(_, fleet) => (TO, fleet.to_string()),
            Self::Alone(_) => (TO, ALONE.to_owned()),
            Self::From(fleet) => (FROM, fleet.to_string()),
        };
        let gateway = self.gateway().map(|gateway| (GATEWAY.to_owned(), gateway.to_string()));
        gateway.into_iter().chain([(name.to_owned(), value)]).collect()
    }
}

fn fault(field: impl Into<String>, cause: impl ToString) -> DecodeError {
    DecodeError { field: field.into(), cause: cause.to_string() }
}

fn parse<T: FromStr<Err = NameError>>(name: &str, text: &str) -> Result<T, DecodeError> {
    text.parse().map_err(|error| fault(format!("data.{name}"), error))
}

fn shared_fleet(name: &str, text: &str) -> Result<FleetId, DecodeError> {
    match parse(name, text)? {
        fleet @ FleetId::Shared { .. } => Ok(fleet),
        _ => Err(fault(format!("data.{name}"), "must be a shared fleet, as in berth:0")),
    }
}

impl Spec for MoveRequest {
    fn decode(object: &Value) -> Result<Self, DecodeError> {
        if object["metadata"]["labels"][LABEL] != FORMAT {
            return Err(fault(format!("metadata.labels[{LABEL}]"), format!("must be {FORMAT}")));
        }
        let data: BTreeMap<String, String> = field(object, "data")?;
        match [GATEWAY, TO, FROM].map(|name| data.get(name).map(String::as_str)) {
            [Some(gateway), Some(ALONE), None] => Ok(Self::Alone(parse(GATEWAY, gateway)?)),
            [Some(gateway), Some(to), None] => Ok(Self::To(parse(GATEWAY, gateway)?, shared_fleet(TO, to)?)),
            [None, None, Some(from)] => Ok(Self::From(shared_fleet(FROM, from)?)),
            _ => Err(fault("data", format!("must have either {GATEWAY} and {TO}, or {FROM}"))),
        }
    }

    fn links(&self, _meta: &Meta) -> Vec<ObjectRef> {
        match self {
            Self::To(gateway, _) | Self::Alone(gateway) => {
                vec![ObjectRef::new(Kind::Gateway, gateway.clone())]
            }
            Self::From(fleet) => fleet.shared_class().map(class).into_iter().collect(),
        }
    }
}

/// Where the index lists the requests to empty a class's fleets.
pub(crate) fn class(name: &str) -> ObjectRef {
    ObjectRef::new(Kind::GatewayClass, ObjectKey::cluster_scoped(name))
}
