//! Kubernetes objects in, small comparable structs out.
//!
//! Each object is decoded alone and trimmed to what Berth reads. The types are lenient: enums are open
//! and unknown fields are ignored, so an object from a newer Gateway API reaches `resolve`, which can
//! say in its status what is not supported.

#[macro_use]
mod schema;

pub mod backend_tls_policy;
pub mod backend_traffic;
pub mod certificate;
pub mod class;
pub mod client_traffic;
pub mod condition;
pub mod crd;
pub mod endpoint_slice;
pub mod envoy_proxy;
pub mod filter;
pub mod gateway;
pub mod gateway_service;
pub mod grant;
pub mod kept_parameters;
mod kind;
pub mod known_fields;
pub mod listener;
pub mod listener_set;
pub mod namespace;
mod object;
pub mod pod;
pub mod policy;
pub mod quota;
pub mod reference;
pub mod route;
pub mod secret;
pub mod security;
pub mod service;

pub use kind::{Body, Kind, Presence, Scope, Typed};
use object::check_spec;
pub use object::{Change, DecodeError, Meta, Object, ObjectRef, Spec, View, field};
pub(crate) use schema::DURATION;
