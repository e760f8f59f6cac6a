//! What the commands do on a user's machine: read manifests, inspect a cluster, explain a request, convert other
//! projects' objects and run an Envoy.

pub mod dashboard;
pub mod explain;
pub mod files;
pub mod inspect;
pub(crate) mod migrate;
pub(crate) mod moves;
pub mod run;
pub(crate) mod terminal;
