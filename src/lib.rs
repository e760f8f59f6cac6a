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
//! they hold no client, clock or lock. `files` drives the same stages from manifests, with no cluster.

pub mod api;
pub mod cli;
pub mod client;
pub mod digest;
pub mod engine;
pub mod envoy;
pub mod files;
pub mod fleet;
pub mod index;
pub mod key;
pub mod lease;
pub mod model;
pub mod names;
pub mod parameters;
pub mod pki;
pub mod ports;
pub mod provision;
pub mod replica;
pub mod report;
pub mod resolve;
pub mod shard;
pub mod status;
pub mod telemetry;
pub mod translate;
pub mod watch;
pub mod xds;
