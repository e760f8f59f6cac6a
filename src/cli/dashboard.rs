//! `berth dashboard` serves a page about a cluster on this machine's loopback address.

use std::net::Ipv4Addr;

use anyhow::Context;
use tokio::net::TcpListener;

use super::{
    access::{Access, Installation, Namespaces},
    output,
};
use crate::{
    base::supervisor,
    tools::{
        dashboard::{self, Dashboard},
        inspect::{Depth, Survey},
    },
};

/// Serve a live, read-only page of the replicas, fleets and Gateways
///
/// It listens on 127.0.0.1 and prints its address, which holds a secret. Whoever has that address and can reach
/// the port sees what you may see. Without --namespace it shows the whole cluster, or the context's namespace
/// if you may not list every Gateway.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The port to listen on [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    installation: Installation,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on --port {}", args.port))?;
    let (cluster, client) = (args.access.config().await?.cluster_url, args.access.connect().await?);
    let scope = args.installation.scope(args.namespaces.widest(&client).await);
    let title = dashboard::Title {
        cluster: cluster.host().unwrap_or_default().to_owned(),
        namespace: scope.namespace.clone(),
    };
    let (path, router) = Dashboard::start(title, Survey::start(client, scope, Depth::Live)).await?;
    output::print(format_args!("http://{}{path}\n", listener.local_addr()?))?;
    output::tell("Open that address in a browser. Ctrl-C stops the dashboard.");
    tokio::select! {
        served = axum::serve(listener, router) => served.context("cannot serve the dashboard"),
        death = supervisor::death() => Err(death.into()),
    }
}
