//! A SecurityPolicy's settings in; their model out.

use super::{
    Fault,
    policy::{Context, Policy},
};
use crate::{
    api::{Kind, security::SecuritySpec},
    model::security::Security,
};

impl Policy for Security {
    const KIND: Kind = Kind::SecurityPolicy;
    const FAILS_CLOSED: bool = true;
    type Spec = SecuritySpec;

    fn resolve(_: &Self::Spec, _: &mut Context) -> Result<Self, Fault> {
        Ok(Self {})
    }

    fn size(&self) -> usize {
        0
    }
}
