//! The backstop: whatever a real Envoy rejects is found and withheld alone.

use std::{net::TcpListener, time::Duration};

use berth::{
    translate::envoy::{
        ResourceKind::{self, Cluster, Endpoints, Listener, Routes, Secret},
        bootstrap::READY_PORT,
    },
    xds::Settings,
};
use berth_testbed::{Authority, Bed, Envoy, Load};

use super::{
    plane::{Plane, State, ready_envoy, start},
    site::Site,
};

/// Spoils one resource, and gives words that the cause must have.
fn spoil(site: &Site, kind: ResourceKind) -> (Site, &'static str) {
    let mut site = site.clone();
    let words = match kind {
        Cluster => {
            site.connect_seconds = 0;
            "ConnectTimeout"
        }
        Endpoints => {
            site.backend.0 = "not an address".into();
            "malformed IP address"
        }
        Secret => {
            site.certificate.as_mut().unwrap().key_pem = Authority::new("other").issue(&["x"]).key_pem;
            "cannot load the certificate"
        }
        Listener => {
            site.has_filter_chain = false;
            "no filter chains"
        }
        Routes => {
            site.domains = vec!["twice".into(); 2];
            "Only unique values for domains"
        }
        ResourceKind::Filter => unreachable!("a site has no discovered filter"),
    };
    (site, words)
}

#[test]
fn each_kind_of_rejection_is_withheld_alone_from_running_and_fresh_envoys_and_through_a_failover() {
    Bed::options().without_api_server().run(async |bed| {
        let (backend, authority) = (bed.start_backend("one").await, Authority::new("test"));
        let site = |gateway: &str, port| Site {
            certificate: Some(authority.issue(&["a.example"])),
            ..Site::new(gateway, port, backend.address())
        };
        let request =
            |envoy: &Envoy, site: &Site| envoy.request(site.port).tls("a.example", &authority.pem());
        // Its resources come both before and after the bad one in a response.
        let mut bystanders = [site("a/web", 10000), site("z/web", 10001)];
        let mut victim = site("m/web", 10002);
        let settings = Settings { cluster_grace: Duration::from_secs(1), ..Settings::default() };
        let plane = Plane::new(settings, &[&bystanders[0], &bystanders[1], &victim]).listen(bed).await;
        let running = ready_envoy(bed).await;
        let mut load = Load::default();
        bystanders.iter().chain([&victim]).for_each(|site| load.add(request(&running, site), &["one"]));

        for kind in [Cluster, Endpoints, Secret, Listener, Routes] {
            let (bad, words) = spoil(&victim, kind);
            plane.publish(&bad);
            let fresh = ready_envoy(bed).await;
            for site in &bystanders {
                assert_eq!(request(&fresh, site).echo().await.backend, "one", "{kind:?}");
            }
            for _ in ["before a failover", "after it"] {
                for envoy in [&running, &fresh] {
                    let cause = plane.rejected(envoy, &bad, kind).await;
                    assert!(cause.contains(words) && !cause.contains("a/web"), "{kind:?}: {cause}");
                }
                plane
                    .until("both to be ready", |state| {
                        state.is_ready(&running.name) && state.is_ready(&fresh.name)
                    })
                    .await;
                let nacks = plane.state().nacks();
                for site in &mut bystanders {
                    (site.cluster, site.stamp) = (format!("edit-{}", site.stamp), site.stamp + 1);
                    plane.publish(site);
                    plane.accepted(&running, site).await;
                    plane.accepted(&fresh, site).await;
                }
                assert_eq!(plane.state().nacks(), nacks, "{kind:?} was sent again");
                plane.fail_over();
            }
            plane.rejected(&running, &bad, kind).await;
            victim.stamp += 1;
            plane.publish(&victim);
            for envoy in [&running, &fresh] {
                plane.accepted(envoy, &victim).await;
                request(envoy, &victim).reaches("one").await;
            }
            fresh.kill();
        }
        load.stop().await.assert_clean();
    });
}

