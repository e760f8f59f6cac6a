//! Berth turns Gateway API objects into configuration for shared Envoy fleets.
//!
//! ```text
//!   Kubernetes ─► k8s ─► api ─► translate ─► xds ─► Envoy     every replica, for its shard
//!       ▲                           │         │
//!       │                  verdicts ▼         ▼ reports
//!       └──────── k8s ◄─────── ports, controller              the leader alone
//! ```
//!
//! Each module imports only from those above it, which `tests/translation/layers.rs` checks.
//!
//! | module | holds |
//! |---|---|
//! | `base` | keys, names, digests and fleet IDs |
//! | `api` | the kinds that Berth reads, trimmed |
//! | `translate` | from objects to Envoy resources and statuses, with no I/O |
//! | `ports` | the port record, and the protocol that keeps ports stable |
//! | `telemetry` | Berth's own logs, metrics and traces |
//! | `k8s` | the client and the watches |
//! | `xds` | the delta ADS server |
//! | `replica` | leader election, sharding, certificates and reports between replicas |
//! | `rate_limit` | the proxy before Envoy's rate limit service |
//! | `controller` | the loop that owns the state, the leader's writes, and provisioning |
//! | `tools` | what the commands do on a user's machine |
//! | `cli` | the commands and their flags |
//!
//! The library exists for the program and its tests. Its items are no interface for other crates.

pub mod api;
pub mod base;
pub mod cli;
pub mod controller;
pub mod k8s;
pub mod ports;
mod rate_limit;
pub mod replica;
pub mod telemetry;
pub mod tools;
pub mod translate;
pub mod xds;
