//! Reads the ConfigMap of ingress-nginx, which has defaults for annotations and guards for every Ingress.

use std::collections::BTreeMap;

use super::annotations::{is_among, parse_flag};
use crate::{
    api::Kind,
    base::key::ObjectKey,
    tools::{
        files::Problem,
        migrate::input::{Input, Source},
    },
};

/// Each is the default of the annotation of its name.
const DEFAULTS: &str = "proxy-body-size proxy-connect-timeout proxy-read-timeout proxy-send-timeout \
    proxy-next-upstream proxy-next-upstream-tries load-balance ssl-redirect force-ssl-redirect whitelist-source-range \
    denylist-source-range enable-modsecurity global-auth-url global-auth-signin global-auth-response-headers \
    global-auth-method global-auth-snippet";
/// These have no annotation.
const SETTINGS: &str = "hsts hsts-max-age hsts-include-subdomains hsts-preload http-redirect-code \
    limit-req-status-code block-cidrs";
const GUARDS: &str =
    "main-snippet http-snippet server-snippet location-snippet block-user-agents block-referers plugins";
/// These say where the client's address is.
const FORWARDED: &str = "use-forwarded-headers enable-real-ip";
/// These change nothing for a client or a backend.
const INERT: [&str; 12] = [
    "allow-",
    "annotation",
    "strict-validate",
    "worker-",
    "max-worker-",
    "log-format",
    "error-log",
    "proxy-buffer",
    "client-body-buffer",
    "upstream-keepalive",
    "server-name-hash",
    "server-tokens",
];

#[derive(Default)]
pub(super) struct Controller<'a> {
    source: Option<&'a Source>,
    data: BTreeMap<&'a str, &'a str>,
    /// It has a guard for every Ingress that cannot be carried.
    pub closes_all: bool,
    /// It takes the client's address from a header.
    pub is_behind_proxy: bool,
}

impl<'a> Controller<'a> {
    /// If it is missing, that is reported at `first`.
    pub(super) fn read(
        input: &'a Input,
        key: &ObjectKey,
        first: &Source,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let Some(source) = input.get(Kind::ConfigMap, key) else {
            let message = format!(
                "the controller's ConfigMap {key} is not in the files or cannot be read, so no default or guard that it \
                has for all Ingresses is carried: see --config-map"
            );
            problems.push(Problem { object: String::new(), ..first.note("", message) });
            return Self::default();
        };
        let data = source.value["data"].as_object().into_iter().flatten();
        let data = data.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?.trim())));
        let data = data.filter(|(_, value)| !value.is_empty()).collect();
        let mut controller = Self { source: Some(source), data, ..Self::default() };
        for (&key, &value) in &controller.data {
            let is_off = parse_flag(value) == Some(false);
            let message = match key {
                _ if is_among(DEFAULTS, key) || is_among(SETTINGS, key) => continue,
                _ if INERT.iter().any(|start| key.starts_with(start)) => continue,
                _ if is_among(GUARDS, key) => {
                    controller.closes_all = true;
                    "Berth has nothing like it. Every path is closed"
                }
                _ if is_off && (is_among(FORWARDED, key) || key == "use-proxy-protocol") => continue,
                _ if is_among(FORWARDED, key) => {
                    controller.is_behind_proxy = true;
                    "is not carried: set clientIPDetection in a ClientTrafficPolicy"
                }
                "use-proxy-protocol" => {
                    "is not carried: turn on the PROXY protocol for the class or the Gateway"
                }
                _ => "is not carried",
            };
            problems.push(source.error(&format!("data.{key}"), message));
        }
        controller
    }

    pub(super) fn inherited(&self, annotation: &str) -> Option<&'a str> {
        self.data.get(annotation).copied().filter(|_| is_among(DEFAULTS, annotation))
    }

    pub(super) fn setting(&self, key: &str) -> Option<&'a str> {
        self.data.get(key).copied()
    }

    pub(super) fn number(&self, key: &str, default: u32) -> u32 {
        self.setting(key).and_then(|text| text.parse().ok()).unwrap_or(default)
    }

    pub(super) fn problem(&self, annotation: &str, message: &str) -> Option<Problem> {
        self.inherited(annotation).and(self.source).map(|it| it.error(&format!("data.{annotation}"), message))
    }

    /// The value of `Strict-Transport-Security`, which nginx sends by default.
    pub(super) fn hsts(&self) -> Option<String> {
        let flag = |key, default| self.setting(key).and_then(parse_flag).unwrap_or(default);
        let subdomains = if flag("hsts-include-subdomains", true) { "; includeSubDomains" } else { "" };
        let preload = if flag("hsts-preload", false) { "; preload" } else { "" };
        flag("hsts", true)
            .then(|| format!("max-age={}{subdomains}{preload}", self.number("hsts-max-age", 31_536_000)))
    }
}
