//! `berth hostnames` lists which namespace owns each hostname and port of the shared addresses.

use super::{
    Outcome,
    listing::{self, Listing, count_in},
    table::{Table, list},
};
use crate::{
    base::key::ObjectKey,
    k8s::watch::Collections,
    tools::inspect::{OwnerFilter, Owners},
};

/// Show which namespace owns each hostname and port of an edge or a shared Gateway, and who is refused
///
/// Without --namespace it lists the claims of all. Exits with 1 if a listener or a route is refused because of one.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Only the claim that decides for this hostname or port, and for a wildcard those below it too
    #[arg(value_name = "HOSTNAME")]
    name: Option<String>,
    /// Only the claims at this address: an edge's GatewayClass, or NAMESPACE/NAME of a Gateway
    #[arg(long)]
    scope: Option<ObjectKey>,
    #[command(flatten)]
    listing: listing::Args,
}

pub(super) async fn run(Args { name, scope, listing: args }: Args) -> anyhow::Result<Outcome> {
    let collections =
        Collections::new(args.access.connect().await?, args.installation.berth_namespace.clone());
    let namespace = args.namespaces.one.namespace.as_deref().filter(|_| !args.namespaces.all_namespaces);
    let filter = OwnerFilter { scope: scope.as_ref(), namespace, name: name.as_deref() };
    let found = Owners::read(&collections, &filter).await?;
    let mut table = Table::new(&["SCOPE", "NAME", "NAMESPACE", "ORIGIN", "STATE", "CLAIMS"]);
    for each in &found.claims {
        let state = match (&each.quarantined_until, &each.namespace, each.protocol) {
            (Some(until), ..) => format!("quarantined until {:.0}", until.0),
            (_, None, _) => "reserved".to_owned(),
            (.., Some(protocol)) => format!("held for {protocol:?}"),
            _ => "held".to_owned(),
        };
        let origin = format!("{:?}", each.origin);
        table.row(&[&each.scope, &each.name, &list(&each.namespace), &origin, &state, &list(&each.objects)]);
    }
    let summary = count_in(found.claims.len(), "claim", namespace);
    Listing { data: &found, problems: &found.problems, notes: &[], tables: vec![table], summary }
        .print(args.output)
}
