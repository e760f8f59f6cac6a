//! The memory and the worker threads that each Envoy of a fleet has.

use serde_json::{Value, json};

use super::{Workload, patch};
use crate::api::envoy_proxy::EnvoyProxySpec;

const SHARED_MEMORY: u64 = 2 << 30;
const SHARED_WORKERS: u32 = 4;
const MOST_WORKERS: f64 = 1024.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Resources {
    pub memory: Option<u64>,
    pub workers: Option<u32>,
}

impl Resources {
    /// `has_defaults` is for the Envoys that Berth runs for many namespaces.
    pub(super) fn of(spec: &EnvoyProxySpec, has_defaults: bool) -> Self {
        let written = patched(Workload::of(spec));
        let amount = |kind: &str, resource: &str| {
            let value = &written[kind][resource];
            value.as_f64().or_else(|| quantity(value.as_str()?)).filter(|amount| *amount > 0.0)
        };
        let bytes = |kind| amount(kind, "memory").map(|bytes| bytes.ceil() as u64);
        // Kubernetes refuses a limit that is below the request.
        let default_memory = SHARED_MEMORY.max(bytes("requests").unwrap_or(0));
        let cores = amount("limits", "cpu").map(|cores| cores.ceil().min(MOST_WORKERS) as u32);
        let concurrency = spec.concurrency.and_then(|workers| workers.try_into().ok());
        Self {
            memory: bytes("limits").or(has_defaults.then_some(default_memory)),
            workers: concurrency.or(cores).or(has_defaults.then_some(SHARED_WORKERS)),
        }
    }
}

/// The `resources` of Envoy's container, which a patch can set too.
fn patched(workload: Workload) -> Value {
    let envoy =
        json!({"name": "envoy", "resources": workload.container.and_then(|it| it.resources.as_ref())});
    let mut probe = json!({"spec": {"template": {"spec": {"containers": [envoy]}}}});
    workload.patch.inspect(|own| patch::apply(&mut probe, own));
    let mut containers = probe["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
    containers
        .find(|container| container["name"] == "envoy")
        .map_or(Value::Null, |it| it["resources"].clone())
}

/// The value of a Kubernetes quantity, such as `100m` or `1.5Gi`.
pub(crate) fn quantity(text: &str) -> Option<f64> {
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, n)| (unit, 1024_f64.powi(n)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let mut units = binary.chain(decimal.map(|(unit, n)| (unit, 1000_f64.powi(n))));
    units
        .find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor))
        .filter(|n| n.is_finite())
}
