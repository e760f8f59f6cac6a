//! `berth move` sends a Gateway to another fleet, or empties a fleet, and shows how that goes.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use anyhow::{Context, anyhow, bail};
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};

use super::{
    Outcome,
    access::{Access, Installation, Namespace},
    output::{print, tell},
    signals,
    table::Table,
};
use crate::{
    api::{Kind, move_request::MoveRequest},
    base::{fleet::FleetId, key::ObjectKey},
    k8s::client::describe,
    tools::{
        moves::{Cluster, Forecast, Progress, Requests, State},
        terminal::printable,
    },
};

/// Move a Gateway to another fleet of its class, or empty a fleet, with no change of address
///
/// It writes a request, which stays in force until it is cancelled, and follows the move. Stopping the command stops no
/// move. With no arguments it lists the requests and the moves under way.
///
/// Exits with 1 if a Gateway cannot move, or has not yet when the command ends.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("subject").args(["gateway", "from"]))]
pub(super) struct Args {
    /// The Gateway to move
    #[arg(value_name = "[NAMESPACE/]GATEWAY")]
    gateway: Option<ObjectKey>,
    /// Give it a fleet that no other Gateway joins, in Berth's namespace
    #[arg(long, requires = "gateway", conflicts_with_all = ["to", "from", "cancel"])]
    alone: bool,
    /// Move it to this shared fleet, as in berth:1, which is started if need be
    #[arg(long, value_name = "FLEET", requires = "gateway", conflicts_with_all = ["from", "cancel"], value_parser = shared_fleet)]
    to: Option<FleetId>,
    /// Move every Gateway off this shared fleet, and let none join it
    #[arg(long, value_name = "FLEET", value_parser = shared_fleet)]
    from: Option<FleetId>,
    /// Withdraw the request. A move is undone unless its Service has been switched
    #[arg(long, requires = "subject")]
    cancel: bool,
    /// Print what would move where, and change nothing
    #[arg(long, requires = "subject")]
    dry_run: bool,
    /// How long to follow the move. With 0s the command ends once the request is written
    #[arg(long, default_value = "15m", value_parser = humantime::parse_duration)]
    wait: Duration,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    installation: Installation,
}

fn shared_fleet(text: &str) -> Result<FleetId, &'static str> {
    let fleet = text.parse::<FleetId>().ok().filter(|fleet| fleet.shared_class().is_some());
    fleet.ok_or("must be a shared fleet, written CLASS:INDEX as in berth:0")
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let client = args.access.connect().await?;
    let gateway = args.gateway.as_ref().map(|key| args.namespace.qualify(key, &client)).transpose()?;
    let request = match (gateway, args.to.clone(), args.from.clone()) {
        (Some(gateway), Some(fleet), _) => Some(MoveRequest::To(gateway, fleet)),
        (Some(gateway), ..) if args.alone || args.cancel => Some(MoveRequest::Alone(gateway)),
        (Some(gateway), ..) => bail!("say where {gateway} should go, with --to FLEET or --alone"),
        (None, _, from) => from.map(MoveRequest::From),
    };
    let mut cluster = Cluster::read(&client, args.installation.scope(None)).await?;
    let Some(request) = request else { return list(&cluster) };
    let requests = Requests::new(&client, &args.installation.berth_namespace, args.dry_run);
    let refused = |error: kube::Error| anyhow!("cannot write the request: {}", describe(&error));
    if args.cancel {
        let is_alike =
            |it: &MoveRequest| it.gateway().map_or(*it == request, |it| Some(it) == request.gateway());
        let mut held = cluster.requests();
        held.retain(|(_, it)| it.as_ref().is_ok_and(|it| is_alike(it)));
        anyhow::ensure!(!held.is_empty(), "there is no such request; `berth move` lists them");
        for (key, _) in held {
            requests.delete(key).await.map_err(refused)?;
            print(format_args!(
                "{} ConfigMap {key}\n",
                if args.dry_run { "Would delete" } else { "Deleted" }
            ))?;
        }
    } else {
        let forecasts = cluster.forecast(&request)?;
        print_forecasts(&forecasts)?;
        if forecasts.iter().any(|forecast| forecast.to.is_err()) {
            tell("Nothing was requested.");
            return Ok(Outcome::Problems);
        }
        let name = requests.apply(&request).await.map_err(refused)?;
        let done = if args.dry_run { "Would write" } else { "Wrote" };
        print(format_args!("{done} ConfigMap {}/{name}\n", args.installation.berth_namespace))?;
    }
    if args.dry_run || args.wait.is_zero() {
        return Ok(Outcome::Fine);
    }
    let stopped = signals::on_stop()?;
    let following = follow(&client, cluster.affected_by(&request), Some(&request).filter(|_| !args.cancel));
    if let Some(Ok(result)) = stopped.run_until_cancelled(tokio::time::timeout(args.wait, following)).await {
        return result.map(Outcome::from);
    }
    tell("The move goes on. Run the command again to follow it, or with --cancel to withdraw it.");
    Ok(Outcome::Problems)
}

