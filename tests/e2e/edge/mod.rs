//! Tenants behind one address, under the chart's defaults.

pub(crate) mod site;
mod traffic;
mod upkeep;
