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
//! they hold no client, clock or lock.

pub mod api;

pub mod cli;

pub mod client;

pub mod digest;

pub mod envoy;

pub mod fleet;

pub mod index;

pub mod key;

pub mod lease;

pub mod model;

pub mod names;

pub mod pki;

pub mod parameters;

pub mod provision;

pub mod ports;
pub mod replica;

pub mod report;

pub mod resolve;

pub mod shard;

pub mod status;

pub mod translate;

pub mod telemetry;
pub mod xds;

pub mod watch;
