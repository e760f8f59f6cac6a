//! `berth status`, `ports`, `proxies`, `config` and `dashboard`, with the rights that the chart grants.

mod browser;
mod commands;
mod rights;
pub(crate) mod site;
pub(crate) mod webdriver;
