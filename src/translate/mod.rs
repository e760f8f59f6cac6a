//! Turns Gateway API objects into Envoy resources and statuses. It is synchronous and pure: it holds no client,
//! clock or lock, so every replica builds the same bytes from the same objects.
//!
//! ```text
//!   index ─► parameters ─► resolve ─┬─► model ─► envoy
//!                                   └─► verdicts ─► status
//! ```
//!
//! [`Translator`] drives these stages, and recomputes only what a change touches.

pub mod edges;
pub mod envoy;
pub mod index;
pub mod model;
pub mod parameters;
pub mod resolve;
pub mod status;
mod translator;

pub(crate) use resolve::Resolved;
pub use resolve::Settings;
pub(crate) use translator::{ClaimAction, ClaimStep, ClaimWrite, Counts};
pub use translator::{Effects, Translator};
