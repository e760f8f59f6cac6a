//! Converts the objects of Envoy Gateway and of ingress-nginx to manifests for Berth.
//!
//! ```text
//!   files, cluster ─► input ─► envoy_gateway, nginx ─► output ─► the checks of `berth check`
//! ```
//!
//! Whatever cannot be carried is an error. If it guards a route, the output has that route closed.

pub(crate) mod cluster;
pub(crate) mod envoy_gateway;
mod input;
pub(crate) mod nginx;
mod output;

pub(crate) use input::Input;
pub(crate) use output::{Migration, Output};
