//! Berth against a real API server and real Envoys, in the test bed. `docs/testing.md` says how to run these.

mod fleets;
mod parameters;
mod ads;
mod backstop;
mod replicas;
mod test_bed;
