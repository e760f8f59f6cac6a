//! What the process says about itself: logs, metrics, traces and probes.

pub mod catalog;
pub mod change_trace;
pub mod http;
pub mod logs;
pub mod metrics;
pub mod otlp;
