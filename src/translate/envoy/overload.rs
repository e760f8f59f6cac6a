//! Configures the overload manager in an Envoy's bootstrap from that Envoy's limits.
//!
//! As the heap fills Envoy first resets the HTTP/2 streams that buffer most. It cannot weigh an HTTP/1 request,
//! so next it ends those that have been stalled for longest. It refuses everybody's only as a last resort.

use serde_json::{Value, json};

use super::json::typed;

const HEAP: &str = "envoy.resource_monitors.fixed_heap";

/// The share of the heap at which shedding begins. A fleet's configuration alone stays below it.
pub(super) const SHEDDING_FROM: f64 = 0.8;

/// Streams that buffer less than two to this power, in bytes, are never reset.
const LIGHTEST_RESET: u32 = 15;

pub(super) fn manager(max_heap_bytes: Option<u64>, max_connections: u64) -> Value {
    let connections = json!({
        "name": "envoy.resource_monitors.global_downstream_max_connections",
        "typed_config": typed(
            "resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
            json!({"max_active_downstream_connections": max_connections}),
        ),
    });
    let Some(bytes) = max_heap_bytes else {
        return json!({"refresh_interval": "0.250s", "resource_monitors": [connections], "actions": []});
    };
    let heap =
        typed("resource_monitors.fixed_heap.v3.FixedHeapConfig", json!({"max_heap_size_bytes": bytes}));
    let at = |share: f64| json!([{"name": HEAP, "threshold": {"value": share}}]);
    let between = |from: f64, to: f64| json!([{"name": HEAP, "scaled": {"scaling_threshold": from, "saturation_threshold": to}}]);
    let name = |action: &str| format!("envoy.overload_actions.{action}");
    let timers = json!({
        "@type": "type.googleapis.com/envoy.config.overload.v3.ScaleTimersOverloadActionConfig",
        "timer_scale_factors": [
            {"timer": "HTTP_DOWNSTREAM_STREAM_IDLE", "min_timeout": "2s"},
            {"timer": "HTTP_DOWNSTREAM_CONNECTION_IDLE", "min_timeout": "2s"},
            {"timer": "TRANSPORT_SOCKET_CONNECT", "min_timeout": "2s"},
        ],
    });
    json!({
        // A burst fills hundreds of megabytes in a second.
        "refresh_interval": "0.100s",
        "resource_monitors": [connections, {"name": HEAP, "typed_config": heap}],
        "buffer_factory_config": {"minimum_account_to_track_power_of_two": LIGHTEST_RESET},
        "actions": [
            {"name": name("shrink_heap"), "triggers": at(SHEDDING_FROM)},
            {"name": name("reset_high_memory_stream"), "triggers": between(SHEDDING_FROM, 0.88)},
            {"name": name("reduce_timeouts"), "triggers": between(0.85, 0.92), "typed_config": timers},
            {"name": name("stop_accepting_requests"), "triggers": at(0.98)},
        ],
    })
}
