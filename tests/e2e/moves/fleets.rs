//! Moves within a class: those that an operator asks for, and those of rebalancing.

use berth_testbed::{Bed, condition, ensure, eventually, json};

use super::{add_load, class, edit_class, light_load, move_says, moving, rests_on, start_fleet};

#[test]
fn an_operator_moves_gateways_and_empties_a_fleet_and_no_address_changes_and_no_request_fails() {
    Bed::run(async |bed| {
        class(bed, "berth", json!({})).await;
        class(bed, "dedicated", json!({"mode": "Dedicated"})).await;
        let (proxy, mut load) = (bed.start_service_proxy(), light_load());
        bed.start_replicas(2).await;
        for (key, class) in [("a/web", "berth"), ("b/web", "berth"), ("c/web", "dedicated")] {
            bed.tenant(key, class).await;
        }
        let first = start_fleet(bed, &proxy, "berth:0").await;
        let service = add_load(bed, &mut load, "a/web").await;
        add_load(bed, &mut load, "b/web").await;
        let before = bed.get("Gateway", "a/web").await["status"].take();

        for (arguments, code, words) in [
            ("a/web", 2, "--to FLEET or --alone"),
            ("a/wbe --alone", 2, "no Gateway a/wbe"),
            ("a/web --to berth", 2, "CLASS:INDEX"),
            ("a/web --to other:0", 2, "edit spec.gatewayClassName"),
            ("--from breth:0", 2, "no GatewayClass breth"),
            ("a/web --cancel", 2, "no such request"),
            ("c/web --alone", 1, "on a shared fleet"),
            ("--from berth:0 --dry-run", 0, "b/web     berth:0   berth:1"),
            ("", 0, "There are no requests"),
        ] {
            move_says(bed, arguments, code, words).await;
        }
        // A request counts only in Berth's namespace, where a tenant cannot write.
        let request = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": {"gateway": "b/web", "to": "alone"},
            "metadata": {"namespace": "b", "name": "move", "labels": {"berth.dev/move": "v1"}},
        });
        bed.namespace_admin("b").await.apply(request).await;

        // The new fleet has no Envoy, so the move waits. It outlasts the command, and can be withdrawn.
        move_says(bed, "a/web --to berth:1 --wait 1s", 1, "The move goes on").await;
        moving(bed, "a/web", "Preparing", "waiting for a Ready Envoy").await;
        move_says(bed, "", 0, "a/web --to berth:1").await;
        move_says(bed, "a/web --cancel", 0, "a/web: is on fleet berth:0").await;
        rests_on(bed, "a/web", "berth:0").await;

        // Another leader finishes what this one began.
        move_says(bed, "a/web --to berth:1 --wait 0s", 0, "Wrote ConfigMap").await;
        moving(bed, "a/web", "Preparing", "berth:1").await;
        bed.leader().await.restart().await;
        let _second = start_fleet(bed, &proxy, "berth:1").await;
        move_says(bed, "a/web --to berth:1", 0, "a/web: is on fleet berth:1 (1 of 1)").await;
        rests_on(bed, "b/web", "berth:0").await;

        let text = move_says(bed, "--from berth:0", 0, "b/web: is on fleet berth:1").await;
        assert!(text.contains("Draining: "), "{text}");
        move_says(bed, "a/web --to berth:0", 2, "is being kept empty").await;
        bed.tenant("d/web", "berth").await;
        rests_on(bed, "d/web", "berth:1").await;
        eventually("the emptied fleet to close its listeners", async || {
            let ports = first.listening().await;
            ensure!(ports.iter().all(|port| (19_000..19_010).contains(port)), "{ports:?}");
            Ok(())
        })
        .await;

        load.run_for(50).await;
        load.stop().await.assert_clean();
        let after = bed.get("Gateway", "a/web").await["status"].take();
        assert_eq!(bed.service("a/web").await["metadata"]["uid"], service["metadata"]["uid"]);
        assert_eq!(after["addresses"], before["addresses"]);
        assert_eq!(condition(&after, "Programmed"), condition(&before, "Programmed"));
    });
}

#[test]
fn a_class_that_asks_for_rebalancing_follows_its_limit_down_and_up() {
    Bed::run(async |bed| {
        class(bed, "berth", json!({})).await;
        let (proxy, mut load) = (bed.start_service_proxy(), light_load());
        bed.start_replicas(1).await;
        let _envoys = [start_fleet(bed, &proxy, "berth:0").await, start_fleet(bed, &proxy, "berth:1").await];
        for key in ["a/web", "b/web", "c/web"] {
            bed.tenant(key, "berth").await;
            add_load(bed, &mut load, key).await;
        }
        edit_class(bed, "berth", json!({"fleet": {"maxGateways": 2}})).await;
        // It is where an operator wants it, so another has to go.
        move_says(bed, "a/web --to berth:0", 0, "it is there already").await;
        bed.at_rest().await;
        rests_on(bed, "b/web", "berth:0").await;

        edit_class(bed, "berth", json!({"fleet": {"rebalance": true}})).await;
        rests_on(bed, "b/web", "berth:1").await;
        bed.at_rest().await;
        rests_on(bed, "a/web", "berth:0").await;
        rests_on(bed, "c/web", "berth:0").await;

        edit_class(bed, "berth", json!({"fleet": {"maxGateways": 10}})).await;
        rests_on(bed, "b/web", "berth:0").await;
        load.stop().await.assert_clean();
    });
}
