//! A SecurityPolicy's model in; its part of Envoy's resources out.

pub struct Encoder;

impl super::policy::Hooks for Encoder {}
