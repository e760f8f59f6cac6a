//! Stands between the Envoys and Envoy's rate limit service, which trusts whoever calls it.
//!
//! ```text
//!   Envoy ── mutual TLS ─► server ─► proxy ── loopback ─► the rate limit service ─► Valkey or Redis
//! ```
//!
//! A tenant can read the key of its dedicated fleet, and clients choose the values that are counted. So the proxy
//! takes the tenant from the certificate, reduces each descriptor to a digest under that tenant's name, and bounds
//! how many counters a tenant has in the store.

mod budget;
mod counter;
mod proxy;
mod server;

pub(crate) use proxy::Proxy;
pub(crate) use server::serve;
