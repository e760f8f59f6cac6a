//! The instruments of the xDS server. Their only label is the type of resource.

use opentelemetry::{
    KeyValue,
    metrics::{Counter, UpDownCounter},
};

use crate::{
    telemetry::catalog::{self, Metric},
    translate::envoy::ResourceKind,
};

pub(super) struct Metrics {
    pub streams: UpDownCounter<i64>,
    pub withheld: UpDownCounter<i64>,
    pub sent: Counter<u64>,
    pub removed: Counter<u64>,
    pub rejections: Counter<u64>,
}

impl Metrics {
    /// Every series starts at zero, so that its first increase shows as one.
    pub(super) fn new() -> Self {
        let level = |metric: Metric| {
            let level = metric.level();
            level.add(0, &[]);
            level
        };
        let counter = |metric: Metric| {
            let counter = metric.counter();
            ResourceKind::ALL.into_iter().for_each(|kind| counter.add(0, &label(kind)));
            counter
        };
        Self {
            streams: level(catalog::STREAMS),
            withheld: level(catalog::WITHHELD),
            sent: counter(catalog::RESOURCES_SENT),
            removed: counter(catalog::RESOURCES_REMOVED),
            rejections: counter(catalog::REJECTIONS),
        }
    }
}

pub(super) fn label(kind: ResourceKind) -> [KeyValue; 1] {
    let text = match kind {
        ResourceKind::Cluster => "cluster",
        ResourceKind::Endpoints => "endpoints",
        ResourceKind::Secret => "secret",
        ResourceKind::Filter => "filter",
        ResourceKind::Listener => "listener",
        ResourceKind::Routes => "routes",
    };
    [KeyValue::new("type", text)]
}
