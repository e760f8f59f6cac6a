//! Answers 413 to a request that declares too long a body, without holding any of it.

use envoy_types::pb::envoy::{
    config::route::v3::{HeaderMatcher, header_matcher::HeaderMatchSpecifier},
    extensions::filters::http::fault::v3::{FaultAbort, HttpFault, fault_abort::ErrorType},
    r#type::v3::{FractionalPercent, Int64Range},
};

use super::Settings;
use crate::translate::envoy::canonical;

const NAME: &str = "berth.content_length";

pub(super) fn filter() -> Settings {
    (NAME, canonical::pack(&HttpFault::default()))
}

pub(super) fn for_route(limit: u32) -> Settings {
    // Inverted, it also takes a length too large for Envoy to read. It never takes a request without the header.
    let too_long = HeaderMatcher {
        name: "content-length".into(),
        header_match_specifier: Some(HeaderMatchSpecifier::RangeMatch(Int64Range {
            start: 0,
            end: i64::from(limit) + 1,
        })),
        invert_match: true,
        ..Default::default()
    };
    let abort = FaultAbort {
        percentage: Some(FractionalPercent { numerator: 100, ..Default::default() }),
        error_type: Some(ErrorType::HttpStatus(413)),
        ..Default::default()
    };
    let fault = HttpFault {
        abort: Some(abort),
        headers: vec![too_long],
        disable_downstream_cluster_stats: true,
        ..Default::default()
    };
    (NAME, canonical::pack(&fault))
}
