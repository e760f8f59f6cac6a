//! Turns `spec.telemetry` into what Envoy logs, counts and traces, and the collectors that it needs for that.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::{
    AccessLog, Fault, HealthLog, LogFormat, LogSink, Parameters, Tag, Tracer, Tracing, access_log,
    collector::{self, Collector, Otlp},
    fault, tracing,
};
use crate::api::envoy_proxy::{CustomTagType, EnvoyProxySpec, MetricSinkSpec, ProviderType};

const HEALTH_LOG: &str = "spec.telemetry.healthCheckLog";
const METRIC_SINKS: &str = "spec.telemetry.metrics.sinks";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Telemetry {
    /// Empty when access logs are off.
    pub access_logs: Vec<AccessLog>,
    pub health_log: Option<HealthLog>,
    pub tracing: Option<Arc<Tracing>>,
    pub per_route_stats: bool,
    pub per_endpoint_stats: bool,
    pub size_stats: bool,
}

/// It is the whole Envoy's, and so in its bootstrap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct MetricSink {
    pub otlp: Otlp,
    pub delta_counters: bool,
    pub delta_histograms: bool,
}

impl Telemetry {
    /// Whether a log or a span may read a variable of Envoy's container.
    pub(crate) fn reads(&self, variable: &str) -> bool {
        let operator = format!("%ENVIRONMENT({variable})%");
        let in_log = |log: &AccessLog| match &log.format {
            LogFormat::Default => false,
            LogFormat::Text(text) => text.contains(&operator),
            LogFormat::Json(fields) => fields.values().any(|text| text.contains(&operator)),
        };
        let in_tag = |tag: &Tag| match tag {
            Tag::Format(text) => text.contains(&operator),
            Tag::Environment { name, .. } => name == variable,
            Tag::Literal(_) | Tag::Header { .. } => false,
        };
        let in_span = |it: &Arc<Tracing>| {
            it.tags.values().any(in_tag) || it.span_names.iter().any(|name| name.contains(&operator))
        };
        self.access_logs.iter().any(in_log) || self.tracing.iter().any(in_span)
    }

    /// Those of logs and spans, each with whether it is spoken to in gRPC.
    pub(crate) fn collectors(&self) -> BTreeSet<(&Collector, bool)> {
        let logs = self.access_logs.iter().filter_map(|log| match &log.sink {
            LogSink::File(_) => None,
            LogSink::Als(als) => Some((&als.collector, true)),
            LogSink::OpenTelemetry(otlp) => Some((&otlp.collector, true)),
        });
        let spans = self.tracing.iter().map(|tracing| match &tracing.tracer {
            Tracer::OpenTelemetry { otlp, .. } => (&otlp.collector, true),
            Tracer::Zipkin { collector, .. } | Tracer::Datadog { collector, .. } => (collector, false),
        });
        logs.chain(spans).collect()
    }
}

pub(super) fn parse(spec: &EnvoyProxySpec) -> Result<(Telemetry, Vec<MetricSink>), Fault> {
    let written = spec.telemetry.clone().unwrap_or_default();
    let metrics = written.metrics.unwrap_or_default();
    let sinks = metrics.sinks.iter().flatten().enumerate();
    let sinks: Vec<_> = sinks.map(|(index, sink)| metric_sink(index, sink)).collect::<Result<_, _>>()?;
    if !sinks.is_empty() && spec.provider.as_ref().and_then(|it| it.r#type) == Some(ProviderType::External) {
        return fault(METRIC_SINKS, "belongs to the bootstrap, which is yours with provider External");
    }
    let telemetry = Telemetry {
        access_logs: access_log::parse(&written.access_log.unwrap_or_default())?,
        health_log: (written.health_check_log.as_ref())
            .map(|it| HealthLog::parse(HEALTH_LOG, it, true))
            .transpose()?,
        tracing: written.tracing.as_ref().map(tracing::parse).transpose()?.map(Arc::new),
        per_route_stats: metrics.enable_per_route_stats == Some(true),
        per_endpoint_stats: metrics.enable_per_endpoint_stats == Some(true),
        size_stats: metrics.enable_request_response_sizes_stats == Some(true),
    };
    Ok((telemetry, sinks))
}

fn metric_sink(index: usize, sink: &MetricSinkSpec) -> Result<MetricSink, Fault> {
    let field = format!("{METRIC_SINKS}[{index}].openTelemetry");
    let Some(sink) = &sink.open_telemetry else { return fault(field, "is required") };
    let collector = collector::collector(&field, sink.collector())?;
    Ok(MetricSink {
        otlp: collector::otlp(&field, collector, &sink.headers, sink.resource_attributes.as_ref())?,
        delta_counters: sink.report_counters_as_deltas == Some(true),
        delta_histograms: sink.report_histograms_as_deltas == Some(true),
    })
}

/// A tenant's Envoy may send to a Service of the tenant's, whose endpoints are filtered like any backend's, or to
/// where the class sends anyway. What a DNS name leads to could not be checked, and a bootstrap has only names.
pub(super) fn check_tenant(class: &Parameters, own: &EnvoyProxySpec, namespace: &str) -> Result<(), Fault> {
    const CLASS_ONLY: &str = "can be set only in a class's EnvoyProxy";
    let Some(own) = &own.telemetry else { return Ok(()) };
    if own.metrics.as_ref().is_some_and(|metrics| metrics.sinks.is_some()) {
        return fault(METRIC_SINKS, CLASS_ONLY);
    }
    own.health_check_log.as_ref().map(|it| HealthLog::parse(HEALTH_LOG, it, false)).transpose()?;
    let tracing = own.tracing.clone().unwrap_or_default();
    for (key, tag) in tracing.custom_tags.iter().flatten() {
        if tag.r#type == Some(CustomTagType::Environment) || tag.environment.is_some() {
            return fault(format!("{}.customTags[{key}].environment", tracing::FIELD), CLASS_ONLY);
        }
    }
    let logs = access_log::written_sinks(own).filter_map(|(field, sink)| {
        let als = sink.als.as_ref().map(|als| (format!("{field}.als"), als.collector()));
        als.or_else(|| Some((format!("{field}.openTelemetry"), sink.open_telemetry.as_ref()?.collector())))
    });
    let spans = tracing.provider.iter().map(|it| (format!("{}.provider", tracing::FIELD), it.collector()));
    let inherited = class.telemetry.collectors();
    for (field, written) in logs.chain(spans) {
        let collector = collector::collector(&field, written)?;
        let is_own = matches!(&collector, Collector::Service(key, _) if *key.namespace == *namespace);
        if !is_own && inherited.iter().all(|(known, _)| **known != collector) {
            return fault(
                field,
                format!("must name a Service in namespace {namespace}, or a collector of the class's"),
            );
        }
    }
    Ok(())
}
