//! What every other module may use: keys, names, digests and fleet IDs, and a little plumbing for tasks that retry.

pub mod backoff;
pub mod crypto;
pub mod digest;
pub mod fleet;
pub mod json;
pub mod key;
pub mod multimap;
pub mod names;
pub mod retry_log;
pub mod supervisor;
