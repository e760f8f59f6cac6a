//! A Gateway's Service against the real API server: what others do to it, and what it is refused.

use berth_testbed::{Bed, NAMESPACE, Value, ensure, eventually, gateway, json};

use crate::isolation::table::told;

const KEY: &str = "a/web";

fn key_of(service: &Value) -> String {
    format!(
        "{}/{}",
        service["metadata"]["namespace"].as_str().unwrap(),
        service["metadata"]["name"].as_str().unwrap()
    )
}

fn ports(service: &Value) -> Vec<u64> {
    service["spec"]["ports"].as_array().unwrap().iter().map(|port| port["port"].as_u64().unwrap()).collect()
}

async fn set_service(bed: &Bed, options: Value) {
    let spec = json!({"spec": {"provider": {"kubernetes": {"envoyService": options}}}});
    bed.patch("EnvoyProxy", "berth-system/berth", spec).await;
}

/// The port protocol's fences rest on these.
#[test]
fn an_apply_with_an_impossible_version_only_creates_and_one_with_a_uid_only_updates() {
    Bed::run(async |bed| {
        let mut service = berth_testbed::Backend::service(KEY);
        service["metadata"]["resourceVersion"] = "1".into();
        let created = bed.apply(&service).await;
        assert!(format!("{:#}", bed.try_apply(&service).await.unwrap_err()).contains("modified"));
        bed.delete("Service", KEY).await;
        for field in ["uid", "resourceVersion"] {
            service["metadata"][field] = created["metadata"][field].clone();
        }
        assert!(format!("{:#}", bed.try_apply(&service).await.unwrap_err()).contains("uid mismatch"));
    });
}

#[test]
fn a_service_is_repaired_and_keeps_its_address_whatever_happens_to_ports_owners_and_class() {
    Bed::run(async |bed| {
        bed.class("berth", json!({})).await;
        let replica = bed.start_replicas(1).await.remove(0);
        bed.tenant(KEY, "berth").await;
        bed.apply(gateway(KEY, "berth", &[80, 81])).await;
        let envoy = bed.start_envoy("berth:0").await;
        let port = bed.target_port(KEY, 80).await;
        bed.programmed(KEY).await;
        let before = bed.service(KEY).await;
        let key = key_of(&before);

        let stray = json!([{"name": "tcp-80", "port": 80, "targetPort": 9}, {"name": "x", "port": 99, "targetPort": 10_099}]);
        let drift = json!({"metadata": {"annotations": null, "labels": {"theirs": "kept"}}, "spec": {"ports": stray}});
        bed.patch("Service", &key, drift).await;
        let repaired = bed
            .until("Service", &key, "repair", |service| service["spec"]["ports"] == before["spec"]["ports"])
            .await;
        assert_eq!(repaired["metadata"]["labels"]["theirs"], "kept");

        // A restored Service has no record of who applied what, so an apply alone would remove nothing.
        bed.patch("Service", &key, json!({"metadata": {"managedFields": [{}]}})).await;
        bed.apply(gateway(KEY, "berth", &[80])).await;
        bed.until("Service", &key, "port 81 to go", |service| ports(service) == [80]).await;
        bed.apply(gateway(KEY, "berth", &[82])).await;
        bed.until("Service", &key, "port 82 alone", |service| ports(service) == [82]).await;
        bed.apply(gateway(KEY, "berth", &[80])).await;
        assert_eq!(bed.target_port(KEY, 80).await, port, "its own quarantine does not bar it");

        bed.delete("GatewayClass", "berth").await;
        bed.patch("GatewayClass", "berth", json!({"metadata": {"finalizers": null}})).await;
        bed.condition("Gateway", KEY, "Accepted", "False").await;
        replica.flag("--address-grace=1s").restart().await;
        bed.start_envoy("berth:0").await.request(port).reaches(KEY).await;
        bed.class("berth", json!({})).await;
        bed.condition("Gateway", KEY, "Accepted", "True").await;
        assert_eq!(envoy.request(port).echo().await.backend, KEY);
        assert_eq!(bed.service(KEY).await["metadata"]["uid"], before["metadata"]["uid"]);

        bed.class("other", json!({"mode": "Dedicated"})).await;
        bed.apply(gateway(KEY, "other", &[80])).await;
        let moved = bed.start_envoy(KEY).await;
        bed.gone("Service", &key).await;
        moved.request(bed.target_port(KEY, 80).await).reaches(KEY).await;
        eventually("the old fleet to let go", async || {
            ensure!(!envoy.listening().await.contains(&port));
            Ok(())
        })
        .await;

        bed.apply(json!({
            "apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass", "metadata": {"name": "not-ours"},
            "spec": {"controllerName": "example.com/other"},
        }))
        .await;
        bed.apply(gateway(KEY, "not-ours", &[80])).await;
        let is_let_go =
            |it: &Value| it["metadata"]["finalizers"].is_null() && !it.to_string().contains("v1 controller=");
        bed.until("Gateway", KEY, "Berth to let go", is_let_go).await;
        assert!(bed.try_service(KEY).await.is_err());
    });
}

