//! Writes and reads the end of an `Accepted` message, which records what a route or a listener was granted.

use std::fmt;

const OPENING: &str = " [budget v1: ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reservation {
    /// The memory that it would take on a Gateway by itself.
    pub(super) kib: i64,
    pub(super) digest: u64,
}

impl Reservation {
    pub(super) fn parse(message: &str) -> Option<Self> {
        let (kib, digest) = message.split_once(OPENING)?.1.strip_suffix(']')?.split_once("KiB ")?;
        Some(Self { kib: kib.parse::<u32>().ok()?.into(), digest: u64::from_str_radix(digest, 16).ok()? })
    }
}

/// As the end of a message.
impl fmt::Display for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{OPENING}{}KiB {:016x}]", self.kib, self.digest)
    }
}
