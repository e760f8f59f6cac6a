//! A BackendTrafficPolicy's settings in; their model out.

use super::{
    Fault,
    policy::{Context, Policy},
};
use crate::{
    api::{Kind, backend_traffic::BackendTrafficSpec},
    model::traffic::Traffic,
};

impl Policy for Traffic {
    const KIND: Kind = Kind::BackendTrafficPolicy;
    const FAILS_CLOSED: bool = false;
    type Spec = BackendTrafficSpec;

    fn resolve(_: &Self::Spec, _: &mut Context) -> Result<Self, Fault> {
        Ok(Self {})
    }

    fn size(&self) -> usize {
        0
    }
}
