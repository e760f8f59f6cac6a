//! `berth ports` lists which Gateway has each container port.

use super::{
    Outcome,
    listing::{self, Listing, count_in},
    table::{Table, list},
};
use crate::tools::inspect::{Depth, Survey};

/// Show which Gateway has each container port of each fleet, and the ports in quarantine
///
/// Exits with 1 if a Gateway has no port, a claim is not granted, or a port is granted twice.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    listing: listing::Args,
}

pub(super) async fn run(Args { listing: args }: Args) -> anyhow::Result<Outcome> {
    let client = args.access.connect().await?;
    let namespace = args.namespaces.select(&client);
    let scope = args.installation.scope(namespace.clone());
    let found = Survey::start(client, scope, Depth::Gateways).assignments().await?;
    let mut table = Table::new(&["FLEET", "CONTAINER-PORT", "GATEWAY", "PORT", "ADDRESS", "STATE"]);
    for each in &found.ports {
        let until = list(each.until.as_ref().map(|until| format!(" until {:.0}", until.0)));
        let state = format!("{}{until}", each.state);
        table.row(&[
            &each.fleet,
            &each.container_port,
            &each.gateway,
            &each.port,
            &list(&each.addresses),
            &state,
        ]);
    }
    let summary = count_in(found.ports.len(), "port", namespace.as_deref());
    Listing { data: &found, problems: &found.problems, notes: &found.notes, tables: vec![table], summary }
        .print(args.output)
}
