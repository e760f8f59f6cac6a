//! `berth proxies` lists the replicas, and which of them serves each Envoy.

use std::collections::HashMap;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Serialize;

use super::{
    Outcome,
    listing::{self, Listing, count},
    table::{Table, list},
};
use crate::{
    controller::inspect::wire::PastRejection,
    tools::inspect::{
        Depth, Survey,
        overview::{Envoy, Fleet, Overview, Problem, Replica},
    },
};

/// Show the replicas, and each Envoy with its owner on the ring, its actual server and its last rejection
///
/// With --namespace it shows only the fleets that serve that namespace's Gateways. Without, it shows all, or
/// those of the context's namespace if you may not list every Gateway. Exits with 1 if a replica or an Envoy
/// is unwell, or an Envoy has rejected something that is still current.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    listing: listing::Args,
}

#[derive(Serialize)]
struct Proxies {
    problems: Vec<Problem>,
    notes: Vec<String>,
    replicas: Vec<Replica>,
    fleets: Vec<Fleet>,
    envoys: Vec<Envoy>,
}

pub(super) async fn run(Args { listing: args }: Args) -> anyhow::Result<Outcome> {
    let client = args.access.connect().await?;
    let namespace = args.namespaces.widest(&client).await;
    let scope = args.installation.scope(namespace.clone());
    let Overview { mut problems, notes, replicas, fleets, envoys, .. } =
        Survey::start(client, scope, Depth::Pods).overview().await?;
    problems.retain(Problem::is_of_serving);
    let found = Proxies { problems, notes, replicas, fleets, envoys };
    let tables = vec![found.replicas(), found.envoys()];
    let summary =
        count(found.envoys.len(), "Envoy") + &list(namespace.map(|name| format!(" for namespace {name}")));
    Listing { data: &found, problems: &found.problems, notes: &found.notes, tables, summary }
        .print(args.output)
}

impl Proxies {
    fn replicas(&self) -> Table {
        let mut table = Table::new(&["REPLICA", "ROLE", "STATE", "ON-RING", "FLEETS", "ENVOYS", "VERSION"]);
        for replica in &self.replicas {
            table.row(&[
                &replica.name,
                &if replica.leader { "leader" } else { "follower" },
                &replica.state,
                &list(replica.on_ring.map(|is_on| if is_on { "yes" } else { "no" })),
                &list(replica.fleets),
                &list(replica.envoys),
                &list(&replica.version),
            ]);
        }
        table
    }

    fn envoys(&self) -> Table {
        let gateways: HashMap<_, _> = self.fleets.iter().map(|fleet| (&fleet.name, fleet.gateways)).collect();
        let mut table = Table::new(&[
            "FLEET",
            "ENVOY",
            "STATE",
            "OWNER",
            "SERVER",
            "CONNECTED",
            "ACCEPTED",
            "LAST-REJECTION",
        ]);
        for envoy in &self.envoys {
            let all = gateways.get(&envoy.fleet).filter(|_| envoy.server.is_some());
            let rejection = envoy.last_rejection.as_ref().map(|PastRejection { time, rejection }| {
                let past = if envoy.rejections.contains(rejection) { "" } else { ", since put right" };
                format!(
                    "{} ago{past}: {:?} {}: {}",
                    age(time),
                    rejection.kind,
                    rejection.name,
                    rejection.cause
                )
            });
            table.row(&[
                &envoy.fleet,
                &envoy.name,
                &format_args!("{:?}", envoy.state),
                &list(&envoy.owner),
                &list(&envoy.server),
                &list(envoy.connected.as_ref().map(age)),
                &list(all.map(|all| format!("{}/{all}", all - envoy.behind.len()))),
                &list(rejection),
            ]);
        }
        table
    }
}

fn age(since: &Time) -> String {
    match Timestamp::now().duration_since(since.0).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
