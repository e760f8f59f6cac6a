//! The fenced lock against the real API server, with its writes held back to force each race.

use std::{sync::Arc, time::Duration};

use berth::replica::lease::{Claim, LEADER_LEASE, LeaseVersion, Lock};
use berth_testbed::{Bed, NAMESPACE, Value, json};
use futures::future::join_all;
use tokio::sync::Barrier;

use super::own;

const TERM: Duration = Duration::from_secs(4);

/// A lock whose every write first waits at each of the barriers.
fn lock(bed: &Bed, holder: &str, barriers: &[&Arc<Barrier>]) -> Lock {
    let (client, barriers): (_, Vec<_>) = (bed.client(), barriers.iter().copied().cloned().collect());
    let held_back = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (client, barriers) = (client.clone(), barriers.clone());
        async move {
            if request.method() != http::Method::GET {
                for barrier in barriers {
                    barrier.wait().await;
                }
            }
            client.send(request).await
        }
    });
    Lock::new(kube::Client::new(held_back, NAMESPACE), NAMESPACE, holder, TERM)
}

async fn lease_version(bed: &Bed) -> LeaseVersion {
    LeaseVersion::of(
        &serde_json::from_value(bed.get("Lease", &own(LEADER_LEASE)).await).expect("it is a Lease"),
    )
}

async fn replace_lease(bed: &Bed, spec: Value) -> LeaseVersion {
    bed.delete("Lease", &own(LEADER_LEASE)).await;
    let metadata = json!({"namespace": NAMESPACE, "name": LEADER_LEASE});
    bed.apply(
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}),
    )
    .await;
    lease_version(bed).await
}

#[test]
fn the_lock_has_one_holder_whatever_the_order_of_calls_and_whatever_the_clocks_say() {
    Bed::run(async |bed| {
        every_race_has_exactly_one_winner(bed).await;
        a_delayed_step_down_erases_nothing(bed).await;
        only_the_callers_judgement_decides_what_has_lapsed(bed).await;
    });
}

/// All three read the Lease before any writes. The first round is a race to create it.
async fn every_race_has_exactly_one_winner(bed: &Bed) {
    let mut lapsed = LeaseVersion::default();
    for round in 0..100 {
        let all_have_read = Arc::new(Barrier::new(3));
        let holders = ["a", "b", "c"].map(|name| format!("{name}{round}"));
        let mut locks = holders.each_ref().map(|holder| lock(bed, holder, &[&all_have_read]));
        let claims = join_all(locks.iter_mut().map(|lock| lock.claim(Some(lapsed.clone())))).await;
        lapsed = lease_version(bed).await;
        let expected = holders.map(|holder| {
            Ok(if lapsed.holder.as_deref() == Some(&holder) { Claim::Won } else { Claim::Overtaken })
        });
        assert_eq!(claims, expected, "round {round}");
        assert!(claims.contains(&Ok(Claim::Won)), "round {round}");
    }
}

async fn a_delayed_step_down_erases_nothing(bed: &Bed) {
    assert_eq!(lock(bed, "old", &[]).claim(Some(lease_version(bed).await)).await, Ok(Claim::Won));
    let (has_read, may_write) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let mut old = lock(bed, "old", &[&has_read, &may_write]);
    let take_over = async {
        has_read.wait().await;
        assert_eq!(lock(bed, "new", &[]).claim(Some(lease_version(bed).await)).await, Ok(Claim::Won));
        may_write.wait().await;
    };
    assert_eq!(tokio::join!(old.release(), take_over).0, Ok(()));
    assert_eq!(lease_version(bed).await.holder.as_deref(), Some("new"));

    lock(bed, "new", &[]).release().await.expect("it holds the Lease");
    assert_eq!(lease_version(bed).await.holder, None);
}

async fn only_the_callers_judgement_decides_what_has_lapsed(bed: &Bed) {
    let mut lock = lock(bed, "mine", &[]);
    let renewed =
        |time: &str| json!({"holderIdentity": "other", "leaseDurationSeconds": 4, "renewTime": time});
    let bare = json!({"holderIdentity": "other"});
    for spec in [renewed("2000-01-01T00:00:00.000000Z"), renewed("2999-01-01T00:00:00.000000Z"), bare] {
        let older = lease_version(bed).await;
        let held = replace_lease(bed, spec.clone()).await;
        for lapsed in [None, Some(older), Some(LeaseVersion::default())] {
            assert_eq!(lock.claim(lapsed).await, Ok(Claim::Refused(held.clone())), "{spec}");
        }
        assert_eq!(lock.claim(Some(held)).await, Ok(Claim::Won), "{spec}");
    }

    replace_lease(bed, json!({})).await;
    assert_eq!(lock.claim(None).await, Ok(Claim::Won), "an empty Lease");

    let held = lease_version(bed).await;
    bed.delete("Lease", &own(LEADER_LEASE)).await;
    assert_eq!(lock.claim(Some(held)).await, Ok(Claim::Refused(LeaseVersion::default())));
    assert!(!bed.exists("Lease", &own(LEADER_LEASE)).await);
    assert_eq!(lock.claim(Some(LeaseVersion::default())).await, Ok(Claim::Won));
}
