//! What a route matches.

use envoy_types::pb::envoy::{
    config::route::v3::{
        CookieMatcher, HeaderMatcher, QueryParameterMatcher, RouteMatch,
        header_matcher::HeaderMatchSpecifier, query_parameter_matcher::QueryParameterMatchSpecifier,
        route_match::PathSpecifier,
    },
    r#type::matcher::v3::{StringMatcher, string_matcher::MatchPattern},
};

use crate::translate::{envoy::proto, model::http::Match};

pub(super) fn route_match(path: PathSpecifier, matcher: &Match, grpc: bool) -> RouteMatch {
    let method = matcher
        .method
        .iter()
        .map(|method| header(":method", proto::pattern(MatchPattern::Exact(method.clone()))));
    // A prefix, so that gRPC-Web and `application/grpc+json` count too.
    let grpc =
        grpc.then(|| header("content-type", proto::pattern(MatchPattern::Prefix("application/grpc".into()))));
    // Envoy holds `Host` under HTTP/2's name for it.
    let own = matcher
        .headers
        .iter()
        .map(|(name, value)| header(if name == "host" { ":authority" } else { name }, proto::text(value)));
    let query = matcher.query.iter().map(|(name, value)| QueryParameterMatcher {
        name: name.clone(),
        query_parameter_match_specifier: Some(QueryParameterMatchSpecifier::StringMatch(proto::text(value))),
    });
    let cookies = matcher.cookies.iter().map(|(name, value)| CookieMatcher {
        name: name.clone(),
        string_match: Some(proto::text(value)),
        invert_match: false,
    });
    RouteMatch {
        path_specifier: Some(path),
        headers: method.chain(grpc).chain(own).collect(),
        query_parameters: query.collect(),
        cookies: cookies.collect(),
        ..Default::default()
    }
}

pub(super) fn header(name: &str, value: StringMatcher) -> HeaderMatcher {
    let header_match_specifier = Some(HeaderMatchSpecifier::StringMatch(value));
    HeaderMatcher { name: name.into(), header_match_specifier, ..Default::default() }
}

pub(super) fn present(name: &str) -> HeaderMatcher {
    let header_match_specifier = Some(HeaderMatchSpecifier::PresentMatch(true));
    HeaderMatcher { name: name.into(), header_match_specifier, ..Default::default() }
}
