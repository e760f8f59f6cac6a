//! Checks `telemetry`, and builds its model.

use crate::{
    api::backend_traffic as api,
    translate::{
        model::traffic::{NAME_PARTS, RouteTelemetry},
        parameters::{check_format, millionths},
        resolve::fault::{Fault, quoted},
    },
};

const LONGEST_NAME: usize = 128;

pub(super) fn check(spec: &api::RouteTelemetry) -> Result<RouteTelemetry, Fault> {
    let tracing = spec.tracing.clone().unwrap_or_default();
    let traced = tracing.sampling_fraction.as_ref().map(|fraction| {
        millionths(fraction).ok_or_else(|| {
            Fault::unsupported("must be a share from 0 to 100%").at("tracing.samplingFraction")
        })
    });
    let tags = tracing.tags.unwrap_or_default();
    for (key, format) in &tags {
        let is_reserved = key.is_empty() || ["gateway_namespace", "gateway_name"].contains(&key.as_str());
        let checked =
            if is_reserved { Err("is a name that cannot be set".into()) } else { check_format(format) };
        checked.map_err(|cause| Fault::unsupported(cause).at(format!("tracing.tags[{}]", quoted(key))))?;
    }
    let stat_name = spec.metrics.as_ref().and_then(|metrics| metrics.route_stat_name.clone());
    if let Some(name) = &stat_name {
        let text = NAME_PARTS.iter().fold(name.clone(), |text, operator| text.replace(operator, "-"));
        if name.len() > LONGEST_NAME
            || !text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_/".contains(&it))
        {
            let cause = format!("may have only letters, digits, -, _, / and {}", NAME_PARTS.join(", "));
            return Err(Fault::unsupported(cause).at("metrics.routeStatName"));
        }
    }
    Ok(RouteTelemetry { traced: traced.transpose()?, tags, stat_name })
}
