//! Describes where the matching rule sends each share of its requests, and how it changes them.

use super::{
    Answer, PolicyUse, Request, Share, Subject, Winner,
    arrival::{Arrived, split_port},
    pattern,
};
use crate::{
    api::Kind,
    translate::{
        envoy::endpoints::addresses,
        model::{
            Backend, Target, Weighted,
            http::affinity::Session,
            http::{Filters, Path, PathEdit, Redirect, Scheme, WHOLE},
            route_filter::HostSource,
            server::Outside,
        },
        resolve::Fault,
    },
};

pub(super) fn of_request(
    subject: Subject,
    request: &Request,
    arrived: &Arrived,
    winner: Winner,
) -> Vec<Share> {
    let Some(entry) = winner.entry else { return Vec::new() };
    let rule = &entry.rule;
    let target = |edit: &Option<PathEdit>| edited(arrived, &entry.matcher.path, edit.as_ref());
    let redirected = |filters: &Filters, percent| {
        let redirect = filters.redirect.as_ref()?;
        let location = format!("{}{}", origin(request, arrived, redirect), target(&redirect.path));
        Some(Share::of(percent, Answer::Redirected { status: redirect.status, location }))
    };
    if let Some(all) = redirected(&rule.filters, 100.0) {
        return vec![all];
    }
    if let Some(response) = &rule.filters.response {
        let because = "the rule's HTTPRouteFilter has a directResponse".into();
        return vec![Share::of(100.0, Answer::Responded { status: response.status, because })];
    }
    let shares = rule.destinations.iter().map(|destination| {
        let filters = destination.filters.as_deref().unwrap_or(&rule.filters);
        let percent = percent(&destination.share, rule.destinations.iter().map(|each| &each.share));
        redirected(filters, percent).unwrap_or_else(|| {
            let mut share = share(subject, winner, &destination.share, percent);
            let host =
                host(arrived, filters, &destination.share).unwrap_or_else(|| arrived.authority.clone());
            share.sent_as = Some((host, target(&filters.path_rewrite)));
            share.mirrors.extend(filters.mirrors.iter().map(|mirror| {
                format!(
                    "{} ({}%)",
                    name(&mirror.backend),
                    f64::from(mirror.fraction) * 100.0 / f64::from(WHOLE)
                )
            }));
            share
        })
    });
    shares.collect()
}

pub(super) fn of_connection(subject: Subject, winner: Winner) -> Vec<Share> {
    let all = winner.route.shares();
    all.iter().map(|each| share(subject, winner, each, percent(each, all.iter()))).collect()
}

/// Envoy answers a browser's preflight request itself wherever CORS is set up.
pub(super) fn preflight(arrived: &Arrived, winner: Winner) -> Option<Answer> {
    let rule = &winner.entry?.rule;
    let asks =
        ["origin", "access-control-request-method"].iter().all(|name| !arrived.header(name).is_empty());
    let because = "it is a CORS preflight request".into();
    (rule.has_cors() && asks && arrived.method == "OPTIONS" && rule.filters.redirect.is_none())
        .then_some(Answer::Responded { status: 200, because })
}

/// What keeps a client on one backend, since the shares hold only for new ones.
pub(super) fn affinity(winner: Winner) -> Option<String> {
    let rule = winner.entry.map(|entry| &entry.rule);
    let carrier = match rule.and_then(|rule| rule.session.as_deref()) {
        Some(Session::Cookie { name: Some(name), .. }) => format!("the cookie {name}"),
        Some(Session::Cookie { .. }) => "a cookie".into(),
        Some(Session::Header(name)) => format!("the header {name}"),
        None => {
            let hashes =
                winner.route.pool().is_some() || rule.is_some_and(|it| !it.backend_hash_keys().is_empty());
            return hashes.then(|| "A consistent hash chooses among the backends, by their weights.".into());
        }
    };
    Some(format!("A client that returns {carrier} keeps its backend and its endpoint, whatever the weights."))
}

pub(super) fn answer(subject: Subject, winner: Winner, shares: &[Share], policies: &[PolicyUse]) -> Answer {
    match shares {
        [] => {
            let guards = [Kind::SecurityPolicy, Kind::EnvoyExtensionPolicy].map(Kind::name);
            let broken = policies.iter().find(|each| guards.contains(&each.kind) && each.is_invalid());
            let invalid = faults(winner, &winner.source.invalid);
            let closed =
                subject.resolved.routes.get(&winner.source.reference).and_then(|it| it.closed.as_ref());
            fail(
                winner,
                500,
                match broken {
                    Some(policy) => {
                        format!("{} {} fails closed. {}", policy.kind, policy.name, policy.standing)
                    }
                    None if invalid.is_empty() => {
                        closed.map_or("the rule has no backend with a weight".into(), ToString::to_string)
                    }
                    None => format!("the rule is not valid: {invalid}"),
                },
            )
        }
        [first, rest @ ..] if rest.iter().all(|share| share.answer == first.answer) => first.answer.clone(),
        _ => Answer::Split,
    }
}

/// Those of a route's faults that lie in the winning rule.
fn faults(winner: Winner, all: &[Fault]) -> String {
    let field = winner.entry.map_or("spec".into(), |entry| format!("spec.rules[{}]", entry.rule.position));
    Fault::list(&all.iter().filter(|fault| fault.is_within(&field)).cloned().collect::<Vec<_>>())
}

