//! Exports the recorded metrics as a page for Prometheus, and also over OTLP if that is configured.

use std::sync::LazyLock;

use opentelemetry::{KeyValue, metrics::Counter};
use opentelemetry_sdk::{error::OTelSdkError, metrics::SdkMeterProvider};
use prometheus::{Registry, TextEncoder};

use super::{catalog, otlp::Otlp};

#[derive(Clone)]
pub struct Metrics(Registry);

impl Metrics {
    /// Installs the global meter provider. An instrument that was made earlier records nothing.
    pub fn install(otlp: &mut Otlp) -> Result<Self, OTelSdkError> {
        let registry = Registry::new();
        let exporter = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false)
            .without_target_info()
            .build()?;
        opentelemetry::global::set_meter_provider(
            otlp.meters(SdkMeterProvider::builder().with_reader(exporter)),
        );
        catalog::BUILD.gauge().record(1, &[KeyValue::new("version", env!("CARGO_PKG_VERSION"))]);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            catalog::TASKS.observe(move || runtime.metrics().num_alive_tasks() as u64);
        }
        // A series that starts at zero shows its first increase as one.
        for cause in ["refused", "unavailable"] {
            WRITE_FAILURES.add(0, &[KeyValue::new("cause", cause)]);
        }
        Ok(Self(registry))
    }

    pub fn render(&self) -> Result<String, prometheus::Error> {
        TextEncoder::new().encode_to_string(&self.0.gather())
    }
}

static WRITES: LazyLock<Counter<u64>> = LazyLock::new(|| catalog::WRITES.counter());
static WRITE_FAILURES: LazyLock<Counter<u64>> = LazyLock::new(|| catalog::WRITE_FAILURES.counter());

/// Counts an attempt to write an object other than a Lease. At rest there are none.
pub(crate) fn count_write(kind: &'static str) {
    WRITES.add(1, &[KeyValue::new("kind", kind)]);
}

/// A write is `refused` if trying again will not help by itself.
pub(crate) fn count_write_failure(refused: bool) {
    WRITE_FAILURES.add(1, &[KeyValue::new("cause", if refused { "refused" } else { "unavailable" })]);
}
