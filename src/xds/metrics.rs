//! The instruments of the xDS server. Their only label is the type of resource.

use opentelemetry::{
    KeyValue,
    metrics::{Counter, UpDownCounter},
};

use crate::envoy::ResourceKind;

pub struct Metrics {
    pub streams: UpDownCounter<i64>,
    pub withheld: UpDownCounter<i64>,
    pub sent: Counter<u64>,
    pub removed: Counter<u64>,
    pub rejections: Counter<u64>,
}

impl Metrics {
    /// Every series starts at zero, so that its first increase shows as one.
    pub fn new() -> Self {
        let meter = opentelemetry::global::meter("berth");
        let level = |name, help| {
            let level = meter.i64_up_down_counter(name).with_description(help).build();
            level.add(0, &[]);
            level
        };
        let counter = |name, help| {
            let counter = meter.u64_counter(name).with_description(help).build();
            ResourceKind::ALL.into_iter().for_each(|kind| counter.add(0, &label(kind)));
            counter
        };
        Self {
            streams: level("berth_xds_streams", "Envoys that this replica serves"),
            withheld: level(
                "berth_xds_withheld_resources",
                "Rejected resources, counted once for each Envoy",
            ),
            sent: counter("berth_xds_resources_sent", "Resources sent to Envoys"),
            removed: counter("berth_xds_resources_removed", "Removals sent to Envoys"),
            rejections: counter("berth_xds_rejections", "Responses that an Envoy rejected"),
        }
    }
}

pub fn label(kind: ResourceKind) -> [KeyValue; 1] {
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
