//! Checks `timeout`, `connection`, `proxyProtocol` and the limits on bodies, and builds their models.

use super::{ANY_DURATION, HOUR, MILLISECOND, number, optional, required, shared};
use crate::{
    api::backend_traffic::{BackendTrafficSpec, Timeout},
    api::envoy_proxy::RoutingType,
    translate::{
        model::traffic::{ConnectionTimeouts, RequestTimeouts, Traffic},
        resolve::fault::{At, Fault},
    },
};

pub(super) fn timeouts(spec: &Timeout, traffic: &mut Traffic) -> Result<(), Fault> {
    let (tcp, http) = (spec.tcp.clone().unwrap_or_default(), spec.http.clone().unwrap_or_default());
    let any = |field: &str, value| shared::duration(value, ANY_DURATION).at(field).at("http");
    traffic.upstream.timeouts = ConnectionTimeouts {
        connect: shared::duration(&tcp.connect_timeout, MILLISECOND..=HOUR).at("tcp.connectTimeout")?,
        idle: any("connectionIdleTimeout", &http.connection_idle_timeout)?,
        age: any("maxConnectionDuration", &http.max_connection_duration)?,
    };
    traffic.timeouts = RequestTimeouts {
        request: any("requestTimeout", &http.request_timeout)?,
        stream: any("maxStreamDuration", &http.max_stream_duration)?,
        idle: any("streamIdleTimeout", &http.stream_idle_timeout)?,
    };
    Ok(())
}

pub(super) fn check(spec: &BackendTrafficSpec, traffic: &mut Traffic) -> Result<(), Fault> {
    let upstream = &mut traffic.upstream;
    upstream.by_cluster_ip = spec.routing_type.map(|routing| routing == RoutingType::Service);
    upstream.proxy_protocol =
        optional("proxyProtocol", &spec.proxy_protocol, |spec| required("version", &spec.version).copied())?;
    if let Some(connection) = &spec.connection {
        upstream.buffer =
            shared::quantity(&connection.buffer_limit, 1024..=4 << 20).at("connection.bufferLimit")?;
        let percent = connection.preconnect.as_ref().and_then(|preconnect| preconnect.per_endpoint_percent);
        upstream.preconnect_percent = number("connection.preconnect.perEndpointPercent", percent, 100..=300)?;
    }
    traffic.max_content_length =
        shared::quantity(&spec.max_content_length, 1..=4095 << 20).at("maxContentLength")?;
    traffic.request_buffer = optional("requestBuffer", &spec.request_buffer, |buffer| {
        required("limit", &shared::quantity(&buffer.limit, 1..=16 << 20).at("limit")?).copied()
    })?;
    Ok(())
}
