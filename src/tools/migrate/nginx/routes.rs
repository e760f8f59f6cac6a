//! Writes the routes of one host, with their filters and policies: one route for each Ingress, or more if it is large.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Context,
    canary::Split,
    filters::redirect,
    gateways::Parent,
    hosts::{Host, Location, Target},
    ingress::{Ingress, Role},
    paths::{self, Match, Path, PathType},
    upstream::Port,
};
use crate::{
    api::Kind,
    base::key::ObjectKey,
    tools::migrate::output::{Output, deny_all, target},
};

const RULES_PER_ROUTE: usize = 16;

struct Writer<'a> {
    host: &'a Host<'a>,
    parent: &'a Parent,
    defaults: &'a Value,
    cx: &'a Context<'a>,
    output: &'a mut Output,
}

/// A location, and how its requests are found.
struct Matched<'a> {
    location: &'a Location<'a>,
    matches: Vec<Match>,
    /// False if these only stand for a guarded path that cannot be carried.
    is_served: bool,
}

/// `defaults` is the BackendTrafficPolicy of the host's Gateway.
pub(super) fn write(host: &Host, parent: &Parent, defaults: &Value, cx: &Context, output: &mut Output) {
    let mut writer = Writer { host, parent, defaults, cx, output };
    let status = cx.controller.number("http-redirect-code", 308);
    let to_https = redirect(json!({"scheme": "https", "statusCode": status}));
    if let Some(canonical) = &host.canonical {
        let rule = json!({"filters": [redirect(json!({"hostname": canonical, "statusCode": status}))]});
        writer.route(
            Kind::HttpRoute,
            host.owner(),
            "-www",
            [&parent.plain].into_iter().chain(&parent.secure),
            vec![rule],
        );
        return;
    }
    let matched = match host.passthrough() {
        Some(location) => {
            writer.passthrough(&location.main);
            Vec::new()
        }
        None => writer.matched(),
    };
    let mut by_ingress = BTreeMap::<_, Vec<_>>::new();
    matched
        .iter()
        .for_each(|it| by_ingress.entry(&it.location.main.ingress.source.key).or_default().push(it));
    let all_redirect =
        host.passthrough().is_some() || host.ingresses.iter().all(|it| host.redirects_to_https(it));
    if all_redirect {
        writer.route(
            Kind::HttpRoute,
            host.owner(),
            "-redirect",
            [&parent.plain],
            vec![json!({"filters": [to_https]})],
        );
    }
    for matched in by_ingress.values() {
        let ingress = matched[0].location.main.ingress;
        let redirects = host.redirects_to_https(ingress);
        for matched in matched.chunks(RULES_PER_ROUTE).filter(|_| redirects && !all_redirect) {
            let rule = |it: &&Matched| json!({"matches": written(&it.matches, None), "filters": [to_https]});
            writer.route(
                Kind::HttpRoute,
                ingress,
                "-redirect",
                [&parent.plain],
                matched.iter().map(rule).collect(),
            );
        }
        let listeners: Vec<_> =
            (!redirects).then_some(&parent.plain).into_iter().chain(&parent.secure).collect();
        if !listeners.is_empty() {
            writer.serve(ingress, &listeners, matched);
        }
    }
}

fn written(matches: &[Match], header: Option<&Value>) -> Value {
    matches.iter().map(|path| json!({"path": path.written(), "headers": header.map(|it| [it])})).collect()
}

