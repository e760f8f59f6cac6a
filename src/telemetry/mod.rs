//! What the process says about itself: logs, metrics and probes.

pub mod http;
pub mod logs;
pub mod metrics;
