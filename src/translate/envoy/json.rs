//! Builds the small messages that several parts of a bootstrap hold, as JSON.

use serde_json::{Value, json};

pub(super) fn typed(message: &str, mut fields: Value) -> Value {
    fields["@type"] = format!("type.googleapis.com/envoy.extensions.{message}").into();
    fields
}

pub(super) fn load_assignment(cluster: &str, addresses: impl IntoIterator<Item = Value>) -> Value {
    let endpoints: Vec<Value> =
        addresses.into_iter().map(|address| json!({"endpoint": {"address": address}})).collect();
    json!({"cluster_name": cluster, "endpoints": [{"lb_endpoints": endpoints}]})
}

/// The protocol options of a cluster that speaks gRPC.
pub(super) fn http2(options: Value) -> Value {
    const NAME: &str = "upstreams.http.v3.HttpProtocolOptions";
    let options = json!({"explicit_http_config": {"http2_protocol_options": options}});
    json!({format!("envoy.extensions.{NAME}"): typed(NAME, options)})
}