#[test]
fn programmed_says_what_the_address_waits_for() {
    Bed::run(async |bed| {
        bed.class("berth", json!({})).await;
        set_service(bed, json!({"type": "LoadBalancer", "loadBalancerClass": "example.com/one"})).await;
        let taken: Vec<Value> = (30_000..=32_767)
            .map(|port| json!({"name": format!("p{port}"), "port": port, "nodePort": port}))
            .collect();
        let metadata = |name: &str| json!({"namespace": NAMESPACE, "name": name});
        let service = |name, spec| json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(name), "spec": spec});
        // The API server stores its table of NodePorts once for each port, so this takes a while.
        for (name, ports) in taken.chunks(400).enumerate() {
            bed.apply(service(format!("hog-{name}").leak(), json!({"type": "NodePort", "ports": ports})))
                .await;
        }
        let name = berth::base::names::service_name(&KEY.parse().unwrap()).leak();
        bed.apply(service(name, json!({"ports": [{"port": 1}]}))).await;
        bed.start_replicas(1).await;
        bed.tenant(KEY, "berth").await;
        bed.start_envoy("berth:0").await;

        let key = format!("{NAMESPACE}/{name}");
        told(bed, ("Gateway", KEY), "NoResources", &["Berth did not create it"]).await;
        assert_eq!(ports(&bed.get("Service", &key).await), [1]);
        bed.delete("Service", &key).await;
        told(bed, ("Gateway", KEY), "NoResources", &["NodePorts", "allocateLoadBalancerNodePorts"]).await;
        set_service(bed, json!({"allocateLoadBalancerNodePorts": false})).await;
        told(bed, ("Gateway", KEY), "AddressNotAssigned", &["load balancer"]).await;

        let ingress =
            json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}, {"hostname": "lb.example.com"}]}});
        bed.patch_status("Service", &key, ingress).await;
        bed.programmed(KEY).await;
        let addresses = json!([{"type": "IPAddress", "value": "192.0.2.1"}, {"type": "Hostname", "value": "lb.example.com"}]);
        assert_eq!(bed.get("Gateway", KEY).await["status"]["addresses"], addresses);

        let tenants = json!({"spec": {"tenants": {"addresses": ["192.0.2.0/24"]}}});
        bed.patch("EnvoyProxy", "berth-system/berth", tenants).await;
        bed.patch("Gateway", KEY, json!({"spec": {"addresses": [{"value": "192.0.2.2"}]}})).await;
        told(bed, ("Gateway", KEY), "AddressNotUsable", &["spec.addresses[0]", "192.0.2.2 has not been"])
            .await;
        let asked = bed.service(KEY).await;
        assert_eq!(
            (&asked["spec"]["loadBalancerIP"], &asked["spec"]["externalIPs"]),
            (&json!("192.0.2.2"), &Value::Null)
        );

        set_service(bed, json!({"loadBalancerClass": "example.com/two"})).await;
        let after = bed
            .until("Service", &key, "the other class", |it| {
                it["spec"]["loadBalancerClass"] == "example.com/two"
            })
            .await;
        assert_eq!(
            (&after["spec"]["clusterIP"], &after["spec"]["ports"]),
            (&asked["spec"]["clusterIP"], &asked["spec"]["ports"])
        );
    });
}
