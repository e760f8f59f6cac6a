//! The parser of a flag that counts something.

use std::ops::RangeBounds;

use clap::builder::RangedU64ValueParser;

pub(crate) fn count(range: impl RangeBounds<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}
