//! Resolves `csrf` into the origins that may send requests which change something.

use super::{items, required};
use crate::{
    api::{filter::Fraction, security::CsrfSpec},
    translate::{
        model::{http::Text, security::Csrf},
        resolve::{
            fault::{At, Fault, each},
            filter::cors,
            regex, values,
        },
    },
};

pub(super) fn check(spec: &CsrfSpec) -> Result<Csrf, Fault> {
    let shadowed = spec.shadow_fraction.as_ref().map(|written| {
        let numerator = *required("numerator", &written.numerator)?;
        values::millionths(&Fraction { numerator, denominator: written.denominator })
    });
    Ok(Csrf {
        origins: each("additionalOrigins", items(&spec.additional_origins), |text| host_and_port(text))?,
        shadowed: shadowed.transpose().at("shadowFraction")?.unwrap_or(0),
    })
}

/// Envoy compares only these.
fn host_and_port(text: &str) -> Result<Text, Fault> {
    let rest = |origin: &str| origin.split_once("://").map(|(_, rest)| rest.to_owned());
    let pattern = match cors::origin(text)? {
        Text::Exact(origin) => match rest(&origin) {
            Some(rest) => return Ok(Text::Exact(rest)),
            None => None,
        },
        Text::Regex(origin) => rest(&origin.pattern),
    };
    regex::check(pattern.as_deref().unwrap_or(".*")).map(Text::Regex)
}
