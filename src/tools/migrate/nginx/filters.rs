//! Converts the annotations for redirects, rewrites and headers to a rule's filters.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::{
    annotations::{Annotations, Closed},
    paths,
};

static CAPTURE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$([1-9])").expect("it is a constant"));

#[derive(Default)]
pub(super) struct Filters<'a> {
    /// The filter that answers in the backend's place.
    pub redirect: Option<Value>,
    /// The filter that answers a request for `/`.
    pub app_root: Option<Value>,
    target: Option<&'a str>,
    host: Option<&'a str>,
    forwarded_prefix: Option<&'a str>,
}

/// The settings of a RequestRedirect filter for a URL or a path, which may use `$host` and end in `$request_uri`.
pub(super) fn location(url: &str, status: u32) -> Option<Value> {
    let (url, keeps_path) = url.strip_suffix("$request_uri").map_or((url, false), |start| (start, true));
    let (scheme, rest) = match url.split_once("://").filter(|_| !url.starts_with('/')) {
        Some(("$scheme", rest)) => (None, rest),
        Some((scheme @ ("http" | "https"), rest)) => (Some(scheme), rest),
        None if url.starts_with('/') => (None, url),
        _ => return None,
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (host, port) = match authority.split_once(':') {
        Some((host, port)) => (host, Some(port.parse::<u16>().ok()?)),
        None => (authority, None),
    };
    let host = Some(host).filter(|host| !["", "$host", "$http_host"].contains(host));
    if path.contains('$')
        || host.is_some_and(|host| host.contains(['$', '@']))
        || (keeps_path && path.len() > 1)
    {
        return None;
    }
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
    let path = (!keeps_path).then(|| json!({"type": "ReplaceFullPath", "replaceFullPath": path}));
    Some(
        json!({"scheme": scheme, "hostname": host.map(str::to_lowercase), "port": port, "path": path, "statusCode": status}),
    )
}

pub(super) fn redirect(settings: Value) -> Value {
    json!({"type": "RequestRedirect", "requestRedirect": settings})
}

/// A path that is not redirected, or not rewritten, would reach parts of the backend that nginx never let a client see.
fn redirect_by(annotations: &mut Annotations, name: &str, status: u32) -> Option<Value> {
    let settings = location(annotations.own(name)?, status);
    if settings.is_none() {
        annotations.close(
            Closed::Paths,
            name,
            "must be a URL whose only variables are $scheme, $host and a final $request_uri",
        );
    }
    settings.map(redirect)
}

impl<'a> Filters<'a> {
    pub(super) fn read(annotations: &mut Annotations<'a>) -> Self {
        let [temporal, permanent] =
            [("temporal-redirect", 302), ("permanent-redirect", 301)].map(|(name, default)| {
                let known =
                    |text: &str| text.parse().ok().filter(|code| [301, 302, 303, 307, 308].contains(code));
                let status = annotations.parsed(&format!("{name}-code"), "301, 302, 303, 307 or 308", known);
                redirect_by(annotations, name, status.unwrap_or(default))
            });
        let mut filters = Self {
            redirect: temporal.or(permanent),
            app_root: redirect_by(annotations, "app-root", 302),
            target: annotations.own("rewrite-target"),
            host: annotations.own("upstream-vhost"),
            forwarded_prefix: annotations.own("x-forwarded-prefix"),
        };
        match filters.target {
            Some(target)
                if ["http://", "https://", "$scheme"].iter().any(|start| target.starts_with(start)) =>
            {
                filters.redirect = filters.redirect.or(redirect_by(annotations, "rewrite-target", 302));
            }
            Some(target) if CAPTURE.replace_all(target, "").contains(['$', '?', '#', '\\']) => {
                let cause = "Envoy can rewrite only to a path, with no variable but $1 to $9";
                annotations.close(Closed::Paths, "rewrite-target", cause);
                filters.target = Some("/");
            }
            _ => {}
        }
        if filters.host.is_some_and(|host| host.contains(['$', ':'])) {
            annotations.lose("upstream-vhost", "must be a host's name, with no port and no variable");
            filters.host = None;
        }
        if filters.forwarded_prefix.is_some_and(|prefix| prefix.contains('$')) {
            annotations.lose("x-forwarded-prefix", "must have no variable");
            filters.forwarded_prefix = None;
        }
        filters
    }

    /// nginx does not rewrite a path that is its own target.
    pub(super) fn target(&self, path: &str) -> Option<&'a str> {
        self.target.filter(|target| *target != path)
    }

    /// The filters of a rule for `path`, and the spec of the HTTPRouteFilter that it needs beside them.
    pub(super) fn forwarding(&self, path: &str) -> (Vec<Value>, Option<Value>) {
        let (mut filters, target) = (Vec::new(), self.target(path));
        if let (Some(prefix), Some(_)) = (self.forwarded_prefix, target) {
            let set = json!([{"name": "X-Forwarded-Prefix", "value": prefix}]);
            filters.push(json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": set}}));
        }
        // A group that the path lacks is empty.
        let groups = paths::groups(path);
        let group = |found: &Captures| match found[1].parse::<usize>() {
            Ok(number) if number <= groups => format!("\\{number}"),
            _ => String::new(),
        };
        let (fixed, by_regex) = match target.map(|target| CAPTURE.replace_all(target, group)) {
            Some(substitution) if substitution.contains('\\') => {
                let replacement =
                    json!({"pattern": format!("^{}", paths::whole(path)), "substitution": substitution});
                (
                    None,
                    Some(
                        json!({"urlRewrite": {"path": {"type": "ReplaceRegexMatch", "replaceRegexMatch": replacement}}}),
                    ),
                )
            }
            fixed => (fixed.map(|path| json!({"type": "ReplaceFullPath", "replaceFullPath": path})), None),
        };
        if fixed.is_some() || self.host.is_some() {
            filters.push(json!({"type": "URLRewrite", "urlRewrite": {"hostname": self.host, "path": fixed}}));
        }
        (filters, by_regex)
    }
}
