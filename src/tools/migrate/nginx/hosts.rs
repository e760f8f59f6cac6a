//! Joins the Ingresses of each host, from all namespaces, as nginx joins them into a server.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use k8s_openapi::api::networking::v1::IngressBackend;

use super::{
    Context,
    annotations::{Closed, PREFIX},
    ingress::{Ingress, Role, ToHttps},
    paths::PathType,
};
use crate::{base::key::ObjectKey, tools::migrate::Output};

/// A backend, and where it was written.
#[derive(Clone)]
pub(super) struct Target<'a> {
    pub ingress: &'a Ingress<'a>,
    pub field: String,
    pub backend: &'a IngressBackend,
}

#[derive(Clone)]
pub(super) struct Location<'a> {
    pub path: &'a str,
    pub r#type: PathType,
    pub main: Target<'a>,
    pub canary: Option<Target<'a>>,
}

#[derive(Clone)]
pub(super) struct Host<'a> {
    /// Empty for the rules that have none.
    pub name: String,
    /// The oldest first.
    pub ingresses: Vec<&'a Ingress<'a>>,
    pub locations: Vec<Location<'a>>,
    /// The first Ingress with a `tls`, and the Secret that it has for this host.
    pub tls: Option<(&'a Ingress<'a>, Option<ObjectKey>)>,
    /// The host that all its requests are redirected to.
    pub canonical: Option<String>,
    positions: HashMap<(&'a str, PathType), usize>,
}

impl<'a> Host<'a> {
    /// The Ingress in whose namespace the listeners are. With the certificate there, that needs no grant.
    pub(super) fn owner(&self) -> &'a Ingress<'a> {
        self.tls.as_ref().map_or(self.ingresses[0], |(ingress, _)| ingress)
    }

    pub(super) fn certificate(&self) -> Option<&ObjectKey> {
        self.tls.as_ref()?.1.as_ref()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.ingresses.iter().any(|ingress| ingress.closed == Closed::Hosts)
    }

    /// The path whose backend gets the TLS connections, if they are passed through.
    pub(super) fn passthrough(&self) -> Option<&Location<'a>> {
        let is_asked =
            !self.name.is_empty() && self.ingresses.iter().any(|it| matches!(it.role, Role::Passthrough));
        self.locations.iter().find(|it| is_asked && it.path == "/" && it.r#type != PathType::Root)
    }

    pub(super) fn redirects_to_https(&self, ingress: &Ingress) -> bool {
        ingress.to_https == ToHttps::Always || (ingress.to_https == ToHttps::WithTls && self.tls.is_some())
    }

