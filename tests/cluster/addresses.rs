//! Where a Gateway's address comes from, and what its status says while it has none.

use std::net::IpAddr;

use berth_testbed::{NAMESPACE, Request, Value, condition, json};

use crate::cluster::{Cluster, NODE, text};

#[tokio::test(flavor = "multi_thread")]
async fn a_host_network_daemon_set_answers_on_the_nodes_port_80_and_tells_a_second_claimant_why_not() {
    let cluster = Cluster::start().await;
    cluster.enforce(NAMESPACE, "privileged").await;
    let kubernetes = json!({
        "envoyDeployment": null,
        "envoyPDB": null,
        "envoyDaemonSet": {"pod": {"hostNetwork": true}},
        "envoyService": {"disable": true},
    });
    cluster.class("metal", json!({"provider": {"kubernetes": kubernetes}})).await;
    cluster.tenant("first/web", "metal").await;
    let (address, request) = cluster.served("first/web").await;
    assert_eq!(address, NODE);
    assert_eq!(cluster.select("Service", "berth.dev/fleet").await.unwrap(), [] as [Value; 0]);

    cluster.tenant("second/web", "metal").await;
    let refusal = |gateway: &Value| {
        condition(&gateway["status"]["listeners"][0], "Accepted").cloned().unwrap_or_default()
    };
    let second = cluster
        .until("Gateway", "second/web", "a refusal", |gateway| refusal(gateway)["status"] == "False")
        .await;
    assert_eq!(refusal(&second)["reason"], "PortUnavailable");
    assert!(text(&refusal(&second)["message"]).contains("80"), "{}", refusal(&second));
    cluster.condition("Gateway", "second/web", "Programmed", "False").await;
    assert_eq!(request.echo().await.backend, "first/web");

    cluster.delete("Gateway", "first/web").await;
    assert_eq!(cluster.served("second/web").await.0, NODE);
}

#[tokio::test(flavor = "multi_thread")]
async fn addresses_follow_the_service_and_requests_go_to_the_load_balancer() {
    let cluster = Cluster::start().await;
    let tenants = json!({"addresses": ["10.97.250.0/24", "192.0.2.1"], "allow": ["ServiceTypes"]});
    cluster.class("open", json!({"tenants": tenants})).await;
    cluster.tenant("team/web", "open").await;
    let request = async |addresses: &[&str]| {
        let addresses: Vec<Value> = addresses.iter().map(|value| json!({"value": value})).collect();
        cluster.patch("Gateway", "team/web", json!({"spec": {"addresses": addresses}})).await;
    };
    request(&["10.97.250.7"]).await;
    assert_eq!(cluster.served("team/web").await.0.to_string(), "10.97.250.7");
    // This load balancer grants nothing outside 10.97/16.
    for addresses in [&["10.97.250.7", "10.97.250.8"][..], &["192.0.2.1"]] {
        request(addresses).await;
        cluster.condition("Gateway", "team/web", "Programmed", "AddressNotUsable").await;
        assert_eq!(cluster.service("team/web").await["spec"]["externalIPs"], Value::Null);
    }

    let own = json!({"parametersRef": {"group": "berth.dev", "kind": "EnvoyProxy", "name": "own"}});
    for r#type in ["ClusterIP", "NodePort"] {
        cluster
            .apply(json!({
                "apiVersion": "berth.dev/v1alpha1", "kind": "EnvoyProxy", "metadata": {"namespace": "team", "name": "own"},
                "spec": {"provider": {"kubernetes": {"envoyService": {"type": r#type}}}},
            }))
            .await;
        cluster
            .patch("Gateway", "team/web", json!({"spec": {"addresses": null, "infrastructure": own}}))
            .await;
        let name = crate::cluster::key_of(&cluster.service("team/web").await);
        let spec = cluster.until("Service", &name, r#type, |service| service["spec"]["type"] == r#type).await
            ["spec"]
            .take();
        let (address, port): (IpAddr, _) = match spec["ports"][0]["nodePort"].as_u64() {
            Some(port) => (NODE.into(), port as u16),
            None => (text(&spec["clusterIP"]).parse().unwrap(), 80),
        };
        let expected = json!([{"type": "IPAddress", "value": address}]);
        cluster
            .until("Gateway", "team/web", "its address", |gateway| gateway["status"]["addresses"] == expected)
            .await;
        Request::to((address, port)).reaches("team/web").await;
    }
}
