//! Reading a request whole before sending it on.

use envoy_types::pb::envoy::{
    config::route::v3::{RouteAction, route_action::UpgradeConfig},
    extensions::filters::http::buffer::v3::{Buffer, BufferPerRoute, buffer_per_route::Override},
};

use super::Settings;
use crate::translate::envoy::{canonical, proto};

const NAME: &str = "envoy.filters.http.buffer";

/// Envoy requires a limit here, though every route that turns the filter on has its own.
pub(super) fn filter() -> Settings {
    (NAME, canonical::pack(&Buffer { max_request_bytes: proto::count(proto::CONNECTION_BUFFER) }))
}

pub(super) fn for_route(limit: u32) -> Settings {
    let buffer = Override::Buffer(Buffer { max_request_bytes: proto::count(limit) });
    (NAME, canonical::pack(&BufferPerRoute { r#override: Some(buffer) }))
}

/// A WebSocket's request never ends, so it would wait in the buffer until it timed out.
pub(super) fn refuse_upgrades(action: &mut RouteAction) {
    let off =
        UpgradeConfig { upgrade_type: "websocket".into(), enabled: proto::flag(false), ..Default::default() };
    action.upgrade_configs = vec![off];
}
