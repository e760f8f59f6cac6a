//! Rate limits, zones and HTTP/3, as a tenant uses them.

mod rate_limits;
mod zones;
