//! The one hash behind versions, generated names and first choices of port.
//!
//! Replicas of different releases must agree on it, so it is taken over explicit bytes and never
//! through `std::hash::Hash`. It is cryptographic because tenants choose the input.

use ring::digest::{Context, SHA256};

/// The first 64 bits of SHA-256 over the parts, each preceded by its length.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> u64 {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    context.finish().as_ref().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_the_same_in_every_release() {
        assert_eq!(digest(["team-a", "web"]), 0xd97e_7f40_ba27_3599);
    }

    #[test]
    fn parts_do_not_run_together() {
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }
}
