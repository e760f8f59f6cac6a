//! OpenTelemetry's metrics, in Prometheus form. Each module makes its own instruments.

use std::sync::LazyLock;

use opentelemetry::{KeyValue, metrics::Counter};
use opentelemetry_sdk::{error::OTelSdkError, metrics::SdkMeterProvider};
use prometheus::{Registry, TextEncoder};

#[derive(Clone)]
pub struct Metrics(Registry);

impl Metrics {
    /// Installs the global meter provider. An instrument that was made earlier records nothing.
    pub fn install() -> Result<Self, OTelSdkError> {
        let registry = Registry::new();
        let exporter = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false)
            .without_target_info()
            .build()?;
        opentelemetry::global::set_meter_provider(SdkMeterProvider::builder().with_reader(exporter).build());
        Ok(Self(registry))
    }

    pub fn render(&self) -> Result<String, prometheus::Error> {
        TextEncoder::new().encode_to_string(&self.0.gather())
    }
}

/// Counts an attempt to write an object other than a Lease. At rest there are none.
pub fn count_write(kind: &'static str) {
    static WRITES: LazyLock<Counter<u64>> = LazyLock::new(|| {
        let meter = opentelemetry::global::meter("berth");
        let writes = meter.u64_counter("berth_kubernetes_writes");
        writes.with_description("Writes sent to the API server, apart from those of Leases").build()
    });
    WRITES.add(1, &[KeyValue::new("kind", kind)]);
}
