//! Kubernetes objects in, small comparable structs out.
//!
//! Each object is decoded alone and trimmed to what Berth reads. The types are lenient: enums are open
//! and unknown fields are ignored, so an object from a newer Gateway API reaches `resolve`, which can
//! say in its status what is not supported.

pub mod class;
pub mod condition;
pub mod envoy_proxy;
pub mod gateway;
pub mod gateway_service;
pub mod kept_parameters;
mod kind;
pub mod listener;
mod object;

pub use kind::{Body, Kind, Presence, Scope, Typed};
pub use object::{Change, DecodeError, Meta, Object, ObjectRef, Spec, View, field};
