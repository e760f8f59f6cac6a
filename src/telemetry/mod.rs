//! Berth's own logs, metrics, traces and health probes.

pub mod catalog;
pub(crate) mod change_trace;
pub mod http;
pub(crate) mod logs;
pub mod metrics;
pub(crate) mod otlp;
