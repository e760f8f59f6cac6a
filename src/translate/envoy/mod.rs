//! A Gateway's model in, encoded Envoy resources out.

mod access_log;
pub(crate) mod allowance;
pub mod bootstrap;
mod builder;
mod canonical;
mod client;
mod cluster;
mod clusters;
mod collector;
mod connection_manager;
pub(crate) mod endpoints;
mod listener;
mod memo;
mod metric_sinks;
mod overload;
mod policy;
pub mod print;
mod proto;
pub(crate) mod readiness;
mod resource;
mod route;
mod route_table;
mod scope;
mod security;
pub(crate) mod standalone;
mod stream;
mod tls;
mod tracing;
mod traffic;
mod virtual_hosts;

pub(crate) use builder::Builder;
pub(crate) use resource::Version;
pub use resource::{GatewayConfig, Resource, ResourceKind, owner_of};
