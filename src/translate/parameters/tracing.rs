//! Turns `telemetry.tracing` into what Envoy traces and where it sends the spans. Shares are in millionths.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Fault,
    access_log::check_format,
    collector::{self, Collector, Otlp, is_header_name},
    fault,
};
use crate::api::{
    backend_traffic::Fraction,
    envoy_proxy::{
        CustomTag, CustomTagType, NamedTag, SamplerSpec, SamplerType, TracingProvider, TracingProviderType,
        TracingSpec,
    },
};

pub(super) const FIELD: &str = "spec.telemetry.tracing";
const ALL: u32 = 1_000_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tracing {
    pub tracer: Tracer,
    pub random_share: u32,
    pub client_share: u32,
    pub overall_share: u32,
    pub tags: BTreeMap<String, Tag>,
    /// Formats, of the client's request and of a try at the backend. An empty one leaves Envoy's name.
    pub span_names: [String; 2],
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Tracer {
    OpenTelemetry { otlp: Otlp, service: Option<String>, sampler: Option<Sampler> },
    Zipkin { collector: Collector, long_ids: bool, shared_spans: bool },
    Datadog { collector: Collector, service: Option<String> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sampler {
    pub share: u32,
    pub follows_parent: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Tag {
    Literal(String),
    Format(String),
    Environment { name: String, default: String },
    Header { name: String, default: String },
}

pub(super) fn parse(spec: &TracingSpec) -> Result<Tracing, Fault> {
    let Some(provider) = &spec.provider else { return fault(format!("{FIELD}.provider"), "is required") };
    let tracer = tracer(&format!("{FIELD}.provider"), provider)?;
    let rate = spec.sampling_rate.map(|rate| Fraction { numerator: Some(rate), denominator: None });
    let random = match (share("samplingRate", &rate)?, share("samplingFraction", &spec.sampling_fraction)?) {
        (Some(_), Some(_)) => return fault(FIELD, "set samplingRate or samplingFraction, not both"),
        // The sampler sees only the requests that Envoy has selected.
        _ if matches!(tracer, Tracer::OpenTelemetry { sampler: Some(_), .. }) => None,
        (rate, fraction) => rate.or(fraction),
    };
    let format = |field: String, text: &String| {
        check_format(text).map(|()| text.clone()).or_else(|cause| fault(field, cause))
    };
    let mut tags = BTreeMap::new();
    for (key, tag) in spec.custom_tags.iter().flatten() {
        tags.insert(key.clone(), custom_tag(&format!("{FIELD}.customTags[{key}]"), tag)?);
    }
    for (key, text) in spec.tags.iter().flatten() {
        tags.insert(key.clone(), Tag::Format(format(format!("{FIELD}.tags[{key}]"), text)?));
    }
    if tags.contains_key("") {
        return fault(FIELD, "a tag has no name");
    }
    let names = spec.span_name.clone().unwrap_or_default();
    let name =
        |side, text: Option<String>| format(format!("{FIELD}.spanName.{side}"), &text.unwrap_or_default());
    Ok(Tracing {
        tracer,
        random_share: random.unwrap_or(ALL),
        client_share: share("clientSamplingFraction", &spec.client_sampling_fraction)?.unwrap_or(0),
        overall_share: share("overallSamplingFraction", &spec.overall_sampling_fraction)?.unwrap_or(ALL),
        tags,
        span_names: [name("client", names.client)?, name("server", names.server)?],
    })
}

fn share(name: &str, fraction: &Option<Fraction>) -> Result<Option<u32>, Fault> {
    let Some(fraction) = fraction else { return Ok(None) };
    let invalid = || fault(format!("{FIELD}.{name}"), "must be a share from 0 to 100%");
    millionths(fraction).map_or_else(invalid, |share| Ok(Some(share)))
}

/// `None` unless it is from nothing to all.
pub(crate) fn millionths(fraction: &Fraction) -> Option<u32> {
    let (part, whole) = (fraction.numerator?, fraction.denominator.unwrap_or(100));
    (whole > 0 && (0..=whole).contains(&part))
        .then(|| (i128::from(part) * i128::from(ALL) / i128::from(whole)) as u32)
}

fn tracer(field: &str, provider: &TracingProvider) -> Result<Tracer, Fault> {
    let collector = collector::collector(field, provider.collector())?;
    let service = provider.service_name.clone().filter(|name| !name.is_empty());
    if provider.open_telemetry.is_some()
        && provider.r#type.is_some_and(|it| it != TracingProviderType::OpenTelemetry)
    {
        return fault(format!("{field}.openTelemetry"), "needs type OpenTelemetry");
    }
    if provider.r#type == Some(TracingProviderType::Datadog) {
        return Ok(Tracer::Datadog { collector, service });
    }
    if provider.r#type == Some(TracingProviderType::Zipkin) {
        let options = provider.zipkin.clone().unwrap_or_default();
        return Ok(Tracer::Zipkin {
            collector,
            long_ids: options.enable_128_bit_trace_id == Some(true),
            shared_spans: options.disable_shared_span_context != Some(true),
        });
    }
    let options = provider.open_telemetry.clone().unwrap_or_default();
    let field = format!("{field}.openTelemetry");
    Ok(Tracer::OpenTelemetry {
        otlp: collector::otlp(&field, collector, &options.headers, options.resource_attributes.as_ref())?,
        service,
        sampler: options.sampler.as_ref().map(sampler).transpose()?,
    })
}

fn sampler(spec: &SamplerSpec) -> Result<Sampler, Fault> {
    use SamplerType::*;
    const PERCENTAGE: &str = "provider.openTelemetry.sampler.samplingPercentage";
    let r#type = spec.r#type.unwrap_or(AlwaysOn);
    let share = match (r#type, share(PERCENTAGE, &spec.sampling_percentage)?) {
        (TraceIdRatio | ParentBasedTraceIdRatio, share) => share.unwrap_or(ALL),
        (_, Some(_)) => return fault(format!("{FIELD}.{PERCENTAGE}"), "needs one of the two ratio types"),
        (AlwaysOn | ParentBasedAlwaysOn, None) => ALL,
        (AlwaysOff | ParentBasedAlwaysOff, None) => 0,
    };
    let follows_parent =
        matches!(r#type, ParentBasedAlwaysOn | ParentBasedAlwaysOff | ParentBasedTraceIdRatio);
    Ok(Sampler { share, follows_parent })
}

fn custom_tag(field: &str, tag: &CustomTag) -> Result<Tag, Fault> {
    let named = |source: &str, written: &Option<NamedTag>| {
        let NamedTag { name, default_value } = written.clone().unwrap_or_default();
        match name.filter(|name| is_header_name(name.strip_prefix(':').unwrap_or(name))) {
            Some(name) => Ok((name, default_value.unwrap_or_default())),
            None => fault(format!("{field}.{source}.name"), "must be a name of letters, digits and -_."),
        }
    };
    match tag.r#type.unwrap_or(CustomTagType::Literal) {
        CustomTagType::Literal => match tag.literal.as_ref().and_then(|literal| literal.value.clone()) {
            Some(value) if !value.is_empty() => Ok(Tag::Literal(value)),
            _ => fault(format!("{field}.literal.value"), "is required"),
        },
        CustomTagType::Environment => {
            named("environment", &tag.environment).map(|(name, default)| Tag::Environment { name, default })
        }
        CustomTagType::RequestHeader => {
            named("requestHeader", &tag.request_header).map(|(name, default)| Tag::Header { name, default })
        }
    }
}
