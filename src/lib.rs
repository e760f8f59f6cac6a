//! Berth turns Gateway API objects into configuration for shared Envoy fleets.
//!
//! ```text
//!   Kubernetes
//!       │ watch
//!       ▼
//!      api ─► index ─► resolve ─► model ─► envoy ─► xds ─► Envoy    every replica, for its shard
//!                         │                          │
//!                         ▼                          │ report
//!                      verdicts ◄────────────────────┘
//!                         │
//!                         ▼
//!             ports ► provision ► status ─► Kubernetes              the leader alone
//! ```
//!
//! `engine` is the one loop that owns the state and moves it along these arrows. `api`, `index`,
//! `parameters`, `resolve`, `model`, `envoy` and the allocator in `ports` are synchronous and pure:
//! they hold no client, clock or lock. `files` drives the same stages from manifests, with no cluster, and
//! `run` serves the result to an Envoy of its own. `explain` follows one request through a model.

pub mod api;
mod backoff;
pub mod cli;
pub mod client;
pub mod dashboard;
pub mod digest;
pub mod engine;
pub mod envoy;
pub mod explain;
pub mod files;
pub mod fleet;
pub mod index;
pub mod inspect;
mod json;
pub mod key;
pub mod lease;
pub mod model;
mod multimap;
pub mod names;
pub mod parameters;
pub mod pki;
pub mod ports;
pub mod provision;
pub mod replica;
pub mod report;
pub mod resolve;
pub mod run;
pub mod shard;
pub mod status;
mod supervisor;
pub mod telemetry;
pub mod terminal;
pub mod translate;
pub mod watch;
pub mod xds;
