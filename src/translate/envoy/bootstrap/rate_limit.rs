//! The cluster through which an Envoy reaches the rate limit service, as its fleet.

use serde_json::{Value, json};

use super::{credentials::rate_limit_tls, settings::Bootstrap};
use crate::translate::envoy::{
    json::{http2, load_assignment, typed},
    traffic::global_rate_limit::CLUSTER,
};

pub(super) fn cluster(bootstrap: &Bootstrap) -> Option<Value> {
    let (host, port) = bootstrap.rate_limit_service.as_ref()?;
    let address = json!({"socket_address": {"address": host, "port_value": port}});
    let dns = json!({"dns_lookup_family": "V4_PREFERRED"});
    // Tenants share it, and each call belongs to a request that their budgets have admitted.
    let unlimited =
        json!({"max_pending_requests": u32::MAX, "max_requests": u32::MAX, "max_retries": u32::MAX});
    let tls = json!({"max_session_keys": 0, "common_tls_context": rate_limit_tls(bootstrap)});
    Some(json!({
        "name": CLUSTER,
        "cluster_type": {"name": "envoy.cluster.dns", "typed_config": typed("clusters.dns.v3.DnsCluster", dns)},
        "connect_timeout": "1s",
        "load_assignment": load_assignment(CLUSTER, [address]),
        "circuit_breakers": {"thresholds": [unlimited]},
        "typed_extension_protocol_options": http2(json!({"connection_keepalive": {"interval": "5s", "timeout": "5s"}})),
        "transport_socket": {
            "name": "envoy.transport_sockets.tls",
            "typed_config": typed("transport_sockets.tls.v3.UpstreamTlsContext", tls),
        },
    }))
}
