//! Placements and parameters in; Services, and the Envoys behind them, out. The leader alone runs it.

pub mod addresses;
pub mod fleets;
pub mod manifest;
pub(crate) mod quota;
pub mod service;
