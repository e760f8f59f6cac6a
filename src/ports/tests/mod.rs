//! The real ledger, planner and steps, run against an API server in memory.

mod api;
mod interleavings;
mod leader;
mod moves;
mod scenarios;
