//! Keeps a session on its backend and its endpoint.
//!
//! Envoy's filter remembers the endpoint, and looks for it only among those of the cluster that the route chose. So a
//! client also carries the ID of its backend, which each backend's routes match ahead of the draw by weight.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::TypedExtensionConfig,
            route::v3::{self as pb, CookieMatcher},
        },
        extensions::{
            filters::{
                http::stateful_session::v3::{
                    StatefulSession, StatefulSessionPerRoute, stateful_session_per_route::Override,
                },
                network::http_connection_manager::v3::HttpFilter,
            },
            http::stateful_session::{
                cookie::v3::CookieBasedSessionState,
                envelope::v3::{EnvelopeSessionState, envelope_session_state},
            },
        },
        r#type::{
            http::v3::{Cookie, CookieAttribute},
            matcher::v3::string_matcher::MatchPattern,
        },
    },
    google::protobuf::Any,
};

use super::{Branch, Origin, matcher};
use crate::{
    base::digest::digest,
    translate::{
        envoy::{canonical, headers, proto},
        model::{
            http::affinity::Session,
            http::{HeaderAction, HeaderEdit, Scheme},
        },
    },
};

const FILTER: &str = "envoy.filters.http.stateful_session";

/// Off until a route turns it on.
pub(crate) fn filter() -> HttpFilter {
    HttpFilter { disabled: true, ..proto::http_filter(FILTER, canonical::pack(&StatefulSession::default())) }
}

/// For a route of a branch, which has one backend.
pub(super) fn apply(session: &Session, origin: Origin, branch: &Branch, route: &mut pb::Route) {
    let Some(backend) = branch.destinations.iter().find_map(|it| it.share.backend.as_ref()) else { return };
    let id = format!("{:016x}", digest(backend.identity().map(str::as_bytes)));
    let matcher = route.r#match.get_or_insert_default();
    let state = match session {
        Session::Cookie { name, path, lifetime } => {
            let name =
                name.clone().unwrap_or_else(|| format!("session-{:016x}", digest([route.name.as_bytes()])));
            let (second, lifetime) = (format!("{name}-backend"), lifetime.unwrap_or(Duration::ZERO));
            let secure = (origin.scheme == Scheme::Https).then(|| ("Secure".to_owned(), String::new()));
            if branch.is_bound {
                let string_match = Some(proto::pattern(MatchPattern::Exact(id)));
                matcher.cookies.push(CookieMatcher { name: second, string_match, invert_match: false });
            } else {
                let attributes: Vec<_> =
                    [("Path".into(), path.clone())].into_iter().chain(secure.clone()).collect();
                route.response_headers_to_add.push(headers::set_cookie(&second, &id, lifetime, &attributes));
            }
            let attributes = Vec::from_iter(secure.map(|(name, value)| CookieAttribute { name, value }));
            let cookie =
                Cookie { name, ttl: Some(proto::duration(lifetime)), path: path.clone(), attributes };
            state("cookie", canonical::pack(&CookieBasedSessionState { cookie: Some(cookie) }))
        }
        // The filter puts the endpoint and the response's own value, which is the ID, in one header.
        Session::Header(name) => {
            if branch.is_bound {
                let end = MatchPattern::Suffix(format!(";UV:{}", STANDARD.encode(&id)));
                matcher.headers.insert(0, matcher::header(name, proto::pattern(end)));
            }
            let edit = HeaderEdit { name: name.clone(), action: HeaderAction::Set(id) };
            route.response_headers_to_add.extend(headers::edits(&[edit]).0);
            let header = Some(envelope_session_state::Header { name: name.clone() });
            state("envelope", canonical::pack(&EnvelopeSessionState { header }))
        }
    };
    route.typed_per_filter_config.insert(FILTER.into(), state);
}

fn state(kind: &str, config: Any) -> Any {
    let state = TypedExtensionConfig {
        name: format!("envoy.http.stateful_session.{kind}"),
        typed_config: Some(config),
    };
    let session = StatefulSession { session_state: Some(state), ..Default::default() };
    canonical::pack(&StatefulSessionPerRoute { r#override: Some(Override::StatefulSession(session)) })
}
