//! What a BackendTrafficPolicy asks for.

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Traffic {}
