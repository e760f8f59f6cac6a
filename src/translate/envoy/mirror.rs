//! Makes a mirror's cluster give up its copy of a request, where Envoy would have the client wait for the mirror.

use std::time::Duration;

use envoy_types::pb::envoy::{config::cluster::v3::Cluster, extensions::filters::http::buffer::v3::Buffer};

use super::{canonical, codec, proto};
use crate::translate::model::BackendProtocol;

/// How long a mirror's connection may have its buffer full.
const LONGEST_STALL: Duration = Duration::from_millis(100);
/// No client waits for a mirror's response, so only these bound what one that never answers makes Envoy hold.
const LONGEST_SECONDS: i64 = 60;
const MOST_AT_ONCE: u32 = 1024;
/// The largest body that an HTTP/2 mirror gets.
pub(super) const HTTP2_BODY: u32 = 128 << 10;

pub(super) fn cluster(protocol: BackendProtocol, cluster: &mut Cluster) {
    cluster.connect_timeout = proto::seconds(1);
    cluster.per_connection_buffer_high_watermark_timeout = Some(proto::duration(LONGEST_STALL));
    for limits in cluster.circuit_breakers.iter_mut().flat_map(|breakers| &mut breakers.thresholds) {
        let all = [&mut limits.max_connections, &mut limits.max_pending_requests, &mut limits.max_requests];
        all.into_iter().flatten().for_each(|limit| limit.value = limit.value.min(MOST_AT_ONCE));
    }
    codec::edit(cluster, |options| {
        options.common_http_protocol_options.get_or_insert_default().max_stream_duration =
            proto::seconds(LONGEST_SECONDS);
    });
    // An HTTP/2 stream stalls on its window, for which Envoy has no timeout. Once a request has been read whole, there
    // is nothing left to hold back.
    if protocol == BackendProtocol::Http2 {
        let buffer = canonical::pack(&Buffer { max_request_bytes: proto::count(HTTP2_BODY) });
        codec::add_filter(cluster, proto::http_filter("envoy.filters.http.buffer", buffer));
    }
}
