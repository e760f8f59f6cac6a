//! Timers, limits and faults that a real Envoy does not show, under a paused clock.

use std::time::Duration;

use berth::{
    base::key::Transport::Tcp,
    translate::envoy::ResourceKind::{Cluster, Endpoints, Filter, Listener, Routes},
    xds::{Settings, report::Report},
};
use envoy_types::pb::envoy::service::discovery::v3::DeltaDiscoveryRequest;
use futures::StreamExt;
use tokio::time::sleep;
use tonic::Code;

use super::{
    model::{Model, Wire},
    plane::Plane,
    site::Site,
};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

async fn synced(plane: &Plane, node: &str) -> Model {
    let mut envoy = Model::start(plane, node);
    envoy.settle().await;
    let mut state = plane.state();
    assert!(state.is_ready(node.rsplit('/').next().unwrap()));
    state.sent.clear();
    envoy
}

fn holding(names: impl IntoIterator<Item = String>) -> DeltaDiscoveryRequest {
    let initial_resource_versions = names.into_iter().map(|name| (name, "1".into())).collect();
    DeltaDiscoveryRequest { initial_resource_versions, ..Default::default() }
}

#[tokio::test(start_paused = true)]
async fn a_change_sends_and_reports_only_what_differs() {
    let (mut site, other) = (Site::idle("a/web", 10000), Site::idle("a/web-2", 10001));
    let plane = Plane::new(Settings::default(), &[&site, &other]);
    let mut envoy = synced(&plane, "berth:0/envoy").await;
    let reports = plane.state().reports.len();

    plane.publish(&site);
    site.backend.1 += 1;
    plane.publish_endpoints(&site);
    envoy.settle().await;
    site.domains = vec!["a.example".into()];
    plane.publish(&site);
    envoy.run_for(seconds(600)).await;
    assert_eq!(plane.state().sent, [(Endpoints, site.name(Endpoints)), (Routes, site.name(Routes))]);
    assert_eq!(plane.state().reports.len(), reports);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_gets_its_whole_grace_from_the_routes_ack_and_again_after_a_reconnect() {
    let mut site = Site::idle("a/web", 10000);
    let plane = Plane::new(Settings::default(), &[&site]);
    let mut envoy = synced(&plane, "berth:0/envoy").await;
    for reconnect in [false, true] {
        site.cluster.push('x');
        plane.publish(&site);
        while plane.state().sent.last().is_none_or(|(kind, _)| *kind != Endpoints) {
            envoy.step().await;
        }
        sleep(seconds(100)).await;
        if reconnect {
            envoy.run_for(seconds(50)).await;
            plane.fail_over();
            envoy.reconnect(&plane);
        }
        envoy.run_for(seconds(59)).await;
        assert_eq!(envoy.names(Cluster).count(), 2);
        envoy.run_for(seconds(2)).await;
        assert_eq!(Vec::from_iter(envoy.names(Cluster)), [&site.name(Cluster)]);
    }
}

#[tokio::test(start_paused = true)]
async fn rejected_routes_keep_the_old_cluster_and_are_not_sent_again() {
    let mut site = Site::idle("a/web", 10000);
    let plane = Plane::new(Settings::default(), &[&site]);
    let mut envoy = synced(&plane, "berth:0/envoy").await;
    let dump = format!(
        "goo.gle/debugonly {}: Proto constraint validation failed (Bad\u{7}{})",
        "x\n".repeat(500),
        "y".repeat(900)
    );
    envoy.rejects.insert((Routes, site.name(Routes)), dump);
    (site.cluster, site.stamp) = ("two".into(), 2);
    plane.publish(&site);
    envoy.run_for(seconds(3600)).await;

    assert_eq!((envoy.names(Cluster).count(), plane.state().nacks()), (2, 1));
    let acceptance = plane.state().acceptance("envoy", &site).unwrap();
    assert_eq!((acceptance.stamp, acceptance.ports), (Some(1), vec![(Tcp, 10000)]));
    let cause = &acceptance.rejections[0].cause;
    assert!(cause.starts_with("Proto constraint validation failed (Bad y") && cause.len() == 400, "{cause}");
}

#[tokio::test(start_paused = true)]
async fn a_failed_bind_is_tried_ever_less_often() {
    let site = Site::idle("a/web", 10000);
    let plane = Plane::new(Settings::default(), &[&site]);
    let mut envoy = Model::start(&plane, "berth:0/envoy");
    envoy.rejects.insert((Listener, site.name(Listener)), "'b/web/http' has duplicate address".into());
    for _ in 0..30 {
        envoy.run_for(seconds(10)).await;
    }
    // At once; after 1, 2, 4, 8 and 16 seconds; then every 30.
    assert_eq!(plane.state().nacks(), 1 + 5 + 8);
    let state = plane.state();
    assert!(state.is_ready("envoy") && !format!("{:?}", state.reports).contains("b/web"));
}

#[tokio::test(start_paused = true)]
async fn routes_get_through_constant_edits() {
    let mut site = Site::idle("a/web", 10000);
    let plane = Plane::new(Settings::default(), &[&site]);
    let mut envoy = synced(&plane, "berth:0/envoy").await;
    for edit in 0..30 {
        site.cluster = edit.to_string();
        plane.publish(&site);
        envoy.step().await;
    }
    assert!(plane.state().sent.iter().filter(|(kind, _)| *kind == Routes).count() >= 5);
}

#[tokio::test(start_paused = true)]
async fn routes_wait_for_a_cluster_that_never_warms_only_until_the_timeout() {
    let mut site = Site::idle("a/web", 10000);
    let plane = Plane::new(Settings::default(), &[&site]);
    let mut envoy = synced(&plane, "berth:0/envoy").await;
    (site.connect_seconds, site.domains, site.stamp) = (6, vec!["a.example".into()], 2);
    plane.state().lost = Some(site.name(Endpoints));
    plane.publish(&site);
    let routes_sent = || plane.state().sent.contains(&(Routes, site.name(Routes)));
    envoy.run_for(seconds(14)).await;
    assert!(!routes_sent());
    envoy.run_for(seconds(2)).await;
    assert!(routes_sent());
    assert_eq!(plane.state().acceptance("envoy", &site).unwrap().stamp, Some(1));
}

#[tokio::test(start_paused = true)]
async fn an_envoy_that_does_not_read_delays_nobody_and_then_skips_to_the_newest() {
    let mut site = Site::idle("a/web", 10000);
    let plane = Plane::new(Settings::default(), &[&site]);
    let (mut slow, mut quick) = (synced(&plane, "berth:0/slow").await, synced(&plane, "berth:0/quick").await);
    for _ in 0..200 {
        (site.connect_seconds, site.stamp) = (site.connect_seconds + 1, site.stamp + 1);
        plane.publish(&site);
        quick.run_for(seconds(1)).await;
        assert_eq!(plane.state().acceptance("quick", &site).unwrap().stamp, Some(site.stamp));
    }
    plane.state().sent.clear();
    slow.run_for(seconds(1)).await;
    assert_eq!(slow.held, quick.held);
    assert!(plane.state().sent.len() < 12, "{:?}", plane.state().sent);
}

#[tokio::test(start_paused = true)]
async fn initial_syncs_are_bounded_shared_among_fleets_and_not_kept_by_silent_envoys() {
    let plane = Plane::new(Settings { initial_syncs: 2, ..Settings::default() }, &[]);
    let mut wires = Vec::new();
    for (node, served) in [("a/web/1", true), ("a/web/2", false), ("b/web/1", true), ("c/web/1", false)] {
        let mut wire = Wire::open(&plane, node);
        wire.send(Cluster, Default::default());
        assert_eq!(wire.next().await.is_some(), served, "{node}");
        wires.push(wire);
    }
    sleep(seconds(4)).await;
    assert!(wires[1].next().await.is_some() && wires[3].next().await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_fleet_is_built_once_and_dropped_a_while_after_its_last_stream() {
    let plane = Plane::new(Settings::default(), &[]);
    drop((synced(&plane, "berth:0/a").await, synced(&plane, "berth:0/b").await));
    sleep(seconds(20)).await;
    drop(synced(&plane, "berth:0/c").await);
    sleep(seconds(29)).await;
    assert_eq!(plane.state().sinks.len(), 1);
    sleep(seconds(2)).await;
    assert_eq!(plane.state().sinks.len(), 0);
    let ended = |report: &&Report| matches!(report, Report::Disconnected { .. });
    assert_eq!(plane.state().reports.iter().filter(ended).count(), 3);
    synced(&plane, "berth:0/d").await;
}

#[tokio::test(start_paused = true)]
async fn a_new_stream_replaces_its_envoys_old_one_and_is_called_ready_after_its_gateways() {
    let site = Site::idle("a/web", 10000);
    let plane = Plane::new(Settings::default(), &[&site]);
    let mut envoy = synced(&plane, "berth:0/envoy").await;
    let first = std::mem::take(&mut plane.state().reports);
    assert!(matches!(first[..], [Report::Connected { ready: false, .. }, Report::Gateway { .. }, _]));

    let mut old = envoy.reconnect(&plane);
    envoy.settle().await;
    assert_eq!(old.responses.next().await.unwrap().unwrap_err().code(), Code::Aborted);
    drop(old);
    envoy.settle().await;
    let state = plane.state();
    assert!(matches!(state.reports[0], Report::Disconnected { .. }));
    assert_eq!((&state.reports[1..], &state.sent[..]), (&first[..], &[][..]));
}

#[tokio::test(start_paused = true)]
async fn a_dedicated_fleet_has_a_limit_of_streams() {
    let plane = Plane::new(Settings { max_dedicated_streams: 1, ..Settings::default() }, &[]);
    let _first = synced(&plane, "a/web/1").await;
    let refusal = Wire::open(&plane, "a/web/2").responses.next().await.unwrap().unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    let _shared = (synced(&plane, "berth:0/3").await, synced(&plane, "berth:0/4").await);
}

#[tokio::test(start_paused = true)]
async fn a_dedicated_envoy_is_heard_only_about_its_own_gateway_and_only_so_far() {
    let plane = Plane::new(Settings::default(), &[]);
    let mut wire = Wire::open(&plane, "a/web/envoy");
    wire.send(Cluster, holding((0..20_000).map(|n| format!("a/web/{n}"))));
    wire.send(Listener, holding(["b/web/http", "no-gateway", "//"].map(String::from)));
    let resource_names_subscribe = (0..20_000).map(|n| format!("b/web/{n}")).collect();
    wire.send(
        Routes,
        DeltaDiscoveryRequest { resource_names_subscribe, response_nonce: "-1".into(), ..Default::default() },
    );
    let (mut removed, mut denied) = (0, 0);
    let end = loop {
        match wire.responses.next().await.unwrap() {
            Ok(response) => {
                removed += response.removed_resources.len();
                denied += response.resources.len();
            }
            Err(status) => break status,
        }
    };
    // What was noted is removed, and a new stream will tell of the rest.
    assert!((500..2000).contains(&removed) && (500..2000).contains(&denied), "{removed}, {denied}");
    assert_eq!((end.code(), plane.state().questions.len()), (Code::ResourceExhausted, 0));
}

#[tokio::test(start_paused = true)]
async fn unknown_listeners_are_asked_about_one_at_a_time_and_again_after_no_reply() {
    let plane = Plane::new(Settings::default(), &[]);
    let mut wire = Wire::open(&plane, "berth:0/envoy");
    wire.send(Cluster, holding(["a/web/one".into()]));
    wire.send(Listener, holding(["a/web/http", "b/web/http", "berth_ready"].map(String::from)));
    for gateway in ["a/web", "b/web", "a/web"] {
        sleep(seconds(100)).await;
        assert!(wire.next().await.is_none());
        let asked: Vec<_> = plane.state().questions.drain(..).map(|(key, _)| key.to_string()).collect();
        assert_eq!(asked, [gateway]);
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_waits_for_a_port_that_is_added_during_the_sync() {
    let (mut early, late) = (Site::idle("a/web", 10000), Site::idle("b/web", 10001));
    let plane = Plane::new(Settings::default(), &[&early, &late]);
    let mut envoy = Model::start(&plane, "berth:0/envoy");
    while !plane.state().sent.contains(&(Routes, early.name(Routes))) {
        envoy.step().await;
    }
    sleep(Duration::from_millis(1)).await;
    assert!(plane.state().acceptance("envoy", &early).is_some());
    (early.port, early.cluster) = (10002, "two".into());
    plane.publish(&early);
    envoy.settle().await;
    let state = plane.state();
    assert_eq!(state.sent.last().unwrap().1, "berth_ready");
    assert_eq!(state.acceptance("envoy", &early).unwrap().ports, [(Tcp, 10002)]);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_does_not_exist_is_denied_but_not_again_after_a_reconnect() {
    let plane = Plane::new(Settings::default(), &[]);
    let mut wire = Wire::open(&plane, "berth:0/envoy");
    wire.send(Cluster, holding(["a/web/one".into()]));
    for (name, denied) in [("a/web/inherited", false), ("a/web/new", true)] {
        wire.send(
            Filter,
            DeltaDiscoveryRequest { resource_names_subscribe: vec![name.into()], ..Default::default() },
        );
        let removed = wire.next().await.map(|response| response.removed_resources);
        assert_eq!(removed, denied.then(|| vec![name.to_owned()]));
    }
}
