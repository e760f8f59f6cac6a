//! The external processors of an EnvoyExtensionPolicy.

use std::{sync::Arc, time::Duration};

use crate::translate::model::Backend;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Extensions {
    /// In the order in which a request passes them.
    pub processors: Vec<Processor>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Processor {
    pub backend: Arc<Backend>,
    /// `None` if not even the headers are sent.
    pub request: Option<Sent>,
    pub response: Option<Sent>,
    pub may_change_modes: bool,
    pub message_timeout: Duration,
    pub fail_open: bool,
    /// One that Envoy has a name for.
    pub status_on_error: u16,
    /// Its answers are neither waited for nor applied.
    pub only_observes: bool,
    /// Namespaces of dynamic metadata.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
}

/// What goes to a processor besides the headers.
#[derive(Debug, Clone, PartialEq)]
pub struct Sent {
    pub body: Option<Body>,
    pub attributes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Body {
    Streamed,
    Buffered,
    BufferedPartial,
}
