//! A Gateway's model in, encoded Envoy resources out.

pub mod bootstrap;
pub(crate) mod readiness;
mod resource;

pub use resource::{GatewayConfig, Resource, ResourceKind, Version, owner_of};
