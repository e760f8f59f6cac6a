//! Checks the types of field that several kinds of policy have, and gives values that are safe for Envoy.

use std::{ops::RangeInclusive, time::Duration};

use crate::{
    api::{
        policy as api,
        policy::{InvalidMessageAction, Quantity, StringMatchType},
    },
    translate::{
        model::policy::{Http2, Keepalive, TextMatch},
        resolve::{
            fault::{At, Fault, quoted},
            regex, values,
        },
    },
};

pub(crate) fn count(value: Option<i64>, range: RangeInclusive<i64>) -> Result<Option<u32>, Fault> {
    value.map(|value| values::number(value, range)).transpose()
}

pub(crate) fn duration(
    text: &Option<api::Duration>,
    range: RangeInclusive<Duration>,
) -> Result<Option<Duration>, Fault> {
    let Some(api::Duration(text)) = text else { return Ok(None) };
    let duration = values::duration(text)?;
    if !range.contains(&duration) {
        let [least, most] = [*range.start(), *range.end()].map(humantime::format_duration);
        return Err(Fault::unsupported(format!("{text} is not between {least} and {most}")));
    }
    Ok(Some(duration))
}

/// In bytes.
pub(crate) fn quantity(
    quantity: &Option<Quantity>,
    range: RangeInclusive<i64>,
) -> Result<Option<u32>, Fault> {
    count(quantity.as_ref().map(bytes_of).transpose()?, range)
}

pub(crate) fn bytes_of(quantity: &Quantity) -> Result<i64, Fault> {
    match quantity {
        Quantity::Number(bytes) => Ok(*bytes),
        Quantity::Text(text) => bytes(text)
            .ok_or_else(|| Fault::unsupported(format!("{} is not a size such as 32Ki", quoted(text)))),
    }
}

fn bytes(text: &str) -> Option<i64> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let power = |units: [&str; 7]| units.iter().position(|each| *each == unit).map(|power| power as u32);
    let decimal = power(["", "k", "M", "G", "T", "P", "E"]).map(|power| 1000_i64.pow(power));
    let binary = power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024_i64.pow(power));
    Some(digits.parse::<i64>().ok()?.saturating_mul(decimal.or(binary)?))
}

/// Within what Linux takes, since Envoy rejects a listener whose socket options cannot be set.
pub(crate) fn keepalive(spec: &api::TcpKeepalive) -> Result<Keepalive, Fault> {
    let seconds = |text| {
        let checked = duration(text, Duration::from_secs(1)..=Duration::from_hours(9))?;
        Ok(checked.map(|duration| duration.as_secs() as u32))
    };
    Ok(Keepalive {
        probes: count(spec.probes, 1..=127).at("probes")?,
        idle_time: seconds(&spec.idle_time).at("idleTime")?,
        interval: seconds(&spec.interval).at("interval")?,
    })
}

pub(crate) fn string_match(spec: &api::StringMatch) -> Result<TextMatch, Fault> {
    let value = spec.value.as_deref().filter(|value| !value.is_empty());
    let value = value.ok_or_else(|| Fault::unsupported("is required")).and_then(values::text).at("value")?;
    Ok(match spec.r#type.unwrap_or(StringMatchType::Exact) {
        StringMatchType::Exact => TextMatch::Exact(value),
        StringMatchType::Prefix => TextMatch::Prefix(value),
        StringMatchType::Suffix => TextMatch::Suffix(value),
        StringMatchType::RegularExpression => TextMatch::Regex(regex::check(&value).at("value")?),
    })
}

/// The windows are what one connection can make a shared Envoy buffer, so they stay far below HTTP/2's limit.
pub(crate) fn http2(spec: &api::Http2Settings) -> Result<Http2, Fault> {
    Ok(Http2 {
        stream_window: quantity(&spec.initial_stream_window_size, 65535..=16 << 20)
            .at("initialStreamWindowSize")?,
        connection_window: quantity(&spec.initial_connection_window_size, 65535..=64 << 20)
            .at("initialConnectionWindowSize")?,
        max_streams: count(spec.max_concurrent_streams, 1..=10_000).at("maxConcurrentStreams")?,
        spares_connection: spec.on_invalid_message == Some(InvalidMessageAction::TerminateStream),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_kubernetes_units_and_cannot_overflow() {
        for (text, expected) in
            [("1", 1), ("2k", 2000), ("32Ki", 32768), ("1Mi", 1 << 20), ("99Ei", i64::MAX)]
        {
            assert_eq!(bytes(text), Some(expected));
        }
        for text in ["", "Ki", "1K", "1.5Mi", "-1", "1 Mi", "99999999999999999999"] {
            assert_eq!(bytes(text), None, "{text:?}");
        }
    }
}