    /// Returns the earlier Ingress, if one has the path.
    fn add(&mut self, path: &'a str, r#type: PathType, main: Target<'a>) -> Option<&'a Ingress<'a>> {
        match self.positions.entry((path, r#type)) {
            Entry::Occupied(earlier) => return Some(self.locations[*earlier.get()].main.ingress),
            Entry::Vacant(free) => free.insert(self.locations.len()),
        };
        self.locations.push(Location { path, r#type, main, canary: None });
        None
    }
}

/// Each path of an Ingress, with its host.
fn paths<'a>(ingress: &'a Ingress<'a>) -> impl Iterator<Item = (&'a str, &'a str, PathType, Target<'a>)> {
    ingress.spec.rules.iter().flatten().enumerate().flat_map(move |(rule_at, rule)| {
        rule.http.iter().flat_map(|http| &http.paths).enumerate().map(move |(at, path)| {
            let r#type = match &*path.path_type {
                "Exact" => PathType::Exact,
                "Prefix" => PathType::Prefix,
                _ => PathType::Start,
            };
            let field = format!("spec.rules[{rule_at}].http.paths[{at}]");
            let text = path.path.as_deref().filter(|text| !text.is_empty()).unwrap_or("/");
            (
                rule.host.as_deref().unwrap_or_default(),
                text,
                r#type,
                Target { ingress, field, backend: &path.backend },
            )
        })
    })
}

/// An Ingress with no rules is for the requests that no host takes.
fn names<'a>(ingress: &'a Ingress<'a>) -> Vec<&'a str> {
    let rules = ingress.spec.rules.iter().flatten();
    let names: Vec<_> = rules.map(|rule| rule.host.as_deref().unwrap_or_default()).collect();
    if names.is_empty() { vec![""] } else { names }
}

pub(super) fn join<'a>(ingresses: &'a [Ingress<'a>], cx: &Context, output: &mut Output) -> Vec<Host<'a>> {
    let mut hosts = BTreeMap::<String, Host>::new();
    let (canaries, mains): (Vec<_>, Vec<_>) =
        ingresses.iter().partition(|it| matches!(it.role, Role::Canary(_)));
    for ingress in mains {
        for name in names(ingress) {
            let host = hosts.entry(name.to_owned()).or_insert_with(|| Host {
                name: name.to_owned(),
                ingresses: Vec::new(),
                locations: Vec::new(),
                tls: None,
                canonical: None,
                positions: HashMap::new(),
            });
            if host.ingresses.last().is_none_or(|last| !std::ptr::eq(*last, ingress)) {
                host.ingresses.push(ingress);
            }
        }
        for (name, path, r#type, target) in paths(ingress) {
            let field = target.field.clone();
            if let Some(earlier) = hosts.get_mut(name).and_then(|host| host.add(path, r#type, target)) {
                let message =
                    format!("is left out, as in nginx, since Ingress {} has this path", earlier.source.key);
                output.problems.push(ingress.source.note(&field, message));
            }
        }
    }
    for (name, path, r#type, target) in canaries.into_iter().flat_map(paths) {
        let location = hosts
            .get_mut(name)
            .and_then(|host| host.locations.get_mut(*host.positions.get(&(path, r#type))?));
        match location.filter(|location| location.canary.is_none()) {
            Some(location) => location.canary = Some(target),
            None => {
                let message =
                    "is left out: no Ingress has this host, path and pathType without a canary already";
                output.problems.push(target.ingress.source.error(&target.field, message));
            }
        }
    }
    if let Some(hostless) = hosts.get("").filter(|_| cx.is_on_edge()) {
        let message = "what has no host is left out, since the edge routes by hostname: give it one, or use --class berth";
        output.problems.extend(hostless.ingresses.iter().map(|it| it.source.error("spec", message)));
        hosts.remove("");
    }
    hosts.values_mut().for_each(|host| complete(host, cx, output));
    let others: Vec<_> = hosts.values().flat_map(other_names).collect();
    for host in others {
        hosts.entry(host.name.clone()).or_insert(host);
    }
    hosts.into_values().collect()
}

fn complete(host: &mut Host, cx: &Context, output: &mut Output) {
    let has_catch_all = host.locations.iter().any(|it| it.path == "/" && it.r#type != PathType::Exact);
    // For a named host, nginx takes the default backend from the oldest Ingress alone.
    let mut candidates =
        host.ingresses.iter().copied().take(if host.name.is_empty() { usize::MAX } else { 1 });
    let default = candidates.find_map(|ingress| Some((ingress, ingress.spec.default_backend.as_ref()?)));
    if let (Some((ingress, backend)), false) = (default, has_catch_all) {
        host.add("/", PathType::Prefix, Target { ingress, field: "spec.defaultBackend".into(), backend });
    }
    // It comes first, so that it takes the place of an exact `/`.
    if let Some(location) = host.locations.iter().find(|it| it.main.ingress.filters.app_root.is_some()) {
        let root = Location { path: "/", r#type: PathType::Root, main: location.main.clone(), canary: None };
        host.locations.insert(0, root);
    }
    let mut with_tls =
        host.ingresses.iter().copied().filter(|it| it.spec.tls.as_ref().is_some_and(|tls| !tls.is_empty()));
    host.tls = with_tls
        .next()
        .map(|it| (it, secret(it, &host.name).or_else(|| cx.options.default_certificate.clone())));
    let passes = host.passthrough().is_some();
    for ingress in &host.ingresses {
        let (field, message) = match (&ingress.role, &host.tls) {
            _ if passes => continue,
            (Role::Passthrough, _) => {
                (format!("metadata.annotations.{PREFIX}ssl-passthrough"), "needs a host with the path /")
            }
            (_, Some((first, None))) if std::ptr::eq(*first, *ingress) => (
                "spec.tls".into(),
                "has no Secret for it, so it has no HTTPS listener: see --default-certificate",
            ),
            (_, None) if ingress.to_https == ToHttps::Always => (
                "spec".into(),
                "is redirected to HTTPS, and has no tls: Envoy must end TLS itself to serve it",
            ),
            _ => continue,
        };
        output.problems.push(ingress.source.error(&field, format!("{}: {message}", host.name)));
    }
}

/// The entry that lists the host, or else one that may have a certificate for it.
fn secret(ingress: &Ingress, host: &str) -> Option<ObjectKey> {
    let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}")).unwrap_or_default();
    let entries = || ingress.spec.tls.iter().flatten();
    let listing =
        |name: &str| entries().find(|tls| tls.hosts.iter().flatten().any(|it| it.eq_ignore_ascii_case(name)));
    let unlisted = || entries().find(|tls| tls.hosts.as_ref().is_none_or(Vec::is_empty));
    let name = listing(host).or_else(|| listing(&wildcard)).or_else(unlisted)?.secret_name.as_deref();
    Some(ObjectKey::new(ingress.source.key.namespace.clone(), name.filter(|name| !name.is_empty())?))
}

/// Those of `server-alias` and `from-to-www-redirect`.
fn other_names<'a>(host: &Host<'a>) -> Vec<Host<'a>> {
    let aliases = host.ingresses.iter().map(|it| &it.aliases).find(|it| !it.is_empty()).into_iter().flatten();
    let mut others: Vec<_> =
        aliases.map(|alias| Host { name: alias.to_lowercase(), ..host.clone() }).collect();
    if host.ingresses.iter().any(|it| it.redirects_www)
        && !host.name.is_empty()
        && !host.name.starts_with('*')
    {
        let name = host.name.strip_prefix("www.").map_or_else(|| format!("www.{}", host.name), str::to_owned);
        others.push(Host { name, canonical: Some(host.name.clone()), locations: Vec::new(), ..host.clone() });
    }
    others
}
