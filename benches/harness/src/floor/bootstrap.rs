//! Builds the bootstrap of the measured Envoy. Apart from TLS, it differs from Berth's in nothing that
//! affects the cost of a change.

use std::net::SocketAddr;

use serde_json::{Value, json};

pub(super) const FLAGS: [&str; 3] = ["--ignore-unknown-dynamic-fields", "--concurrency", "2"];

pub(super) fn bootstrap(server: SocketAddr) -> Value {
    const OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let from_ads = json!({"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"});
    let address = json!({"socket_address": {"address": server.ip(), "port_value": server.port()}});
    json!({
        "node": {"id": "floor", "cluster": "floor"},
        "dynamic_resources": {
            "ads_config": {
                "api_type": "DELTA_GRPC",
                "transport_api_version": "V3",
                "set_node_on_first_message_only": true,
                "grpc_services": [{"envoy_grpc": {"cluster_name": "xds"}}],
            },
            "cds_config": from_ads,
            "lds_config": from_ads,
        },
        "static_resources": {"clusters": [{
            "name": "xds",
            "load_assignment": {
                "cluster_name": "xds",
                "endpoints": [{"lb_endpoints": [{"endpoint": {"address": address}}]}],
            },
            "typed_extension_protocol_options": {OPTIONS: {
                "@type": format!("type.googleapis.com/{OPTIONS}"),
                "explicit_http_config": {"http2_protocol_options": {}},
            }},
        }]},
        "stats_config": {
            "stats_tags": [
                {"tag_name": "gateway_namespace", "regex": r"^[a-z_]+\.(([^./]+)/)[^./]+/"},
                {"tag_name": "gateway_name", "regex": r"^[a-z_]+\.[^./]+/(([^./]+)/)"},
            ],
            "stats_matcher": {"exclusion_list": {"patterns": [
                {"prefix": "sds."}, {"contains": ".rds."}, {"contains": ".compressor."}, {"contains": ".fault."},
            ]}},
        },
        "deferred_stat_options": {"enable_deferred_creation_stats": true},
    })
}
