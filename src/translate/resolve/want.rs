//! What a Gateway's listeners and routes want of HostnameClaims, which tells the leader what to write.

use std::sync::Arc;

use crate::{
    api::{
        ObjectRef,
        hostname_claim::{Claimable, PortProtocol},
    },
    translate::index::Served,
};

/// One object's interest in a claim. Of those in one claim, the first in this order gets it if it is free.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Want {
    pub claimed: Claimable,
    pub stance: Stance,
    pub created: Box<str>,
    pub object: ObjectRef,
    pub namespace: Arc<str>,
    pub protocol: Option<PortProtocol>,
    pub is_shared: bool,
    /// It gets no new claim once its namespace has this many, or this many ports of the scope.
    pub limits: (usize, usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stance {
    /// The claim exists, and is in use.
    Holds,
    /// For what was being served before it needed a claim. Its claim comes before every wildcard.
    Keeps,
    Asks(Served),
    /// The claim is another namespace's.
    IsRefused,
}
