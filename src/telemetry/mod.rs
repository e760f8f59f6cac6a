//! What the process says about itself: logs, metrics, traces and probes.

pub mod catalog;
pub(crate) mod change_trace;
pub mod http;
pub(crate) mod logs;
pub mod metrics;
pub(crate) mod otlp;
