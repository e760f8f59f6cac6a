//! One Ingress, with what its annotations ask for.

use k8s_openapi::api::networking::v1 as networking;
use serde_json::Value;

use super::{
    Context,
    annotations::{self, Annotations, Closed},
    canary::Canary,
    filters::Filters,
    security,
    traffic::Traffic,
    upstream::Upstream,
};
use crate::{
    base::key::is_object_name,
    tools::migrate::{
        input::Source,
        output::{Output, deny_all},
    },
};

pub(super) struct Ingress<'a> {
    pub source: &'a Source,
    pub spec: networking::IngressSpec,
    pub role: Role<'a>,
    pub closed: Closed,
    pub is_regex: bool,
    pub filters: Filters<'a>,
    pub upstream: Upstream<'a>,
    pub traffic: Traffic,
    /// The fields of its SecurityPolicy.
    pub security: Value,
    pub to_https: ToHttps,
    pub aliases: Vec<&'a str>,
    pub redirects_www: bool,
    /// cert-manager's annotations, which it reads on a Gateway too.
    pub issuer: Vec<(&'a str, &'a str)>,
}

pub(super) enum Role<'a> {
    Main,
    Canary(Canary<'a>),
    Passthrough,
}

/// When a request over plain HTTP is redirected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ToHttps {
    Never,
    WithTls,
    Always,
}

impl<'a> Ingress<'a> {
    pub(super) fn read(source: &'a Source, cx: &'a Context<'a>, output: &mut Output) -> Option<Self> {
        let spec = match serde_path_to_error::deserialize(&source.value) {
            Ok(networking::Ingress { spec, .. }) => spec.unwrap_or_default(),
            Err(error) => {
                let message = format!("{}. The Ingress is left out", error.inner());
                output.problems.push(source.error(&error.path().to_string(), message));
                return None;
            }
        };
        let mut own = Annotations::new(Some(source), &cx.controller);
        let role = match Canary::read(&mut own) {
            Some(canary) => Role::Canary(canary),
            None if own.flag("ssl-passthrough") == Some(true) => Role::Passthrough,
            None => Role::Main,
        };
        if matches!(role, Role::Canary(_)) {
            // nginx ignores a canary's other annotations.
            output.problems.append(&mut own.problems);
            own = Annotations::new(None, &cx.controller);
        }
        let to_https = match (own.flag("force-ssl-redirect"), own.flag("ssl-redirect")) {
            (Some(true), _) => ToHttps::Always,
            (_, Some(false)) => ToHttps::Never,
            _ => ToHttps::WithTls,
        };
        let mut traffic = Traffic::read(&mut own, cx);
        let mut ingress = Self {
            is_regex: own.flag("use-regex") == Some(true),
            filters: Filters::read(&mut own),
            upstream: Upstream::read(&mut own, source, &mut traffic),
            security: security::read(&mut own, source, &mut traffic, cx, output),
            aliases: own.parsed("server-alias", "a list of hostnames", hostnames).unwrap_or_default(),
            redirects_www: own.flag("from-to-www-redirect") == Some(true),
            issuer: annotations::of(source).filter(|(name, _)| is_for_cert_manager(name)).collect(),
            closed: Closed::Nothing,
            source,
            spec,
            role,
            traffic,
            to_https,
        };
        // Envoy keeps a final slash in any case, and it always connects to pods.
        own.skip("preserve-trailing-slash");
        own.note("service-upstream", "is left out: Envoy connects to the Service's pods");
        own.report_unread();
        ingress.closed = if cx.controller.closes_all { Closed::Hosts } else { own.closed };
        if ingress.closed != Closed::Nothing {
            ingress.security = deny_all();
        }
        output.problems.append(&mut own.problems);
        Some(ingress)
    }

    pub(super) fn is_guarded(&self) -> bool {
        self.security.as_object().is_some_and(|fields| fields.keys().any(|name| name != "cors"))
    }
}

fn is_for_cert_manager(annotation: &str) -> bool {
    annotation.starts_with("cert-manager.io/") || annotation == "kubernetes.io/tls-acme"
}

fn hostnames(list: &str) -> Option<Vec<&str>> {
    let is_valid = |name: &&str| is_object_name(&name.strip_prefix("*.").unwrap_or(name).to_lowercase());
    Some(annotations::split(list)).filter(|names| names.iter().all(is_valid))
}
