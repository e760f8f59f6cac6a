//! The xDS server alone, given resources made by hand: no API server and no translation.

mod credentials;
mod model;
mod plane;
mod real_envoy;
mod rejections;
mod scripted;
mod site;
