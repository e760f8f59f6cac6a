//! The demo's scenario, and changes under load.

use berth_testbed::{Backend, Bed, Load, demo, http_route, json};

#[test]
fn killing_the_leader_fails_no_request_moves_no_port_and_writes_and_resends_nothing() {
    Bed::run(async |bed| {
        let stage = demo::set_up(bed).await;
        // For longer than a new leader waits for Envoys' reports.
        let outcome = demo::kill_the_leader(bed, &stage, 15).await;
        assert!(outcome.kept_the_promises(), "{outcome:#?}");
        assert!(outcome.orphaned_envoys > 0, "the leader served no Envoy, so none had to reconnect");

        // The new leader's silence was not idleness.
        bed.tenant("team-d/web", "berth").await;
        bed.programmed("team-d/web").await;
        let port = bed.target_port("team-d/web", 80).await;
        for envoy in &stage.envoys {
            assert_eq!(envoy.request(port).echo().await.backend, "team-d/web");
        }
    });
}

#[test]
fn two_hundred_backend_flips_under_load_fail_no_request() {
    Bed::options().flag("--cluster-grace=1s").run(async |bed| {
        bed.class("berth", json!({})).await;
        let backends = [bed.start_backend("blue").await, bed.start_backend("green").await];
        for (flip, backend) in backends.iter().cycle().take(200).enumerate() {
            let service = format!("a/app-{flip}");
            bed.apply(Backend::service(&service)).await;
            bed.apply(Backend::endpoint_slice(&service, &[backend])).await;
        }
        bed.start_replicas(1).await;
        bed.tenant("a/web", "berth").await;
        let envoy = bed.start_envoy("berth:0").await;
        let request = envoy.request(bed.target_port("a/web", 80).await);
        let mut load = Load::default();
        for request in [request.clone(), request.clone(), request.clone().http2()] {
            load.add(request, &["a/web", "blue", "green"]);
        }

        for (flip, backend) in backends.iter().cycle().take(200).enumerate() {
            // Each is to a Service that Envoy has never had, and so needs a cluster and endpoints first.
            bed.apply(http_route("a/web", "web", &format!("app-{flip}"))).await;
            request.reaches(&backend.name).await;
        }
        for backend in backends.iter().cycle().take(50) {
            bed.apply(Backend::endpoint_slice("a/app-199", &[backend])).await;
            request.reaches(&backend.name).await;
        }

        load.stop().await.assert_clean();
        assert!(envoy.stat("cluster_manager.cluster_added").await > 200);
        assert!(envoy.stat("cluster_manager.cluster_removed").await > 0, "no old cluster went under load");
    });
}
