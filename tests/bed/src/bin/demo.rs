//! `./dev demo`: runs the demo's scenario, prints what was measured, and exits with 1 if a promise broke.

use berth_testbed::{
    Bed,
    demo::{self, EDGE_PORT, HOST, Outcome, PATH, Stage},
};
use clap::Parser;

/// How long the new leader is watched.
const HEARTBEATS: usize = 5;

/// Tenants on port 80 of one Envoy fleet and behind one address, and Berth's leader killed under load.
#[derive(Parser)]
#[command(bin_name = "./dev demo")]
struct Args {
    /// Go on running afterwards, until Ctrl-C, and say how to get a shell inside
    #[arg(long)]
    keep: bool,
}

fn main() {
    let args = Args::parse();
    Bed::options().run_main("Starting etcd and kube-apiserver", async |bed| {
        let stage = demo::set_up(bed).await;
        let outcome = demo::kill_the_leader(bed, &stage, HEARTBEATS).await;
        report(&outcome);
        assert!(outcome.kept_the_promises(), "a promise broke: {outcome:#?}");
        println!("\nEvery promise held.");
        if args.keep {
            outcome.killed.start().await;
            invite(bed, &stage);
            std::future::pending().await
        }
    });
}

fn report(outcome: &Outcome) {
    let requests = &outcome.requests;
    let rows = [
        ("new leader after", format!("{:.2} s", outcome.takeover.as_secs_f64())),
        ("Envoys reconnected after", format!("{:.2} s", outcome.reconnection.as_secs_f64())),
        ("ports moved", outcome.ports_moved.to_string()),
        ("requests failed", format!("{} of {}", requests.failed, requests.sent)),
        ("requests to a wrong tenant", requests.crossed.to_string()),
        ("resources resent to Envoy", outcome.resources_resent.to_string()),
        ("writes other than Leases", outcome.writes.len().to_string()),
    ];
    println!();
    for (name, value) in rows {
        println!("  {name:<28} {value}");
    }
}

fn invite(bed: &Bed, stage: &Stage) {
    let directory = bed.directory().display();
    println!("\nIt runs until Ctrl-C, with three replicas again and its logs in {directory}.");
    println!("In another terminal, get a shell with kubectl and curl inside it:\n");
    println!("  ./dev shell {directory}");
    println!("  kubectl get gateways --all-namespaces");
    for tenant in &stage.tenants {
        println!("  curl -H 'Host: {HOST}' http://{}{PATH}", stage.envoys[0].address(tenant.target_port));
    }
    println!("  curl -H 'Host: team-a.example.com' http://{}/", stage.edge.address(EDGE_PORT));
    println!(
        "\nThere is no kube-proxy, so dial an Envoy at the target port of a Gateway's Service, as above."
    );
}