#[test]
fn a_listener_that_was_rejected_for_a_bad_secret_is_sent_again_when_the_secret_is_fixed() {
    Bed::options().without_api_server().run(async |bed| {
        let (backend, authority) = (bed.start_backend("one").await, Authority::new("test"));
        let certificate = Some(authority.issue(&["a.example"]));
        let mut good = Site { certificate, ..Site::new("a/web", 10000, backend.address()) };
        let plane = Plane::new(Settings::default(), &[&good]).listen(bed).await;
        let envoy = ready_envoy(bed).await;
        let (mut bad, _) = spoil(&good, Secret);
        plane.publish(&bad);
        plane.rejected(&envoy, &bad, Secret).await;

        (bad.pause_millis, good.pause_millis, good.stamp) = (1, 1, 2);
        plane.publish(&bad);
        let both = |state: &State| state.acceptance(&envoy.name, &bad).unwrap().rejections.len() == 2;
        plane.until("the listener to be rejected too", both).await;
        let key = bad.certificate.unwrap().key_pem;
        assert!(!format!("{:?}", plane.state().reports).contains(key.lines().nth(1).unwrap()));

        plane.publish(&good);
        plane.accepted(&envoy, &good).await;
    });
}

#[test]
fn a_failed_bind_is_tried_again_until_the_port_is_free() {
    Bed::options().without_api_server().run(async |bed| {
        let backend = bed.start_backend("one").await;
        let [blocked, other] =
            [("a/web", 10000), ("b/web", 10001)].map(|(key, port)| Site::new(key, port, backend.address()));
        let plane = Plane::new(Settings::default(), &[&blocked, &other]).listen(bed).await;
        let envoy = bed.add_envoy();
        let occupy = |port| envoy.host().enter(|| TcpListener::bind(("0.0.0.0", port)).unwrap());
        let (squatter, ready_squatter) = (occupy(blocked.port), occupy(READY_PORT));
        start(bed, &envoy, |_| {}).await;

        assert!(plane.rejected(&envoy, &blocked, Listener).await.contains("in use"));
        envoy.request(other.port).reaches("one").await;
        plane
            .until("a second try", |state| {
                state.sent.iter().filter(|(_, name)| name == "berth_ready").count() > 1
            })
            .await;
        assert!(!plane.state().is_ready(&envoy.name));
        drop(ready_squatter);
        envoy.ready().await;
        assert_eq!(plane.state().acceptance(&envoy.name, &blocked).unwrap().ports, []);

        drop(squatter);
        plane.accepted(&envoy, &blocked).await;
        envoy.request(blocked.port).reaches("one").await;
    });
}

#[test]
fn a_cluster_that_breaks_as_it_warms_stops_no_other_gateway() {
    Bed::options().without_api_server().run(async |bed| {
        let backend = bed.start_backend("one").await;
        let [mut bad, mut other] =
            [("a/web", 10000), ("b/web", 10001)].map(|(key, port)| Site::new(key, port, backend.address()));
        let plane = Plane::new(Settings::default(), &[&bad, &other]).listen(bed).await;
        let running = ready_envoy(bed).await;
        (bad.cluster, bad.impossible_ring) = ("ring".into(), true);
        plane.publish(&bad);
        let cause = plane.rejected(&running, &bad, Cluster).await;
        assert!(cause.starts_with("ring hash: minimum_ring_size"), "{cause}");
        let fresh = ready_envoy(bed).await;
        assert_eq!(plane.rejected(&fresh, &bad, Cluster).await, cause);
        for _ in ["before a failover", "after it"] {
            (other.cluster, other.stamp) = (format!("edit-{}", other.stamp), other.stamp + 1);
            plane.publish(&other);
            for envoy in [&running, &fresh] {
                plane.accepted(envoy, &other).await;
                envoy.request(other.port).reaches("one").await;
            }
            plane.fail_over();
        }
    });
}
