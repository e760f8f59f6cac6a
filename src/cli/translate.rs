//! `berth translate` prints the status and the Envoy configuration that manifests would give.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::ensure;
use serde_json::{Value, json};

use super::{
    Outcome,
    check::several_paths,
    output::{self, Format},
};
use crate::{
    tools::{
        files::{Assume, Installation, Loaded, Manifest, Sources},
        run::{self, PortAssignments, Site},
    },
    translate::envoy::{
        ResourceKind,
        edge::EdgeBuilder,
        print::{self, REDACTED},
        standalone,
    },
};

/// Print the status that manifests would get, or a static configuration that Envoy runs
///
/// Problems go to standard error. It exits with 1 if the API server would refuse an object.
#[derive(clap::Args)]
#[command(mut_arg("paths", several_paths))]
#[command(after_help = "Examples:
  berth translate -f manifests/ --to status
  berth translate -f site.yaml --to envoy --reveal-keys > envoy.yaml && envoy -c envoy.yaml")]
pub(super) struct Args {
    #[command(flatten)]
    sources: Sources,
    /// What to print
    #[arg(long)]
    to: Target,
    /// Which of the objects that the files name, but do not hold, are taken to exist
    #[arg(long, value_name = "WHICH", default_value = "likely")]
    assume: Assume,
    /// The format
    #[arg(long, short, default_value = "yaml")]
    output: Format,
    /// With --to envoy, the address that listeners bind
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    address: IpAddr,
    /// With --to envoy, print private keys and credentials. Without them Envoy cannot run a configuration that has any
    #[arg(long)]
    reveal_keys: bool,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// A List of the objects that get a status, with it and with their defaults
    Status,
    /// One Envoy's bootstrap, which holds every Gateway
    Envoy,
    /// For each edge, which Gateway gets each hostname, and its Envoys' resources with made-up cluster IPs
    Edge,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Outcome> {
    let local = (args.to == Target::Envoy).then_some(args.address);
    let mut loaded = args.sources.load(args.installation.settings(local), args.assume)?;
    loaded.problems.iter().for_each(output::tell);
    let translated = match args.to {
        Target::Status => statuses(&loaded),
        Target::Edge => edges(&loaded)?,
        Target::Envoy => configuration(&mut loaded, args)?,
    };
    output::print(args.output.render(&translated)?)?;
    Ok(if loaded.refused { Outcome::Problems } else { Outcome::Fine })
}

fn statuses(loaded: &Loaded) -> Value {
    let with_status = |manifest: &Manifest| {
        let mut object = manifest.object.clone();
        let status = loaded.cluster.status(&manifest.reference);
        if !status.is_null() {
            object["status"] = status.clone();
        }
        object
    };
    let shown = loaded.manifests.iter().filter(|manifest| manifest.reference.kind.keeps_status());
    json!({"apiVersion": "v1", "kind": "List", "items": shown.map(with_status).collect::<Vec<_>>()})
}

fn edges(loaded: &Loaded) -> anyhow::Result<Value> {
    let mut all = BTreeMap::new();
    for (class, table) in loaded.cluster.edges().tables() {
        let mut holders: BTreeMap<String, BTreeMap<_, _>> = BTreeMap::new();
        for (gateway, _) in table.entries() {
            for (port, name) in table.places(gateway) {
                holders.entry(port.to_string()).or_default().insert(name.to_string(), gateway);
            }
        }
        let configs =
            EdgeBuilder::default().build(table, &table.entries().map(|(key, _)| key.clone()).collect());
        let resources = configs.iter().flat_map(|(_, config)| config).flat_map(|config| &config.resources);
        let shown =
            resources.map(|it| json!({"kind": it.kind, "name": it.name, "resource": print::redacted(it)}));
        all.insert(class.to_string(), json!({"table": holders, "resources": shown.collect::<Vec<_>>()}));
    }
    ensure!(!all.is_empty(), "the files have no accepted Gateway behind an edge");
    Ok(json!(all))
}

fn configuration(loaded: &mut Loaded, args: &Args) -> anyhow::Result<Value> {
    // The configuration is for any machine, so this one's ports do not count.
    let (site, _) = Site::place(loaded, args.address, &mut PortAssignments::default(), 0, |_, _| true);
    let resources = || site.configs.values().flat_map(|config| &config.resources);
    let has_listener = resources().any(|resource| resource.kind == ResourceKind::Listener);
    ensure!(has_listener, "the files have no Gateway of Berth's with a valid listener");
    site.listening.iter().for_each(output::tell);
    let configuration = standalone::holding(resources(), &run::node(), args.reveal_keys);
    if !args.reveal_keys && configuration.to_string().contains(REDACTED) {
        output::tell("Keys and credentials are redacted, so Envoy can run this only with --reveal-keys.");
    }
    Ok(configuration)
}
