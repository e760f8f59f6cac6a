//! No tenant can hurt another: whatever one writes, a bystander on the same fleet notices nothing.

mod bad_inputs;
pub mod bystander;
mod data;
mod generated;
pub mod junk;
mod limits;
mod mutation;
pub mod table;
