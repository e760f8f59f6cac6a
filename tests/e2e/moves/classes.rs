//! A tenant's change of class, where the Service can stay and where it cannot.

use berth_testbed::{Backend, Bed, NAMESPACE, Record, http_route, json};

use super::{add_load, change_class, class, edit_class, light_load, moving, rests_on, start_fleet, through};

const WEB: &str = "a/web";

#[test]
fn a_change_of_class_keeps_the_service_or_else_the_old_address_for_the_grace() {
    Bed::run(async |bed| {
        bed.apply_chart(&["ClusterRole"], &[]).await;
        for (name, mode) in [("berth", "Shared"), ("small", "Shared"), ("dedicated", "Dedicated")] {
            class(bed, name, json!({"mode": mode})).await;
        }
        edit_class(bed, "small", json!({"limits": {"routesPerGateway": 1}})).await;
        let (proxy, mut load) = (bed.start_service_proxy(), light_load());
        let replica = bed.start_replicas(1).await.remove(0);
        let (_backend, tenant) = (bed.tenant(WEB, "berth").await, bed.namespace_admin("a").await);
        let mut second = http_route("a/second", "web", "web");
        second["spec"]["hostnames"] = json!(["second.example.com"]);
        tenant.apply(second).await;
        let mut envoys = Vec::new();
        for fleet in ["berth:0", "small:0", WEB] {
            envoys.push(start_fleet(bed, &proxy, fleet).await);
        }
        let service = add_load(bed, &mut load, WEB).await;
        let addresses = bed.get("Gateway", WEB).await["status"]["addresses"].take();

        // A replica of the last release would take the record of a move for another controller's.
        let old = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {
                "namespace": NAMESPACE, "name": "member-old", "labels": {"berth.dev/member": "v1"},
                "annotations": {"berth.dev/pod": "old", "berth.dev/address": "127.0.0.1:1", "berth.dev/standing": "starting"},
            },
            "spec": {"holderIdentity": "old", "leaseDurationSeconds": 3600},
        });
        bed.apply(old).await;
        bed.heartbeats(2).await;
        change_class(&tenant, WEB, "small").await;
        let waiting = moving(bed, WEB, "Waiting", "earlier release").await;
        assert_eq!(Record::of(&waiting).unwrap().class, "berth");
        bed.delete("Lease", &format!("{NAMESPACE}/member-old")).await;

        // The new class would serve only one of its routes.
        let preparing = moving(bed, WEB, "Preparing", "is not served there as it is now").await;
        assert_eq!(preparing["status"]["addresses"], addresses);
        tenant.delete("HTTPRoute", "a/second").await;
        assert_eq!(rests_on(bed, WEB, "small:0").await["status"]["addresses"], addresses);
        assert_eq!(bed.service(WEB).await["metadata"]["uid"], service["metadata"]["uid"]);

        // A dedicated fleet's Service is in the tenant's namespace.
        change_class(&tenant, WEB, "dedicated").await;
        let old_address = addresses[0]["value"].as_str().unwrap();
        let moved = moving(bed, WEB, "OldAddressAnswers", old_address).await;
        let new = bed.get("Service", &format!("a/{}", service["metadata"]["name"].as_str().unwrap())).await;
        assert_eq!(moved["status"]["addresses"][0]["value"], new["spec"]["clusterIP"]);
        bed.programmed(WEB).await;
        load.add(through(&new), &[WEB]);
        assert!(bed.get("GatewayClass", "small").await["metadata"]["finalizers"].is_array());

        // Both addresses follow its endpoints, also after a restart and with its status wiped.
        replica.restart().await;
        bed.patch_status("Gateway", WEB, json!({"conditions": []})).await;
        moving(bed, WEB, "OldAddressAnswers", old_address).await;
        load.run_for(50).await;
        load.stop().await.assert_clean();
        let next = bed.start_backend("next").await;
        bed.apply(Backend::endpoint_slice(WEB, &[&next])).await;
        for service in [&service, &new] {
            through(service).reaches("next").await;
        }

        tenant.delete("Gateway", WEB).await;
        bed.gone("Gateway", WEB).await;
        assert_eq!(bed.select("Service", "berth.dev/fleet").await.unwrap().len(), 0);
        bed.until("GatewayClass", "small", "no finalizer", |it| it["metadata"]["finalizers"].is_null()).await;
    });
}
