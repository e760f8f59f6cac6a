//! Leadership and membership among real processes.

use std::time::Instant;

use berth::replica::lease::LEADER_LEASE;
use berth_testbed::{Bed, NAMESPACE, ensure, eventually, json};

use super::{members, own};

/// The term outlasts the test's patience, so nothing here can be a Lease running out, or a poll.
#[test]
fn a_leader_keeps_a_deleted_lease_and_hands_over_when_it_is_shut_down() {
    Bed::options().flag("--lease-term=1h").flag("--lease-renewal=30m").run(async |bed| {
        let metadata = json!({"namespace": NAMESPACE, "name": LEADER_LEASE});
        bed.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))
            .await;
        bed.start_replicas(3).await;
        let first = bed.leader().await;

        bed.delete("Lease", &own(LEADER_LEASE)).await;
        assert_eq!(bed.leader().await, first);
        assert_eq!(first.log().matches("became the leader").count(), 1);

        let began = Instant::now();
        assert!(first.stop().await.success());
        assert_ne!(bed.leader().await, first);
        eprintln!("a leader that shut down was replaced in {:?}", began.elapsed());
        bed.ring().await;
        assert_eq!(members(bed).await.len(), 2);
    });
}

#[test]
fn a_paused_or_killed_leader_is_replaced_and_cleaned_up_after() {
    Bed::run(async |bed| {
        bed.start_replicas(3).await;
        let paused = bed.leader().await;
        let began = Instant::now();
        paused.pause();
        let killed = bed.leader().await;
        eprintln!("a paused leader was replaced in {:?}", began.elapsed());
        bed.ring().await;

        paused.resume();
        assert_eq!(paused.metric("berth_leader").await, 0, "at its first chance to say so");
        bed.ring().await;
        assert_eq!(bed.leader().await, killed);

        let began = Instant::now();
        killed.kill();
        bed.leader().await;
        eprintln!("a killed leader was replaced in {:?}", began.elapsed());
        eventually("the dead replica's Lease to be deleted", async || {
            let members = members(bed).await;
            ensure!(
                members.len() == 2 && !members.iter().any(|m| m.starts_with(&killed.name)),
                "{members:?}"
            );
            Ok(())
        })
        .await;
    });
}

#[test]
fn a_replica_says_once_that_the_api_server_is_unreachable_and_waits_for_it() {
    Bed::run(async |bed| {
        bed.api_server().kill();
        let replica = bed.add_replica();
        replica.flag("--lease-renewal=100ms").spawn();
        replica.logged(&["the API server is unreachable", "Connection refused"]).await;

        // The API server takes seconds to start, during which the replica tries many times.
        bed.start_api_server().await;
        assert_eq!(bed.leader().await, replica);
        let log = replica.log();
        assert_eq!(log.matches("Connection refused").count(), 1, "{log}");
    });
}
