//! What a SecurityPolicy asks for.

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Security {}