fn print_forecasts(forecasts: &[Forecast]) -> anyhow::Result<()> {
    let mut table = Table::new(&["GATEWAY", "FROM", "TO"]);
    for Forecast { gateway, from, to } in forecasts {
        let to = match to {
            Ok(to) if to == from => "(it is there already)".to_owned(),
            Ok(to) => to.to_string(),
            Err(cause) => format!("(it cannot move: {cause})"),
        };
        table.row(&[gateway, from, &to]);
    }
    if forecasts.is_empty() { print("The fleet has no Gateways.\n") } else { print(table) }
}

fn list(cluster: &Cluster) -> anyhow::Result<Outcome> {
    let (requests, mut table) = (cluster.requests(), Table::new(&["CONFIGMAP", "REQUEST"]));
    for (key, request) in &requests {
        let text = match request {
            Ok(MoveRequest::To(gateway, fleet)) => format!("{gateway} --to {fleet}"),
            Ok(MoveRequest::Alone(gateway)) => format!("{gateway} --alone"),
            Ok(MoveRequest::From(fleet)) => format!("--from {fleet}"),
            Err(cause) => format!("(ignored: {cause})"),
        };
        table.row(&[&key.name, &text]);
    }
    if requests.is_empty() { print("There are no requests.\n") } else { print(table) }?;
    for (gateway, progress) in cluster.gateways() {
        if let Some((reason, message)) = progress.moving {
            print(format_args!("{gateway}: {}\n", printable(&format!("{reason}: {message}"))))?;
        }
    }
    Ok(if requests.iter().all(|(_, request)| request.is_ok()) { Outcome::Fine } else { Outcome::Problems })
}

/// Prints each change in how the Gateways stand, until all have arrived or are gone.
async fn follow(
    client: &Client,
    gateways: Vec<ObjectKey>,
    request: Option<&MoveRequest>,
) -> anyhow::Result<()> {
    let resource = super::uninstall::resource(Kind::Gateway);
    let (api, config): (Api<DynamicObject>, _) = match &gateways[..] {
        [only] => (
            Api::namespaced_with(client.clone(), &only.namespace, &resource),
            watcher::Config::default().fields(&format!("metadata.name={}", only.name)),
        ),
        _ => (Api::all_with(client.clone(), &resource), watcher::Config::default()),
    };
    let total = gateways.len();
    // Each with whether the latest list has shown it.
    let mut left: BTreeMap<_, _> =
        gateways.into_iter().map(|key| (key, (State::UnderWay(None), true))).collect();
    let mut events = pin!(watcher(api, config).default_backoff());
    while !left.is_empty() {
        let key = |it: &DynamicObject| ObjectKey::new(it.namespace().unwrap_or_default(), it.name_any());
        let changes = match events.next().await.context("the watch of Gateways ended")? {
            Ok(watcher::Event::Apply(it) | watcher::Event::InitApply(it)) => {
                vec![(key(&it), Progress::of(&it.data["status"]).state(request))]
            }
            Ok(watcher::Event::Delete(it)) => vec![(key(&it), State::Done(None))],
            Ok(watcher::Event::Init) => {
                left.values_mut().for_each(|(_, is_listed)| *is_listed = false);
                continue;
            }
            Ok(watcher::Event::InitDone) => {
                let gone = left.iter().filter(|(_, (_, is_listed))| !is_listed);
                gone.map(|(key, _)| (key.clone(), State::Done(None))).collect()
            }
            Err(error) => {
                tell(format_args!("cannot watch Gateways, and will try again: {}", describe(&error)));
                continue;
            }
        };
        for (gateway, state) in changes {
            let Some((last, _)) = left.remove(&gateway) else { continue };
            let count = format!("({} of {total})", total - left.len());
            match &state {
                State::Done(Some(fleet)) => print(format_args!("{gateway}: is on fleet {fleet} {count}\n"))?,
                State::Done(None) => print(format_args!("{gateway}: has no fleet any more {count}\n"))?,
                State::UnderWay(text) => {
                    if let Some(text) = text.as_ref().filter(|_| state != last) {
                        print(format_args!("{gateway}: {}\n", printable(text)))?;
                    }
                    left.insert(gateway, (state, true));
                }
            }
        }
    }
    Ok(())
}
