//! Encodes the CORS settings of a route.

use envoy_types::pb::{envoy::extensions::filters::http::cors::v3::CorsPolicy, google::protobuf::Any};

use super::{canonical, proto};
use crate::translate::model::http::Cors;

pub(super) const CORS_FILTER: &str = "envoy.filters.http.cors";

/// An entry of a route's `typed_per_filter_config`. For `*`, Envoy repeats what the request asked for.
pub(super) fn policy(cors: &Cors) -> (String, Any) {
    let policy = CorsPolicy {
        allow_origin_string_match: cors.origins.iter().map(proto::text).collect(),
        allow_methods: cors.methods.clone(),
        allow_headers: cors.headers.clone(),
        expose_headers: cors.expose.clone(),
        max_age: cors.max_age.to_string(),
        allow_credentials: proto::flag(cors.credentials),
        forward_not_matching_preflights: proto::flag(false),
        ..Default::default()
    };
    (CORS_FILTER.into(), canonical::pack(&policy))
}
