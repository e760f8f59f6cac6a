//! The filter that refuses a Gateway's requests while a key of Envoy's runtime says so.
//!
//! A limit on connections does not bound HTTP/2, where each carries many requests.

use envoy_types::pb::envoy::{
    config::core::v3::RuntimeFractionalPercent,
    extensions::filters::{
        http::local_ratelimit::v3::LocalRateLimit, network::http_connection_manager::v3::HttpFilter,
    },
    r#type::v3::{FractionalPercent, HttpStatus, StatusCode, TokenBucket},
};

use crate::{
    base::key::ObjectKey,
    translate::{
        envoy::{canonical, proto, scope::stat_name},
        model::http::WHOLE,
    },
};

/// Its value is the percentage to refuse.
pub(crate) fn runtime_key(gateway: &ObjectKey) -> String {
    format!("berth.refuse.{gateway}")
}

pub(crate) fn filter(gateway: &ObjectKey) -> HttpFilter {
    let limit = LocalRateLimit {
        stat_prefix: format!("budget.{}/requests", stat_name(&gateway.to_string())),
        status: Some(HttpStatus { code: StatusCode::ServiceUnavailable.into() }),
        token_bucket: Some(TokenBucket {
            max_tokens: 0,
            fill_interval: proto::seconds(1),
            ..Default::default()
        }),
        filter_enabled: Some(RuntimeFractionalPercent {
            default_value: Some(FractionalPercent::default()),
            runtime_key: runtime_key(gateway),
        }),
        filter_enforced: proto::millionths(WHOLE),
        ..Default::default()
    };
    proto::http_filter("berth.request_limit", canonical::pack(&limit))
}
