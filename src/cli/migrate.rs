//! `berth migrate` prints manifests for Berth from those of Envoy Gateway or ingress-nginx.

use std::sync::Arc;

use anyhow::ensure;

use super::{
    Outcome,
    access::Access,
    output::{self, Format},
};
use crate::tools::{
    files::{Installation, Sources},
    migrate::{Input, Migration, Output, cluster::Reader, envoy_gateway, nginx},
};

/// Print manifests for Berth from Envoy Gateway's objects or from Ingresses, and change nothing
///
/// It reads the files that -f names, or else the cluster. Each field or annotation that it cannot carry is an error on
/// standard error, and it then exits with 1. If that one guards a route, the route is closed in the output.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth migrate envoy-gateway -A > berth.yaml
  berth migrate ingress-nginx -f manifests/ -R > berth.yaml")]
pub(super) struct Args {
    /// What to move from
    #[arg(value_name = "FROM")]
    from: Project,
    #[command(flatten)]
    sources: Sources,
    /// Read every namespace of the cluster, and not only that of --namespace or of the context
    #[arg(short = 'A', long, conflicts_with = "paths")]
    all_namespaces: bool,
    /// The class of the new Gateways [default: berth-edge for Ingresses; for Envoy Gateway, one like the old class]
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Ends the names of the new Gateways and routes. With '', those of Envoy Gateway are replaced in place
    #[arg(long, value_name = "TEXT", default_value = "-berth", allow_hyphen_values = true, value_parser = parse_suffix)]
    suffix: String,
    /// Report errors only, and no notes
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    nginx: nginx::Options,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Project {
    /// Its Gateways, their routes, and its own kinds
    EnvoyGateway,
    /// Ingresses, with their annotations and the controller's ConfigMap
    IngressNginx,
}

fn parse_suffix(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
    let is_valid = is_plain && text.len() <= 20 && !text.ends_with('-');
    is_valid.then(|| text.to_owned()).ok_or("must be up to 20 lower-case letters, digits and hyphens")
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let (input, settings) = (read(&args).await?, args.installation.settings(None));
    let (mut converted, class) = (Output::new(args.suffix.clone()), args.class.as_deref());
    match args.from {
        Project::EnvoyGateway => envoy_gateway::convert(&input, class, &settings, &mut converted),
        Project::IngressNginx => nginx::convert(&input, class, &args.nginx, &settings, &mut converted),
    }
    let Migration { manifests, problems } = converted.finish(&input, settings);
    let documents = manifests.iter().map(|manifest| Ok(format!("---\n{}", Format::Yaml.render(manifest)?)));
    output::print(documents.collect::<anyhow::Result<String>>()?)?;
    problems.iter().filter(|problem| problem.is_error() || !args.quiet).for_each(output::tell);
    let errors = problems.iter().filter(|problem| problem.is_error()).count();
    ensure!(
        errors + manifests.len() > 0,
        "found nothing to convert: check -f, or -n and -A, and --ingress-class"
    );
    output::tell(format_args!("errors: {errors}; objects printed: {}", manifests.len()));
    Ok(if errors == 0 { Outcome::Fine } else { Outcome::Problems })
}

async fn read(args: &Args) -> anyhow::Result<Input> {
    if !args.sources.paths.is_empty() {
        return Ok(Input::new(args.sources.read()?, args.sources.namespace()));
    }
    let client = args.access.connect().await?;
    let namespace: Arc<str> = args.sources.namespace.as_deref().unwrap_or(client.default_namespace()).into();
    let reader = Reader::new(client, (!args.all_namespaces).then_some(&*namespace));
    match args.from {
        Project::EnvoyGateway => reader.envoy_gateway().await,
        Project::IngressNginx => reader.ingress_nginx(&args.nginx).await,
    }
}
