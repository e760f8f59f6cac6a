//! Converts Ingresses to Gateways, routes and policies that behave as ingress-nginx does.
//!
//! nginx joins all the Ingresses of a host into one server, so each Ingress is read alone, and then each host.

mod annotations;
mod canary;
mod controller;
mod filters;
mod gateways;
mod hosts;
mod ingress;
mod paths;
mod routes;
mod security;
mod traffic;
mod upstream;

use serde_json::Value;

use self::{controller::Controller, ingress::Ingress};
use super::{Input, Output, input::Source};
use crate::{api::Kind, base::key::ObjectKey, translate::Settings};

pub(crate) const GROUP: &str = "networking.k8s.io";
const EDGE_CLASS: &str = "berth-edge";
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
/// cert-manager deletes such an Ingress when its challenge is over.
const SOLVER_LABEL: &str = "acme.cert-manager.io/http01-solver";

/// What the controller's own flags say.
#[derive(Debug, Clone, clap::Args)]
#[group(id = "nginx")]
pub(crate) struct Options {
    /// Convert the Ingresses of this class, and those of none
    #[arg(long, value_name = "NAME", default_value = "nginx")]
    ingress_class: String,
    /// The ConfigMap of ingress-nginx, which has defaults and guards for all Ingresses
    #[arg(long, value_name = "NAMESPACE/NAME", default_value = "ingress-nginx/ingress-nginx-controller", value_parser = parse_key)]
    pub config_map: ObjectKey,
    /// The Secret that ingress-nginx has as its --default-ssl-certificate
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_key)]
    default_certificate: Option<ObjectKey>,
}

fn parse_key(text: &str) -> Result<ObjectKey, &'static str> {
    text.parse().ok().filter(|key: &ObjectKey| !key.namespace.is_empty()).ok_or("must be NAMESPACE/NAME")
}

/// What every part of the conversion reads.
struct Context<'a> {
    input: &'a Input,
    options: &'a Options,
    settings: &'a Settings,
    controller: Controller<'a>,
    class: &'a str,
}

impl Context<'_> {
    /// Whether the class's Gateways share an address, as far as the input shows.
    fn is_on_edge(&self) -> bool {
        let parameters = || {
            let class = self.input.get(Kind::GatewayClass, &ObjectKey::cluster_scoped(self.class))?;
            let reference = &class.value["spec"]["parametersRef"];
            let key = ObjectKey::new(reference["namespace"].as_str()?, reference["name"].as_str()?);
            self.input.get(Kind::EnvoyProxy, &key)
        };
        parameters().map_or(self.class == EDGE_CLASS, |proxy| proxy.value["spec"]["edge"].is_object())
    }
}

pub(crate) fn convert(
    input: &Input,
    class: Option<&str>,
    options: &Options,
    settings: &Settings,
    output: &mut Output,
) {
    let sources = selected(input, options, output);
    if sources.is_empty() {
        return;
    }
    let controller = Controller::read(input, &options.config_map, sources[0], &mut output.problems);
    let cx = Context { input, options, settings, controller, class: class.unwrap_or(EDGE_CLASS) };
    let ingresses: Vec<_> =
        sources.into_iter().filter_map(|source| Ingress::read(source, &cx, output)).collect();
    let hosts = hosts::join(&ingresses, &cx, output);
    let defaults = traffic::defaults(&cx);
    for (host, parent) in gateways::write(&hosts, &defaults, &cx, output) {
        routes::write(host, &parent, &defaults, &cx, output);
    }
}

/// The oldest first, since that one wins a conflict.
fn selected<'a>(input: &'a Input, options: &Options, output: &mut Output) -> Vec<&'a Source> {
    let mut sources = Vec::new();
    for source in input.of(GROUP, "Ingress").chain(input.of("extensions", "Ingress")) {
        let Source { value, .. } = source;
        let class = value["spec"]["ingressClassName"]
            .as_str()
            .or(value["metadata"]["annotations"][CLASS_ANNOTATION].as_str());
        match class {
            _ if value["metadata"]["labels"][SOLVER_LABEL] == "true" => {}
            Some(other) if other != options.ingress_class => {
                let message =
                    format!("is of the class {other}, and is left out: --ingress-class chooses another");
                output.problems.push(source.note("", message));
            }
            _ if value["apiVersion"] != format!("{GROUP}/v1") => {
                output
                    .problems
                    .push(source.error("apiVersion", format!("is no longer served: use {GROUP}/v1")));
            }
            Some(_) => sources.push(source),
            None => {
                output
                    .problems
                    .push(source.note("", "names no class, and is taken to be served by ingress-nginx"));
                sources.push(source);
            }
        }
    }
    sources.sort_by_key(|source| {
        let created = source.value["metadata"]["creationTimestamp"].as_str();
        (created.is_none(), created, &source.key)
    });
    sources
}

/// The Secret in which an Ingress has its users, if that is in its own namespace.
pub(crate) fn users_secret(ingress: &Value) -> Option<ObjectKey> {
    let metadata = &ingress["metadata"];
    let written = metadata["annotations"][format!("{}auth-secret", annotations::PREFIX)].as_str()?;
    annotations::local_key(written.trim(), metadata["namespace"].as_str()?)
}
