//! Limits how fast bodies pass. One of Envoy's filters has one rate, so each direction has its own.

use envoy_types::pb::{
    envoy::extensions::filters::http::bandwidth_limit::v3::{BandwidthLimit, bandwidth_limit::EnableMode},
    google::protobuf::UInt64Value,
};

use super::Settings;
use crate::translate::{envoy::canonical, model::traffic::Bandwidths};

const NAMES: [&str; 2] = ["berth.request_bandwidth", "berth.response_bandwidth"];

fn off() -> BandwidthLimit {
    BandwidthLimit { stat_prefix: "berth".into(), ..Default::default() }
}

pub(super) fn filters() -> [Settings; 2] {
    NAMES.map(|name| (name, canonical::pack(&off())))
}

pub(super) fn for_route(limits: &Bandwidths) -> impl Iterator<Item = Settings> {
    let directions = [
        (limits.request, EnableMode::Request, None),
        (limits.response, EnableMode::Response, limits.trailer_prefix.clone()),
    ];
    NAMES.into_iter().zip(directions).filter_map(|(name, (rate, mode, prefix))| {
        let limit = BandwidthLimit {
            enable_mode: mode.into(),
            limit_kbps: Some(UInt64Value { value: rate?.into() }),
            enable_response_trailers: prefix.is_some(),
            response_trailer_prefix: prefix.unwrap_or_default(),
            ..off()
        };
        Some((name, canonical::pack(&limit)))
    })
}
