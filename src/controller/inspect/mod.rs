//! The inspection endpoint, at which a replica tells the commands what it alone knows.

mod endpoint;
mod guard;
pub mod wire;

pub use endpoint::Endpoint;
pub(crate) use guard::Guard;
