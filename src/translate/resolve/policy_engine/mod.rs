//! Finds the policies in force on each listener and rule, and gives their verdicts.
//!
//! The engine walks down from the Gateway, through ListenerSet, listener and route, to the rule. At each
//! level one policy, or a group of SecurityPolicies, holds the target, and replaces what was inherited or is merged
//! over it. A guard that cannot be applied closes its target.

mod envoy_gateway;
mod levels;
mod routes;

pub(super) use levels::{Engine, Inherited, Line, Link, Root};
