//! Checks single values as users write them, and gives values that are safe for Envoy.

use std::{ops::RangeInclusive, time::Duration};

use super::fault::{At, Fault, quoted};
use crate::{
    api::filter::Fraction,
    base::key::is_dns_name,
    translate::model::{Hostname, http::WHOLE},
};

/// Envoy allows 16,384 bytes in a header's value, and each `%` is sent doubled.
const TEXT_LENGTH: usize = 8192;
const NAME_LENGTH: usize = 256;

/// Refuses what has a field of a newer Gateway API, given the path to that field.
pub(super) fn no_unknown_field(field: Option<&str>) -> Result<(), Fault> {
    field.map_or(Ok(()), |field| Err(Fault::unsupported("is a field that Berth does not know").at(field)))
}

pub(super) fn number<T: TryFrom<i64>>(value: i64, range: RangeInclusive<i64>) -> Result<T, Fault> {
    range.contains(&value).then(|| T::try_from(value).ok()).flatten().ok_or_else(|| {
        Fault::unsupported(format!("{value} is not between {} and {}", range.start(), range.end()))
    })
}

pub(super) fn millionths(fraction: &Fraction) -> Result<u32, Fault> {
    let whole: i64 = number(fraction.denominator.unwrap_or(100), 1..=i32::MAX.into()).at("denominator")?;
    let part: i64 = number(fraction.numerator, 0..=whole).at("numerator")?;
    Ok((part * i64::from(WHOLE) / whole) as u32)
}

pub(super) fn port(value: i64) -> Result<u16, Fault> {
    number(value, 1..=65535)
}

pub(super) fn hostname(text: &str) -> Result<Hostname, Fault> {
    Hostname::parse(text).ok_or_else(|| Fault::unsupported(format!("{} is not a hostname", quoted(text))))
}

/// A hostname that is not a wildcard.
pub(super) fn precise_hostname(text: &str) -> Result<String, Fault> {
    if is_dns_name(text) {
        Ok(text.to_owned())
    } else {
        Err(Fault::unsupported(format!("{} is not a hostname without a wildcard", quoted(text))))
    }
}

/// The name of a header, a query parameter or a method.
pub(super) fn token(text: &str) -> Result<&str, Fault> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if (1..=NAME_LENGTH).contains(&text.len()) && text.bytes().all(allowed) {
        Ok(text)
    } else {
        Err(Fault::unsupported(format!("{} is not a valid name in HTTP", quoted(text))))
    }
}

/// The value of a header or a query parameter.
pub(super) fn text(text: &str) -> Result<String, Fault> {
    if text.len() > TEXT_LENGTH {
        Err(Fault::unsupported(format!("is longer than {TEXT_LENGTH} bytes")))
    } else if text.chars().any(|c| c.is_ascii_control() && c != '\t') {
        Err(Fault::unsupported(format!("{} has a control character", quoted(text))))
    } else {
        Ok(text.to_owned())
    }
}

/// A path that may be followed by a query and a fragment.
pub(super) fn location(text: &str) -> Result<&str, Fault> {
    let cause = if !text.starts_with('/') {
        "does not start with a slash"
    } else if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        "has a space, a control character or a character outside ASCII; percent-encode it"
    } else if text.len() > TEXT_LENGTH {
        "is too long"
    } else {
        return Ok(text);
    };
    Err(Fault::unsupported(format!("{} {cause}", quoted(text))))
}

pub(super) fn path(text: &str) -> Result<&str, Fault> {
    if text.contains(['?', '#']) {
        return Err(Fault::unsupported(format!("{} has a query or a fragment", quoted(text))));
    }
    location(text)
}

/// Gateway API's form: up to four parts, each of up to five digits and one of `h`, `m`, `s` and `ms`.
pub(super) fn duration(text: &str) -> Result<Duration, Fault> {
    let parse = || {
        let (mut rest, mut total) = (text, Duration::ZERO);
        for _ in 0..4 {
            let (digits, tail) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count().min(5));
            let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
            let (unit, millis) = units.into_iter().find(|(unit, _)| tail.starts_with(unit))?;
            total += Duration::from_millis(digits.parse::<u64>().ok()? * millis);
            rest = &tail[unit.len()..];
            if rest.is_empty() {
                return Some(total);
            }
        }
        None
    };
    parse().ok_or_else(|| Fault::unsupported(format!("{} is not a duration such as 1m30s", quoted(text))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_gateway_apis_form() {
        for (text, millis) in [("0s", 0), ("500ms", 500), ("1m30s", 90_000), ("1h1m1s1ms", 3_661_001)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "1", "s", "1d", "-1s", "1.5s", "100000s", "1s1s1s1s1s", "1s "] {
            assert!(duration(text).is_err(), "{text:?}");
        }
    }
}
