//! Every metric of a replica. Instruments are made from this table, and so is the manual's page on them.
//!
//! A label takes its values from a fixed set, or names a shared fleet. So the number of series hardly grows with
//! the cluster, and `/metrics` shows nothing of a tenant's.

use opentelemetry::{
    global,
    metrics::{Counter, Gauge, Histogram, Meter, UpDownCounter},
};

/// In seconds, from the translation of a small Gateway to an Envoy that is in trouble.
const BUCKETS: [f64; 15] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Debug)]
pub struct Metric {
    /// As in OTLP. Prometheus adds `_total` to a counter's.
    pub name: &'static str,
    pub r#type: Type,
    pub help: &'static str,
    /// Each label, and the values that it takes.
    pub labels: &'static [(&'static str, &'static str)],
}

macro_rules! metrics {
    ($($constant:ident: $type:ident $name:literal $help:literal $(, $label:literal = $values:expr)*;)*) => {
        $(pub const $constant: Metric =
            Metric { name: $name, r#type: Type::$type, help: $help, labels: &[$(($label, $values)),*] };)*
        pub const ALL: &[Metric] = &[$($constant),*];
    };
}

const KIND: &str = "a kind of Kubernetes object";
const RESOURCE: &str = "`cluster`, `endpoints`, `filter`, `listener`, `routes`, `secret`";

metrics! {
    BUILD: Gauge "berth_build_info" "Always 1, with Berth's version", "version" = "such as `0.1.0`";
    TASKS: Gauge "berth_tasks" "Asynchronous tasks that are alive, which follow the number of streams and writes";
    LEADER: Gauge "berth_leader" "Whether this replica is the leader";
    STANDING: Gauge "berth_standing" "1 for this replica's standing, and 0 for the others",
        "standing" = "`starting`, `serving`, `recovering`, `stale`, `cut-off`";
    RING_MEMBERS: Gauge "berth_ring_members" "Replicas on the ring, as this one sees it";
    CERTIFICATE_EXPIRY: Gauge "berth_certificate_expiry_timestamp_seconds"
        "When the signing CA and this replica's own certificate expire, in Unix time",
        "certificate" = "`ca`, `replica`";

    SYNCED: Gauge "berth_synced" "Whether this replica has listed every kind and translated every Gateway once";
    WATCH_BEHIND: Gauge "berth_watch_behind" "Whether the watch of a kind is starting, failing or overdue",
        "kind" = KIND;
    WATCH_EVENTS: Counter "berth_watch_events" "Changes of objects that the watches passed on", "kind" = KIND;
    UNDECODABLE: Counter "berth_undecodable_objects" "Versions of objects that could not be decoded",
        "kind" = KIND;

    GATEWAYS: Gauge "berth_gateways" "This controller's Gateways, by the reason of their Programmed condition",
        "reason" = "`Programmed`, `Pending`, `AddressNotAssigned`, `AddressNotUsable`, `NoResources`, `Invalid`, \
            `Rejected`, `Other`";
    PORTS: Gauge "berth_ports" "Container ports that are held, or in quarantine", "state" = "`held`, `quarantined`";
    HOSTNAME_CLAIMS: Gauge "berth_hostname_claims" "HostnameClaims. A contested one refuses another namespace's listener or route",
        "state" = "`held`, `contested`, `quarantined`";
    FLEET_MEMORY: Gauge "berth_fleet_config_memory_bytes"
        "An estimate of the memory that a shared fleet's configuration takes in each Envoy", "fleet" = "`CLASS:INDEX`";
    FLEET_MEMORY_LIMIT: Gauge "berth_fleet_config_memory_limit_bytes"
        "The most that this may be, or 0 for no limit. New routes and listeners are refused from 95%",
        "fleet" = "`CLASS:INDEX`";
    TRANSLATION_QUEUE: Gauge "berth_translation_queue" "Gateways that wait to be resolved";
    TRANSLATION_TIME: Histogram "berth_translation_seconds" "The time that one stage took for one Gateway",
        "stage" = "`resolve`, `build`";
    TRANSLATION_PANICS: Counter "berth_translation_panics" "Panics in the translation of one Gateway",
        "stage" = "`resolve`, `build`";
    PROPAGATION_TIME: Histogram "berth_propagation_seconds"
        "The time from a watch event to one Envoy's answer to all that the event changed in one Gateway",
        "change" = "`configuration`, `endpoints`", "outcome" = "`accepted`, `rejected`";
    FLEETS_BUILT: Gauge "berth_fleets_built" "Fleets whose Envoy resources this replica holds";
    FLEET_BUILDS: Counter "berth_fleet_builds" "Times that this replica began to serve a fleet";

    STREAMS: Gauge "berth_xds_streams" "Envoys that this replica serves";
    RESOURCES_SENT: Counter "berth_xds_resources_sent" "Resources sent to Envoys", "type" = RESOURCE;
    RESOURCES_REMOVED: Counter "berth_xds_resources_removed" "Removals sent to Envoys", "type" = RESOURCE;
    REJECTIONS: Counter "berth_xds_rejections" "Responses that an Envoy rejected", "type" = RESOURCE;
    WITHHELD: Gauge "berth_xds_withheld_resources" "Rejected resources, counted once for each Envoy";
    TURN_AWAYS: Counter "berth_xds_turn_aways" "Streams that were sent on to another replica, which is routine",
        "reason" = "`not_owner`, `unsynced`, `stale`, `too_many`";
    HAND_BACKS: Counter "berth_xds_hand_backs" "Streams that were ended so that they go to their owner";
    CONNECTIONS_REFUSED: Counter "berth_xds_connections_refused"
        "Connections that failed the TLS handshake, or were past their fleet's limit";

    WRITES: Counter "berth_kubernetes_writes" "Writes sent to the API server, apart from those of Leases",
        "kind" = KIND;
    WRITE_FAILURES: Counter "berth_kubernetes_write_failures"
        "Tries at a write that the API server refused or did not take, apart from conflicts",
        "cause" = "`refused`, `unavailable`";
    EXPORT_FAILURES: Counter "berth_otlp_export_failures" "Batches that did not reach the OTLP collector",
        "signal" = "`traces`, `metrics`";
}

fn meter() -> Meter {
    global::meter("berth")
}

/// An instrument that is made before the meter provider is installed records nothing.
impl Metric {
    pub(crate) fn counter(&self) -> Counter<u64> {
        meter().u64_counter(self.name).with_description(self.help).build()
    }

    pub(crate) fn gauge(&self) -> Gauge<u64> {
        meter().u64_gauge(self.name).with_description(self.help).build()
    }

    /// A gauge that several tasks add to and take from.
    pub fn level(&self) -> UpDownCounter<i64> {
        meter().i64_up_down_counter(self.name).with_description(self.help).build()
    }

    /// A gauge that is read at each scrape.
    pub(crate) fn observe(&self, read: impl Fn() -> u64 + Send + Sync + 'static) {
        let meter = meter();
        let gauge = meter.u64_observable_gauge(self.name).with_description(self.help);
        gauge.with_callback(move |gauge| gauge.observe(read(), &[])).build();
    }

    pub(super) fn histogram(&self) -> Histogram<f64> {
        meter().f64_histogram(self.name).with_description(self.help).with_boundaries(BUCKETS.into()).build()
    }

    pub fn prometheus_name(&self) -> String {
        format!("{}{}", self.name, if self.r#type == Type::Counter { "_total" } else { "" })
    }
}
