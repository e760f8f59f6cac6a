//! No tenant can hurt another: whatever one writes, a bystander on the same fleet notices nothing.

mod bad_inputs;
pub(crate) mod bystander;
mod data;
mod generated;
pub(crate) mod junk;
mod limits;
mod mutation;
pub(crate) mod table;
