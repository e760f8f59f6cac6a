//! Talks to the API server: the client, the watches, and whether those are current.

pub mod client;
mod freshness;
pub mod watch;

pub(crate) use freshness::Freshness;
