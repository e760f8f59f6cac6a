//! The entries of the descriptors that Envoy sends for a global rate limit.
//!
//! Envoys and the proxy that reads these are upgraded apart, so no key may change its meaning. Others are ignored.

/// Of the rate limit service's configuration.
pub(crate) const DOMAIN: &str = "berth";

/// `NAMESPACE/...`, which names the rule and what it covers.
pub(crate) const COUNTER: &str = "counter";
/// Each `Distinct` value in turn.
pub(crate) const VALUE: &str = "value";
/// `REQUESTS/UNIT`.
pub(crate) const LIMIT: &str = "limit";
/// The same from the request's metadata. It comes first if it is well formed.
pub(crate) const OWN_LIMIT: &str = "own-limit";
/// 1 unless it is a number.
pub(crate) const COST: &str = "cost";

/// For one request.
pub(crate) const MOST_RULES: usize = 256;
pub(crate) const MOST_COST: u32 = 1_000_000_000;