impl<'a> Writer<'a> {
    fn matched(&mut self) -> Vec<Matched<'a>> {
        let is_regex = |it: &Location| {
            it.r#type != PathType::Root
                && (it.main.ingress.is_regex || it.main.ingress.filters.target(it.path).is_some())
        };
        let has_regexes = self.host.locations.iter().any(is_regex);
        let (mut paths, mut kept) = (Vec::new(), Vec::new());
        for location in &self.host.locations {
            let (mut text, ingress) = (location.path, location.main.ingress);
            let flaw = match text.find(|it: char| !it.is_ascii_graphic()) {
                Some(at) => Some((
                    &text[..at],
                    "has a space or a character outside ASCII, which Envoy sees percent-encoded",
                )),
                None if has_regexes && paths::syntax(text).is_none() => {
                    Some((text, "is not a regular expression of RE2, which Envoy uses"))
                }
                None => None,
            };
            let mut r#type = location.r#type;
            if let Some((start, cause)) = flaw {
                let is_guarded = ingress.is_guarded();
                (text, r#type) = (paths::literal_start(start), PathType::Start);
                let effect = if is_guarded {
                    format!("What starts with {text} is closed")
                } else {
                    "It is left out".into()
                };
                self.output.problems.push(
                    ingress
                        .source
                        .error(&format!("{}.path", location.main.field), format!("{cause}. {effect}")),
                );
                if !is_guarded {
                    continue;
                }
            }
            paths.push(Path { text, r#type, is_regex: is_regex(location) });
            kept.push((location, flaw.is_none()));
        }
        let all = kept
            .into_iter()
            .zip(paths::matches(&paths, has_regexes))
            .filter(|(_, matches)| !matches.is_empty());
        all.map(|((location, is_served), matches)| Matched { location, matches, is_served }).collect()
    }

    /// The rules of one path stay in one route, where their order counts.
    fn serve(&mut self, ingress: &Ingress, listeners: &[&String], matched: &[&Matched]) {
        let mut routes: Vec<Vec<Value>> = Vec::new();
        for rules in matched.iter().map(|it| self.rules(it)) {
            match routes.last_mut().filter(|last| last.len() + rules.len() <= RULES_PER_ROUTE) {
                Some(last) => last.extend(rules),
                None => routes.push(rules),
            }
        }
        for rules in routes {
            let key = self.route(Kind::HttpRoute, ingress, "", listeners.iter().copied(), rules);
            let security = if self.host.is_closed() { deny_all() } else { ingress.security.clone() };
            let policies = [
                (Kind::SecurityPolicy, security, &json!({})),
                (Kind::BackendTrafficPolicy, ingress.traffic.policy.clone(), self.defaults),
            ];
            for (kind, mut spec, _) in policies.into_iter().filter(|(_, spec, inherited)| spec != *inherited)
            {
                spec["targetRefs"] = target(Kind::HttpRoute, &key.name);
                self.output.add(ingress.source, kind, &key, spec);
            }
        }
    }

    fn rules(&mut self, Matched { location, matches, is_served }: &Matched) -> Vec<Value> {
        let ingress = location.main.ingress;
        let answer = if location.r#type == PathType::Root {
            &ingress.filters.app_root
        } else {
            &ingress.filters.redirect
        };
        let main = if *is_served && answer.is_none() { self.port(&location.main) } else { None };
        let Some(main) = main else {
            return vec![
                json!({"matches": written(matches, None), "filters": answer.as_ref().filter(|_| *is_served).map(|it| [it])}),
            ];
        };
        let (mut filters, rewrite) = ingress.filters.forwarding(location.path);
        if let Some(spec) = rewrite {
            let (kind, key) = (Kind::HttpRouteFilter, self.key(ingress, "-rewrite"));
            self.output.add(ingress.source, kind, &key, spec);
            filters.push(json!({"type": "ExtensionRef", "extensionRef": target(kind, &key.name)[0]}));
        }
        let canary = location.canary.as_ref().and_then(|it| match &it.ingress.role {
            Role::Canary(canary) => Some((canary.splits(), self.port(it)?)),
            _ => None,
        });
        let (splits, canary) = canary.unzip();
        let ports = [Some(main), canary].into_iter().flatten();
        let backends: Vec<_> = ports
            .map(|port| ingress.upstream.reference(&port, ingress.source, self.cx, self.output))
            .collect();
        let rule = |Split { header, weights }: Split| {
            let weighted = backends.iter().cloned().zip(weights).filter(|(_, weight)| *weight > 0);
            let weighted = weighted.map(|(mut backend, weight)| {
                backend["weight"] = json!((!weights.contains(&0)).then_some(weight));
                backend
            });
            json!({
                "matches": written(matches, header.as_ref()),
                "filters": Some(&filters).filter(|it| !it.is_empty()),
                "backendRefs": weighted.collect::<Vec<_>>(),
                "sessionPersistence": ingress.traffic.persistence,
            })
        };
        splits
            .unwrap_or_else(|| vec![Split { header: None, weights: [1, 0] }])
            .into_iter()
            .map(rule)
            .collect()
    }

    fn port(&mut self, Target { ingress, field, backend }: &Target) -> Option<Port> {
        let report = |cause| {
            self.output
                .problems
                .push(ingress.source.error(field, format!("has no backend in the output: it {cause}")))
        };
        Port::of(backend, ingress.source, self.cx).map_err(report).ok()
    }

    /// Its guards hold. nginx applies them too, unless it runs with `--enable-ssl-passthrough`.
    fn passthrough(&mut self, main: &Target) {
        let (ingress, Some(port)) = (main.ingress, self.port(main)) else { return };
        let rule = json!({"backendRefs": [{"name": port.service.name, "port": port.number}]});
        let key = self.route(Kind::TlsRoute, ingress, "", &self.parent.secure, vec![rule]);
        let has_login = ["basicAuth", "extAuth"].iter().any(|field| ingress.security.get(field).is_some());
        if has_login {
            let message = "is closed, since no login can be asked for in a connection that is passed through";
            self.output.problems.push(ingress.source.error(&main.field, message));
        }
        let mut spec = match ingress.security.get("authorization") {
            _ if has_login || self.host.is_closed() => deny_all(),
            Some(ranges) => json!({"authorization": ranges}),
            None => return,
        };
        spec["targetRefs"] = target(Kind::TlsRoute, &key.name);
        self.output.add(ingress.source, Kind::SecurityPolicy, &key, spec);
    }

    /// The Ingress's name, with the host's if it has several.
    fn key(&mut self, ingress: &Ingress, purpose: &str) -> ObjectKey {
        let ObjectKey { namespace, name } = &ingress.source.key;
        let is_only = ingress
            .spec
            .rules
            .iter()
            .flatten()
            .all(|rule| rule.host.as_deref().unwrap_or_default() == self.host.name);
        let host =
            if is_only || self.host.name.is_empty() { String::new() } else { format!("-{}", self.host.name) };
        self.output.new_key(namespace, &format!("{name}{host}{purpose}"))
    }

    fn route<'l>(
        &mut self,
        kind: Kind,
        ingress: &Ingress,
        purpose: &str,
        listeners: impl IntoIterator<Item = &'l String>,
        rules: Vec<Value>,
    ) -> ObjectKey {
        let key = self.key(ingress, purpose);
        let hostnames = Some([&self.host.name]).filter(|_| !self.host.name.is_empty());
        let spec = json!({"parentRefs": self.parent.references(&key.namespace, listeners), "hostnames": hostnames, "rules": rules});
        self.output.add(ingress.source, kind, &key, spec);
        key
    }
}
