//! Creates and maintains Gateways' Services, and the Envoys behind them. Only the leader runs it.

pub mod addresses;
pub mod fleets;
pub mod manifest;
pub(crate) mod quota;
pub mod service;
