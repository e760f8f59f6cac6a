//! Tenants behind one address, under the chart's defaults.

mod commands;
mod ownership;
pub(crate) mod site;
mod traffic;
mod upkeep;
