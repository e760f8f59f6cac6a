//! Matches on a path, edits of it, and redirects.

use envoy_types::pb::envoy::{
    config::route::v3::{
        RedirectAction,
        redirect_action::{PathRewriteSpecifier, RedirectResponseCode, SchemeRewriteSpecifier},
        route_match::PathSpecifier,
    },
    r#type::matcher::v3::RegexMatchAndSubstitute,
};

use super::Origin;
use crate::translate::{
    envoy::proto,
    model::{
        http::{Path, PathEdit, Redirect},
        route_filter::Substitution,
    },
};

/// The Envoy matches that stand for `path`, each with the edit that suits it. Envoy replaces exactly the
/// text that matched, so the slash after a prefix is matched too where it would be doubled or lost.
pub(super) fn paths(path: &Path, edit: Option<&PathEdit>) -> Vec<(PathSpecifier, Option<PathEdit>)> {
    let prefix = |text: String| Some(PathEdit::Prefix(text));
    match (path, edit) {
        (Path::Prefix(old), Some(PathEdit::Prefix(new))) if old.is_empty() => {
            vec![(PathSpecifier::Prefix("/".into()), prefix(format!("{new}/")))]
        }
        (Path::Prefix(old), Some(PathEdit::Prefix(new))) if new.is_empty() => vec![
            (PathSpecifier::Prefix(format!("{old}/")), prefix("/".into())),
            (PathSpecifier::Path(old.clone()), prefix("/".into())),
        ],
        (Path::Prefix(old), _) if old.is_empty() => vec![(PathSpecifier::Prefix("/".into()), edit.cloned())],
        (Path::Prefix(old), _) => vec![(PathSpecifier::PathSeparatedPrefix(old.clone()), edit.cloned())],
        (Path::Exact(path), _) => vec![(PathSpecifier::Path(path.clone()), edit.cloned())],
        (Path::Regex(regex), _) => {
            vec![(PathSpecifier::SafeRegex(proto::regex(&regex.pattern)), edit.cloned())]
        }
    }
}

pub(super) fn substitution(edit: &Substitution) -> RegexMatchAndSubstitute {
    RegexMatchAndSubstitute {
        pattern: Some(proto::regex(&edit.regex.pattern)),
        substitution: edit.template.clone(),
    }
}

pub(super) fn redirect(redirect: &Redirect, origin: Origin, edit: Option<PathEdit>) -> RedirectAction {
    let scheme = redirect.scheme.unwrap_or(origin.scheme);
    let port = redirect.port.or(redirect.scheme.map(|scheme| scheme.default_port())).unwrap_or(origin.port);
    // Given neither a host nor a port, Envoy keeps the port that the request's Host has.
    let host_has_port = redirect.hostname.is_none() && origin.port != origin.scheme.default_port();
    let code = match redirect.status {
        301 => RedirectResponseCode::MovedPermanently,
        303 => RedirectResponseCode::SeeOther,
        307 => RedirectResponseCode::TemporaryRedirect,
        308 => RedirectResponseCode::PermanentRedirect,
        _ => RedirectResponseCode::Found,
    };
    RedirectAction {
        scheme_rewrite_specifier: redirect
            .scheme
            .map(|scheme| SchemeRewriteSpecifier::SchemeRedirect(scheme.as_str().into())),
        host_redirect: redirect.hostname.clone().unwrap_or_default(),
        port_redirect: if port == scheme.default_port() && !host_has_port { 0 } else { port.into() },
        path_rewrite_specifier: edit.map(|edit| match edit {
            PathEdit::Regex(edit) => PathRewriteSpecifier::RegexRewrite(substitution(&edit)),
            PathEdit::Full(path) => PathRewriteSpecifier::PathRedirect(path),
            PathEdit::Prefix(prefix) => PathRewriteSpecifier::PrefixRewrite(prefix),
        }),
        response_code: code.into(),
        strip_query: false,
    }
}
