//! Tests of translation alone, from manifests to status and Envoy resources, with no API server and no Envoy.

// Clippy exempts only the bodies of tests, and not the functions that they share.
#![allow(clippy::unwrap_used)]

mod baseline;
mod budgets;
mod certificates;
mod cluster;
mod generate;
mod golden;
mod guards;
mod hostnames;
mod incremental;
mod layers;
mod limits;
mod policies;
mod print;
mod reach;
mod refusals;
mod security;
mod status;
