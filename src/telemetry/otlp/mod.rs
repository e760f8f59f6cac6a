//! Pushes traces and metrics to an OpenTelemetry collector, as the `OTEL_*` variables say.
//!
//! With no endpoint set, nothing is started. Otherwise exports have their own threads, runtime and bounded queue,
//! so a collector that is slow or dead costs the telemetry and nothing else.

mod transport;
mod variables;

use std::{
    fmt,
    sync::{LazyLock, Mutex, PoisonError, mpsc},
    time::Duration,
};

use anyhow::{Context, Result};
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    metrics::{
        MeterProviderBuilder, SdkMeterProvider, Temporality, data::ResourceMetrics,
        exporter::PushMetricExporter,
    },
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{self, SdkTracerProvider, SpanData},
};
use tokio::runtime::Runtime;

use super::{catalog, change_trace};
use crate::base::retry_log::RetryLog;

/// How long the last exports may hold up the end of the process.
const LAST_EXPORTS: Duration = Duration::from_secs(2);

/// Never shut down, so an export may outlast the main runtime.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(1)
        .thread_name("otlp")
        .enable_all()
        .build()
        .expect("one more thread can be started")
});

/// The two exporters' builders have the same methods, but no trait in common for them.
macro_rules! exporter {
    ($type:ty, $signal:literal) => {
        variables::export($signal, |name| std::env::var(name).ok())
            .and_then(|export| {
                let Some(export) = export else { return Ok(None) };
                let _entered = RUNTIME.enter();
                let inner = if export.grpc {
                    transport::grpc(<$type>::builder().with_tonic(), &export)?.build()?
                } else {
                    let builder = <$type>::builder().with_http().with_protocol(Protocol::HttpBinary);
                    builder.with_http_client(transport::http(&export)?).build()?
                };
                tracing::info!(grpc = export.grpc, "exporting {} over OTLP", $signal);
                anyhow::Ok(Some(Exporter::new(inner, $signal)))
            })
            .context(concat!("cannot export ", $signal))
    };
}

pub struct Otlp {
    resource: Resource,
    tracers: Option<SdkTracerProvider>,
    /// Waits for [`Otlp::meters`].
    metrics: Option<Exporter<MetricExporter>>,
    meters: Option<SdkMeterProvider>,
}

impl Otlp {
    /// Turns traces on, if they are asked for.
    pub fn start(instance: &str) -> Result<Self> {
        let defaults = [
            KeyValue::new("service.name", "berth"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", instance.to_owned()),
        ];
        let name = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
        let resource = Resource::builder_empty()
            .with_attributes(defaults)
            .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
            .with_attributes(name.map(|name| KeyValue::new("service.name", name)))
            .build();
        let metrics = exporter!(MetricExporter, "metrics")?;
        let tracers = exporter!(SpanExporter, "traces")?.map(|exporter| {
            let provider = SdkTracerProvider::builder().with_resource(resource.clone());
            let provider = provider.with_batch_exporter(exporter).build();
            change_trace::TRACER.get_or_init(|| provider.tracer("berth"));
            provider
        });
        Ok(Self { resource, tracers, metrics, meters: None })
    }

    /// Finishes the meter provider, with a periodic push if one is asked for.
    pub(super) fn meters(&mut self, builder: MeterProviderBuilder) -> SdkMeterProvider {
        let Some(exporter) = self.metrics.take() else { return builder.build() };
        let provider = builder.with_resource(self.resource.clone()).with_periodic_exporter(exporter).build();
        self.meters.insert(provider).clone()
    }

    /// Sends what is left. It blocks, for a short time at most.
    pub fn finish(self) {
        let (running, ended) = mpsc::channel::<()>();
        let traces =
            self.tracers.map(|provider| Box::new(move || provider.shutdown()) as Box<dyn Fn() -> _ + Send>);
        let metrics = self.meters.map(|provider| Box::new(move || provider.shutdown()) as _);
        for shutdown in [traces, metrics].into_iter().flatten() {
            let running = running.clone();
            // The exporter has logged any failure.
            std::thread::spawn(move || drop((shutdown(), running)));
        }
        drop(running);
        let _ = ended.recv_timeout(LAST_EXPORTS);
    }
}

/// The SDK calls an exporter on a plain thread, and tells nobody of a failure.
struct Exporter<Inner> {
    inner: Inner,
    signal: &'static str,
    trouble: Mutex<RetryLog>,
}

impl<Inner> Exporter<Inner> {
    fn new(inner: Inner, signal: &'static str) -> Self {
        Self { inner, signal, trouble: Mutex::new(RetryLog::new(format!("export {signal} over OTLP"))) }
    }

    fn run(&self, export: impl Future<Output = OTelSdkResult>) -> OTelSdkResult {
        let result = RUNTIME.block_on(export);
        catalog::EXPORT_FAILURES
            .counter()
            .add(result.is_err().into(), &[KeyValue::new("signal", self.signal)]);
        let mut trouble = self.trouble.lock().unwrap_or_else(PoisonError::into_inner);
        match &result {
            Ok(()) => trouble.succeeded(),
            Err(error) => trouble.failed(error),
        }
        result
    }
}

/// Leaves out the headers, which may hold a token.
impl<Inner> fmt::Debug for Exporter<Inner> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exporter({})", self.signal)
    }
}

impl trace::SpanExporter for Exporter<SpanExporter> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.run(self.inner.export(batch))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

impl PushMetricExporter for Exporter<MetricExporter> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.run(self.inner.export(metrics))
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.inner.temporality()
    }
}
