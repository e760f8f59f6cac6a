//! The two measures of a piece of configuration.

use std::{
    iter::Sum,
    ops::{Add, Mul, Sub},
};

/// In bytes. A refund is negative.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Cost {
    /// As it is sent, which is what `configBytesPerGateway` limits.
    pub encoded: i64,
    /// As Envoy holds it.
    pub memory: i64,
}

impl Cost {
    pub(super) fn new(encoded: usize, memory: usize) -> Self {
        Self { encoded: encoded as i64, memory: memory as i64 }
    }

    /// To five bits, so that a slight change rewrites no status. Memory is rounded up, to stay an upper bound, and
    /// the encoded size down, so that rounding refuses nothing.
    pub(super) fn rounded(self) -> Self {
        let step = |bytes: i64| 1 << bytes.max(16).ilog2().saturating_sub(4);
        let down = |bytes: i64| bytes - bytes % step(bytes);
        Self { encoded: down(self.encoded), memory: down(self.memory + step(self.memory) - 1) }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { encoded: self.encoded + other.encoded, memory: self.memory + other.memory }
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { encoded: self.encoded - other.encoded, memory: self.memory - other.memory }
    }
}

impl Mul<i64> for Cost {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self { encoded: self.encoded * times, memory: self.memory * times }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}
