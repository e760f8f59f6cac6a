//! What is wrong around Berth gets a clear message, and Berth recovers when it is put right, in the same process.

use std::{fs, process::Command};

use berth_testbed::{Bed, Channel, Crds, Replica, condition, gateway, json};

use crate::stable_ports::{place, range};

async fn assert_alive_but_not_ready(replica: &Replica) {
    replica.request("/healthz").answers(200).await;
    assert_eq!(replica.request("/readyz").send().await.unwrap().status, 503);
}

async fn assert_serves(bed: &Bed) {
    bed.class("berth", json!({})).await;
    bed.tenant("a/web", "berth").await;
    let envoy = bed.start_envoy("berth:0").await;
    envoy.request(place(bed, "a/web").await.record.tcp(80).port).reaches("a/web").await;
}

#[test]
fn an_unreachable_api_server_is_named_and_waited_for() {
    Bed::run(async |bed| {
        bed.api_server().kill();
        let replica = bed.add_replica();
        replica.spawn();
        replica.logged(&["API server is unreachable", "Connection refused"]).await;
        replica.logged(&[&format!("{}:6443", bed.ip())]).await;
        assert_alive_but_not_ready(&replica).await;

        bed.start_api_server().await;
        replica.ready().await;
        assert_serves(bed).await;
    });
}

#[test]
fn missing_crds_are_named_and_waited_for() {
    Bed::options().crds(Crds::none()).run(async |bed| {
        let replica = bed.add_replica();
        replica.spawn();
        replica.logged(&["CRD", "gateway.networking.k8s.io"]).await;
        assert_alive_but_not_ready(&replica).await;

        bed.install(Crds::gateway_api(Crds::NEWEST, Channel::Standard).and(Crds::berth())).await;
        replica.ready().await;
        assert_serves(bed).await;
    });
}

#[test]
fn an_unwritable_cache_directory_is_named_and_done_without() {
    Bed::run(async |bed| {
        let replica = bed.add_replica();
        let cache = replica.cache_directory();
        // Permissions would not do, since the bed's processes are root in their namespace.
        fs::create_dir(cache).unwrap();
        assert!(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "ro", "tmpfs"])
                .arg(cache)
                .status()
                .unwrap()
                .success()
        );
        replica.start().await;
        replica.logged(&[cache.to_str().unwrap(), "Read-only file system"]).await;
        assert_serves(bed).await;
    });
}

#[test]
fn an_exhausted_port_range_is_named_and_harms_no_other_listener() {
    Bed::run(async |bed| {
        bed.class("berth", range(20000, 20001)).await;
        bed.start_replicas(1).await;
        bed.tenant("a/web", "berth").await;
        let envoy = bed.start_envoy("berth:0").await;
        let port = bed.target_port("a/web", 80).await;

        bed.apply(gateway("a/web", "berth", &[80, 81, 82])).await;
        let refusal = |gateway: &berth_testbed::Value| {
            let accepted = condition(&gateway["status"]["listeners"][2], "Accepted").cloned();
            accepted.filter(|accepted| accepted["reason"] == "PortUnavailable")
        };
        let refused = bed.until("Gateway", "a/web", "a refused listener", |it| refusal(it).is_some()).await;
        let message = refusal(&refused).unwrap()["message"].to_string();
        assert!(["20000", "20001", "portRange"].iter().all(|word| message.contains(word)), "{message}");
        for port in [port, bed.target_port("a/web", 81).await] {
            envoy.request(port).reaches("a/web").await;
        }
        bed.at_rest().await;

        bed.class("berth", range(20000, 20002)).await;
        assert_eq!(bed.target_port("a/web", 82).await, 20002);
        assert_eq!(bed.target_port("a/web", 80).await, port);
    });
}
