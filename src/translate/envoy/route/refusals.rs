//! The routes that answer 400 to what [`crate::translate::model::respellings`] describes.

use envoy_types::pb::envoy::{
    config::route::v3::{self as pb, route_match::PathSpecifier},
    r#type::matcher::v3::string_matcher::MatchPattern::SafeRegex,
};

use super::{catch_all, matcher};
use crate::translate::{
    envoy::proto,
    model::{
        http::Entry,
        respellings::{AMBIGUOUS_HOST, AMBIGUOUS_METHOD, AMBIGUOUS_PATH, Respellings},
    },
};

const STATUS: u32 = 400;

/// It follows the entry's own routes, which take the proper spelling.
pub(super) fn respelt(name: &str, entry: &Entry) -> Option<pb::Route> {
    let path = PathSpecifier::SafeRegex(proto::regex(&Respellings::of_entry(entry)?.pattern));
    let matcher = matcher::route_match(path, &entry.matcher, entry.rule.grpc);
    Some(pb::Route { r#match: Some(matcher), ..catch_all(name, STATUS) })
}

/// It comes first in a virtual host with a wildcard, which gets what misses the others.
pub(crate) fn ambiguous_host() -> pb::Route {
    by_header("ambiguous-host", ":authority", AMBIGUOUS_HOST)
}

/// They come first in a virtual host that has a guarded rule.
pub(crate) fn before_guards() -> [pb::Route; 2] {
    [
        by_header("ambiguous-path", ":path", AMBIGUOUS_PATH),
        by_header("ambiguous-method", ":method", AMBIGUOUS_METHOD),
    ]
}

fn by_header(name: &str, header: &str, pattern: &str) -> pb::Route {
    let pattern = SafeRegex(proto::regex(pattern));
    let mut route = catch_all(name, STATUS);
    route.r#match.get_or_insert_default().headers.push(matcher::header(header, proto::pattern(pattern)));
    route
}
