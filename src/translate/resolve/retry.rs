//! A rule's timeouts and retries.

use std::time::Duration;

use super::{
    fault::{At, Fault, each},
    values,
};
use crate::{api::route, translate::model::http::Retry};

const MOST_ATTEMPTS: i64 = 1000;
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

/// Zero turns a timeout off.
pub(super) fn timeout(text: Option<&str>) -> Result<Option<Duration>, Fault> {
    Ok(text.map(values::duration).transpose()?.filter(|duration| !duration.is_zero()))
}

/// Zero attempts turn retries off.
pub(super) fn retry(retry: &route::Retry) -> Result<Option<Retry>, Fault> {
    let attempts = values::number(retry.attempts.unwrap_or(1), 0..=MOST_ATTEMPTS).at("attempts")?;
    let mut codes = each("codes", &retry.codes, |code| values::number(*code, 400..=599))?;
    codes.sort_unstable();
    codes.dedup();
    let backoff = retry.backoff.as_deref().map(values::duration).transpose().at("backoff")?;
    if backoff > Some(LONGEST_BACKOFF) {
        return Err(Fault::unsupported("is longer than an hour").at("backoff"));
    }
    // Envoy refuses a backoff of zero.
    let backoff = backoff.map(|backoff| backoff.max(Duration::from_millis(1)));
    Ok((attempts > 0).then_some(Retry { attempts, codes, backoff }))
}