/// For gRPC, Envoy turns 503 into `UNAVAILABLE`.
fn fail(winner: Winner, status: u16, because: String) -> Answer {
    match winner.entry {
        Some(entry) => Answer::Responded { status: if entry.rule.grpc { 503 } else { status }, because },
        None => Answer::Closed { because },
    }
}

impl Share {
    fn of(percent: f64, answer: Answer) -> Self {
        Self { percent, answer, sent_as: None, endpoints: Vec::new(), mirrors: Vec::new() }
    }
}

fn percent<'a>(share: &Weighted, all: impl Iterator<Item = &'a Weighted>) -> f64 {
    let total: f64 = all.map(|each| f64::from(each.weight)).sum();
    (f64::from(share.weight) * 10_000.0 / total).round() / 100.0
}

fn share(subject: Subject, winner: Winner, share: &Weighted, percent: f64) -> Share {
    let Some(backend) = &share.backend else {
        let because = format!("the backend is not valid: {}", faults(winner, &winner.source.unresolved));
        return Share::of(percent, fail(winner, 500, because));
    };
    let services = backend.target.services().into_iter();
    let mut endpoints: Vec<_> =
        // An API server refuses endpoints on loopback, so any that are here are for `berth run`.
        services.flat_map(|port| addresses(subject.index, port, backend.protocol, true)).map(|it| it.to_string()).collect();
    if let Target::Dns { host, port, .. } = &backend.target {
        endpoints.push(format!("{host}:{port}"));
    }
    let outside = backend.target.outside();
    endpoints.extend(outside.iter().map(|it| format!("{}:{}", it.host, it.port)));
    let verdict = subject.resolved.routes.get(&winner.source.reference);
    let refusals = verdict.iter().flat_map(|it| &it.unreachable).map(ToString::to_string);
    let is_of =
        |text: &str, it: &Outside| text.starts_with(&format!("{}: ", it.origin)) && text.contains(&it.host);
    let refusals: Vec<_> = refusals.filter(|text| outside.iter().any(|it| is_of(text, it))).collect();
    let answer = match endpoints.is_empty() {
        false if refusals.len() == endpoints.len() => fail(winner, 503, refusals.join("; ")),
        true => fail(winner, 503, format!("{} has no ready endpoint", name(backend))),
        false => Answer::Forwarded { to: name(backend) },
    };
    Share { endpoints, ..Share::of(percent, answer) }
}

/// A backend's name in the model starts `PROTOCOL/NAMESPACE/SERVICE/PORT`, with `backend` for the port of a Backend.
fn name(backend: &Backend) -> String {
    let parts: Vec<_> = backend.name.split('/').collect();
    let [_, namespace, service, port, ..] = parts[..] else { return backend.name.to_string() };
    let tls =
        backend.tls.as_ref().map(|_| format!(" over TLS to {}", backend.hostname().unwrap_or_default()));
    let fallbacks = backend.target.fallbacks().iter().map(|it| format!(", falling back to {}", name(it)));
    let own = match port {
        "backend" => format!("Backend {namespace}/{service}"),
        _ => format!("Service {namespace}/{service}:{port}"),
    };
    let credential = backend.credential.as_ref();
    let credential = credential.map(|it| format!(" with the {} of HTTPRouteFilter {}", it.header, it.name));
    [own].into_iter().chain(tls).chain(credential).chain(fallbacks).collect()
}

/// `None` if it stays.
fn host(arrived: &Arrived, filters: &Filters, share: &Weighted) -> Option<String> {
    let new = match &filters.host_rewrite.as_ref()?.source {
        HostSource::Literal(name) => Some(name.clone()),
        HostSource::Header(name) => arrived.header(name).into_iter().next(),
        HostSource::Endpoint => share.backend.as_ref()?.target.servers().next()?.hostname.clone(),
        HostSource::Path(edit) => pattern::replaced(edit, &arrived.path),
    };
    new.filter(|name| !name.is_empty())
}

fn edited(arrived: &Arrived, matched: &Path, edit: Option<&PathEdit>) -> String {
    let path = match (edit, matched) {
        (Some(PathEdit::Full(path)), _) if path.contains('?') => return path.clone(),
        (Some(PathEdit::Full(path)), _) => path.clone(),
        (Some(PathEdit::Prefix(new)), Path::Prefix(old)) => format!("{new}{}", &arrived.path[old.len()..]),
        (Some(PathEdit::Regex(edit)), _) => {
            pattern::replaced(edit, &arrived.path).unwrap_or_else(|| arrived.path.clone())
        }
        _ => arrived.path.clone(),
    };
    format!("{}{}", if path.is_empty() { "/" } else { &path }, arrived.query)
}

/// The scheme, host and port of a redirect's `Location`.
fn origin(request: &Request, arrived: &Arrived, redirect: &Redirect) -> String {
    let own = if request.over_tls { Scheme::Https } else { Scheme::Http };
    let scheme = redirect.scheme.unwrap_or(own);
    let port = redirect.port.or(redirect.scheme.map(Scheme::default_port)).unwrap_or(request.port.number);
    let (sent, sent_port) = split_port(&arrived.authority);
    let spelt = port != scheme.default_port()
        || (redirect.hostname.is_none() && request.port.number != own.default_port());
    let port = match &redirect.hostname {
        _ if spelt => format!(":{port}"),
        // Envoy keeps the port of the request's Host, unless it is the default of a scheme that is left.
        None if scheme == own || sent_port != format!(":{}", own.default_port()) => sent_port.to_owned(),
        _ => String::new(),
    };
    format!("{}://{}{port}", scheme.as_str(), redirect.hostname.as_deref().unwrap_or(sent))
}
