//! Adds the runtime layer of a shared Envoy's limits to its bootstrap, and a listener that reports its usage.

use serde_json::{Value, json};

use super::{
    credentials::replica_tls,
    settings::{ADMIN_CLUSTER, Bootstrap, own_address},
};
use crate::translate::envoy::{
    allowance::{ADMIN_QUERY, RUNTIME_LAYER, USAGE_PATH, USAGE_PORT},
    json::typed,
};

const NAME: &str = "berth_usage";

pub(super) fn add(rendered: &mut Value, bootstrap: &Bootstrap) {
    // A replica of an earlier release never answers, and clusters wait for the runtime.
    let source = json!({"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "1s"});
    let layer = json!({"name": RUNTIME_LAYER, "rtds_layer": {"name": RUNTIME_LAYER, "rtds_config": source}});
    for (list, item) in
        [("/layered_runtime/layers", layer), ("/static_resources/listeners", listener(bootstrap))]
    {
        rendered.pointer_mut(list).and_then(Value::as_array_mut).expect("a bootstrap has both").push(item);
    }
}

fn listener(bootstrap: &Bootstrap) -> Value {
    let route = json!({"match": {"path": USAGE_PATH}, "route": {"cluster": ADMIN_CLUSTER, "prefix_rewrite": ADMIN_QUERY}});
    let manager = json!({
        "stat_prefix": NAME,
        "route_config": {"virtual_hosts": [{"name": NAME, "domains": ["*"], "routes": [route]}]},
        "http_filters": [{"name": "router", "typed_config": typed("filters.http.router.v3.Router", json!({}))}],
    });
    let tls = json!({
        "require_client_certificate": true,
        "disable_stateless_session_resumption": true,
        "disable_stateful_session_resumption": true,
        "common_tls_context": replica_tls(bootstrap),
    });
    json!({
        "name": NAME,
        "stat_prefix": NAME,
        "address": own_address(bootstrap, USAGE_PORT),
        "enable_reuse_port": !bootstrap.host_network,
        "bypass_overload_manager": true,
        "filter_chains": [{
            "transport_socket": {"name": "tls", "typed_config": typed("transport_sockets.tls.v3.DownstreamTlsContext", tls)},
            "transport_socket_connect_timeout": "5s",
            "filters": [{
                "name": "http",
                "typed_config": typed("filters.network.http_connection_manager.v3.HttpConnectionManager", manager),
            }],
        }],
    })
}
