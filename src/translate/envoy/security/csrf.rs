//! Builds the filter that refuses requests which change something and come from another origin.

use envoy_types::pb::{envoy::extensions::filters::http::csrf::v3::CsrfPolicy, google::protobuf::Any};

use crate::translate::{
    envoy::{canonical, proto},
    model::{http::WHOLE, security::Csrf},
};

pub(super) fn filter(csrf: &Csrf) -> Any {
    canonical::pack(&CsrfPolicy {
        filter_enabled: proto::millionths(WHOLE - csrf.shadowed),
        // Envoy asks this only of the requests that the first has left out.
        shadow_enabled: proto::millionths(WHOLE),
        additional_origins: csrf.origins.iter().map(proto::text).collect(),
    })
}
