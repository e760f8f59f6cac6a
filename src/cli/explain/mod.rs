//! `berth explain` shows what a Gateway does with one request, and why.

mod snapshot;

use anyhow::{Context, bail};

use super::{
    Outcome,
    access::Access,
    output::{self, Format},
};
use crate::{
    api::Kind,
    base::key::ObjectKey,
    tools::{
        explain::{Request, explain},
        files::{Assume, Installation, Sources},
        terminal::printable,
    },
    translate::Translator,
};

const NEAR_MISSES: usize = 5;

/// Say which listener and rule get a request, where it goes, and why other rules do not
///
/// It reads the cluster with your own rights, or the files given with -f, and sends no request. It exits with 1 if
/// the request would get an error.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth explain team-a/web http://shop.example.com/cart
  berth explain web https://shop.example.com/api -X POST -H 'x-canary: 1' -f manifests/
  berth explain team-a/db tls://db.example.com:5432")]
pub(super) struct Args {
    /// The Gateway
    #[arg(value_name = "[NAMESPACE/]GATEWAY")]
    gateway: ObjectKey,
    /// The request's URL, whose port is the listener's. tls://, tcp:// and udp:// ask about a connection
    url: String,
    /// The request's method
    #[arg(long, short = 'X', default_value = "GET")]
    method: String,
    /// A header of the request. Repeat it for more. A Host replaces the URL's, which stays the TLS server name
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// List every rule that missed, and not only the five nearest
    #[arg(long)]
    all: bool,
    /// Print the explanation as data
    #[arg(long, short)]
    output: Option<Format>,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    installation: Installation,
}

/// A Gateway and what it refers to, resolved.
struct Translated {
    gateway: ObjectKey,
    translator: Translator,
    /// What the answer rests on, or leaves out.
    notes: Vec<String>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let request = Request::new(&args.url, &args.method, &args.headers)?;
    let Translated { gateway, translator, notes } = match args.sources.paths.is_empty() {
        true => {
            let client = args.access.connect().await?;
            let gateway = args.qualified(client.default_namespace())?;
            snapshot::take(client, args.installation.settings(None), gateway).await?
        }
        false => from_files(&args)?,
    };
    let resolved = translator.resolved(&gateway).with_context(|| {
        let controller = &args.installation.controller_name;
        format!("the class of Gateway {gateway} does not exist, or is not for the controller {controller}")
    })?;
    let mut explanation = explain(translator.index(), &gateway, resolved, &request);
    explanation.notes.extend(notes);
    let hidden = explanation.near_misses.len().saturating_sub(NEAR_MISSES);
    if !args.all && hidden > 0 {
        explanation.near_misses.truncate(NEAR_MISSES);
        explanation.notes.push(format!("{hidden} more missed, which --all lists."));
    }
    output::print(match args.output {
        Some(format) => format.render(&explanation)?,
        None => explanation.lines().iter().map(|line| printable(line) + "\n").collect(),
    })?;
    Ok(if explanation.is_served() { Outcome::Fine } else { Outcome::Problems })
}

impl Args {
    fn qualified(&self, default: &str) -> anyhow::Result<ObjectKey> {
        let (key, given) = (&self.gateway, self.sources.namespace.as_deref());
        match (&*key.namespace, given) {
            ("", _) => Ok(ObjectKey::new(given.unwrap_or(default), key.name.clone())),
            (own, Some(given)) if own != given && self.sources.paths.is_empty() => {
                bail!("{key} is not in --namespace {given}")
            }
            _ => Ok(key.clone()),
        }
    }
}

fn from_files(args: &Args) -> anyhow::Result<Translated> {
    let gateway = args.qualified(args.sources.namespace())?;
    let loaded = args.sources.load(args.installation.settings(None), Assume::Likely)?;
    let all = loaded.manifests.iter().map(|manifest| &manifest.reference);
    let written: Vec<_> =
        all.filter(|each| each.kind == Kind::Gateway).map(|each| each.key.to_string()).collect();
    if !written.contains(&gateway.to_string()) {
        let others = if written.is_empty() { "none".to_owned() } else { written.join(", ") };
        bail!("the files have no Gateway {gateway} that a cluster would take; they have {others}");
    }
    let errors = loaded.errors().count();
    let notes = (errors > 0).then(|| format!("`berth check` finds errors in these files: {errors}."));
    Ok(Translated { gateway, translator: loaded.cluster.translator, notes: notes.into_iter().collect() })
}
