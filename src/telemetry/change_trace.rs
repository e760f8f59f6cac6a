//! Records when a change passes each stage, to measure its propagation time and to export its trace.
//!
//! ```text
//!   change        from the watch event until the last Envoy has answered
//!   ├─ resolve
//!   ├─ build
//!   └─ deliver    one for each Envoy that this replica serves
//! ```
//!
//! A trace belongs to one Gateway. Until it is dispatched it is only a few instants, and its spans are made
//! afterwards. So a change that alters nothing, or whose fleet another replica serves, leaves no trace here.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, OnceLock},
    time::{Instant, SystemTime},
};

use opentelemetry::{
    Context, KeyValue,
    metrics::Histogram,
    trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::trace::{SdkTracer, Span};

use super::catalog;
use crate::{
    api::ObjectRef,
    base::{
        fleet::{FleetId, NodeId},
        key::ObjectKey,
    },
};

/// Unset while traces are off.
pub(super) static TRACER: OnceLock<SdkTracer> = OnceLock::new();
static PROPAGATION: LazyLock<Histogram<f64>> = LazyLock::new(|| catalog::PROPAGATION_TIME.histogram());

/// A Gateway that waits for a Secret may be resolved any number of times.
const MOST_STAGES: usize = 8;

/// A watch event.
#[derive(Debug)]
pub(crate) struct Cause {
    pub at: Instant,
    pub object: ObjectRef,
    /// `None` for a deletion.
    pub version: Option<Box<str>>,
}

#[derive(Debug)]
pub struct ChangeTrace {
    /// The first of the events that are served together.
    cause: Arc<Cause>,
    events: i64,
    stages: Vec<(&'static str, Instant, Instant)>,
}

/// The traces that have not been dispatched: at most one for each Gateway.
pub(crate) struct ChangeTraces {
    open: HashMap<ObjectKey, ChangeTrace>,
    /// Those that have begun or moved on since the last sweep.
    touched: Vec<ObjectKey>,
    stage_time: Histogram<f64>,
}

impl Default for ChangeTraces {
    fn default() -> Self {
        Self { open: HashMap::new(), touched: Vec::new(), stage_time: catalog::TRANSLATION_TIME.histogram() }
    }
}

impl ChangeTraces {
    pub(crate) fn begin<'a>(&mut self, cause: Cause, gateways: impl IntoIterator<Item = &'a ObjectKey>) {
        let cause = Arc::new(cause);
        for gateway in gateways {
            let new = || ChangeTrace { cause: cause.clone(), events: 0, stages: Vec::new() };
            self.open.entry(gateway.clone()).or_insert_with(new).events += 1;
            self.touched.push(gateway.clone());
        }
    }

    /// Notes a stage that has just ended, whether or not an event led to it.
    pub(crate) fn passed(&mut self, gateway: &ObjectKey, stage: &'static str, start: Instant) {
        let end = Instant::now();
        self.stage_time.record((end - start).as_secs_f64(), &[KeyValue::new("stage", stage)]);
        if let Some(trace) = self.open.get_mut(gateway) {
            trace.stages.extend((trace.stages.len() < MOST_STAGES).then_some((stage, start, end)));
            self.touched.push(gateway.clone());
        }
    }

    pub(crate) fn take(&mut self, gateway: &ObjectKey) -> Option<ChangeTrace> {
        self.open.remove(gateway)
    }

    /// The Gateways whose trace may be over without having been taken.
    pub(crate) fn take_touched(&mut self) -> Vec<ObjectKey> {
        std::mem::take(&mut self.touched)
    }
}

fn wall_clock(at: Instant) -> SystemTime {
    SystemTime::now() - at.elapsed()
}

impl ChangeTrace {
    /// To be called once the change is known to alter what the fleet's Envoys hold.
    pub(crate) fn dispatch(self, gateway: &ObjectKey, fleet: &FleetId) -> Dispatch {
        let Self { cause, events, stages } = self;
        let trace = TRACER.get().map(|tracer| {
            let attributes = [
                KeyValue::new("berth.gateway", gateway.to_string()),
                KeyValue::new("berth.fleet", fleet.to_string()),
                KeyValue::new("berth.event.kind", cause.object.kind.name()),
                KeyValue::new("berth.event.object", cause.object.key.to_string()),
                KeyValue::new(
                    "berth.event.version",
                    cause.version.as_deref().unwrap_or("deleted").to_owned(),
                ),
                KeyValue::new("berth.event.count", events),
            ];
            let root =
                tracer.span_builder("change").with_kind(SpanKind::Consumer).with_attributes(attributes);
            let root = root.with_start_time(wall_clock(cause.at)).start_with_context(tracer, &Context::new());
            let trace = Context::new().with_span(root);
            for (stage, start, end) in stages {
                let span = tracer.span_builder(stage).with_start_time(wall_clock(start));
                span.start_with_context(tracer, &trace).end_with_timestamp(wall_clock(end));
            }
            trace
        });
        Dispatch { since: cause.at, trace }
    }
}

/// A change on its way to a fleet's Envoys. Its trace ends when the last copy is dropped.
#[derive(Clone)]
pub(crate) struct Dispatch {
    since: Instant,
    trace: Option<Context>,
}

impl Dispatch {
    pub(crate) fn deliver(self, node: &NodeId, endpoints_only: bool) -> Delivery {
        let change = if endpoints_only { "endpoints" } else { "configuration" };
        let span = TRACER.get().zip(self.trace.as_ref()).map(|(tracer, trace)| {
            let attributes =
                [KeyValue::new("berth.envoy", node.to_string()), KeyValue::new("berth.change", change)];
            let span = tracer.span_builder("deliver").with_kind(SpanKind::Client).with_attributes(attributes);
            span.start_with_context(tracer, trace)
        });
        Delivery { span, change, outcome: "abandoned", dispatch: self }
    }
}

/// A change on its way to one Envoy. If the stream ends first, its span says so and no time is recorded.
pub(crate) struct Delivery {
    /// Before `dispatch`, so that it ends before its parent.
    span: Option<Span>,
    change: &'static str,
    outcome: &'static str,
    dispatch: Dispatch,
}

impl Delivery {
    /// Envoy's own words are left out, since they may quote a tenant's configuration.
    pub(crate) fn answered(mut self, accepted: bool, now: Instant) {
        self.outcome = if accepted { "accepted" } else { "rejected" };
        let labels = [KeyValue::new("change", self.change), KeyValue::new("outcome", self.outcome)];
        PROPAGATION.record(now.saturating_duration_since(self.dispatch.since).as_secs_f64(), &labels);
        if let Some(span) = self.span.as_mut().filter(|_| !accepted) {
            span.set_status(Status::error("Envoy rejected a resource; the Gateway's status says which"));
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(span) = &mut self.span {
            span.set_attribute(KeyValue::new("berth.outcome", self.outcome));
        }
    }
}
