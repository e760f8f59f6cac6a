//! The route on which Envoy answers the CORS preflight requests that a rule's own match would miss.

use envoy_types::pb::envoy::{
    config::route::v3::{
        self as pb, RouteAction,
        route::Action,
        route_action::{ClusterNotFoundResponseCode, ClusterSpecifier},
    },
    r#type::matcher::v3::{StringMatcher, string_matcher::MatchPattern},
};

use super::{matcher, url};
use crate::translate::{
    envoy::{cors::CORS_FILTER, proto, scope::Scope},
    model::{
        http::Entry,
        http::preflight::{ASKED_HEADERS, ASKED_METHOD, Preflight},
    },
};

/// `own` are the entry's other routes, whose CORS settings it takes. It has none of their guards, and no backend.
pub(super) fn route(scope: Scope, entry: &Entry, own: &[pb::Route]) -> Option<pb::Route> {
    let Preflight { matcher, method, headers } = Preflight::of(entry)?;
    let (like, cors) = own.iter().find_map(|it| Some((it, it.typed_per_filter_config.get(CORS_FILTER)?)))?;
    let (path, _) = url::paths(&matcher.path, None).pop()?;
    let mut matcher = matcher::route_match(path, &matcher, false);
    let method = match method {
        Some(method) => matcher::header(ASKED_METHOD, proto::pattern(MatchPattern::Exact(method.into()))),
        None => matcher::present(ASKED_METHOD),
    };
    let headers = headers.into_iter().map(|name| {
        let match_pattern = Some(MatchPattern::Contains(name.into()));
        matcher::header(ASKED_HEADERS, StringMatcher { match_pattern, ignore_case: true })
    });
    // First, so that no other request pays for the match's regular expressions twice.
    matcher.headers.splice(..0, [method, matcher::present("origin")].into_iter().chain(headers));
    // Envoy's CORS filter acts only on a route that forwards.
    let nowhere = RouteAction {
        cluster_specifier: Some(ClusterSpecifier::Cluster(scope.cluster(None))),
        cluster_not_found_response_code: ClusterNotFoundResponseCode::NotFound.into(),
        ..Default::default()
    };
    Some(pb::Route {
        name: like.name.clone(),
        stat_prefix: like.stat_prefix.clone(),
        r#match: Some(matcher),
        action: Some(Action::Route(nowhere)),
        typed_per_filter_config: [(CORS_FILTER.to_owned(), cors.clone())].into(),
        ..Default::default()
    })
}
