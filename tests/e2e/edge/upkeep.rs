//! What Berth provisions for an edge, and in what order it takes things away.

use berth_testbed::{Bed, Request, Value, condition, ensure, eventually, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::site::{BYSTANDER, CLASS, EDGE, EdgeSite, FLEET, edge_gateway};

fn key_of(object: &Value) -> String {
    format!(
        "{}/{}",
        object["metadata"]["namespace"].as_str().unwrap(),
        object["metadata"]["name"].as_str().unwrap()
    )
}

#[test]
fn an_edge_has_pods_only_for_gateways_and_keeps_its_address_and_its_key() {
    Bed::run(async |bed| {
        let settings = [
            "--set=classes.berth-edge.parameters.edge.proxyProtocol=true",
            "--set=classes.berth-edge.parameters.edge.provider.kubernetes.envoyHpa.maxReplicas=5",
            "--set=classes.berth-edge.parameters.edge.provider.kubernetes.envoyService.annotations.a=b",
        ];
        bed.apply_chart(&["ClusterRole", "EnvoyProxy", "GatewayClass"], &settings).await;
        bed.start_load_balancer();
        let (proxy, replica) = (bed.start_service_proxy(), bed.add_replica());
        replica.flag(&format!("--envoy-xds-host={}", replica.host().ip)).start().await;
        bed.condition("GatewayClass", CLASS, "Accepted", "True").await;
        bed.at_rest().await;
        assert_eq!(bed.select("Service", "berth.dev/edge").await.unwrap(), [] as [Value; 0]);
        assert_eq!(bed.list("Deployment").await, [] as [Value; 0]);

        bed.tenant("a/web", CLASS).await;
        bed.apply(edge_gateway("a/web", CLASS, "a.example.com")).await;
        proxy.add(FLEET, &bed.start_pod(FLEET).await);
        let waits = |gateway: &Value| {
            condition(&gateway["status"], "Programmed")
                .is_some_and(|it| it["message"] == "waiting for a Ready Envoy in edge berth-edge:edge")
        };
        bed.until("Gateway", "a/web", "to wait for the edge", waits).await;
        let edge = bed.start_pod(EDGE).await;
        proxy.add(EDGE, &edge);
        bed.programmed("a/web").await;
        let mut parts = Vec::new();
        for kind in ["Deployment", "HorizontalPodAutoscaler", "PodDisruptionBudget"] {
            parts.push((kind, key_of(&bed.fleet_object(kind, EDGE).await)));
        }
        let service = bed.fleet_object("Service", EDGE).await;
        assert_eq!(service["metadata"]["annotations"]["a"], "b");
        assert_eq!(service["spec"]["externalTrafficPolicy"], "Cluster");

        // The load balancer names the client, once, for every tenant.
        let client_of = async || {
            let mut stream = TcpStream::connect(edge.address(10080)).await?;
            let request = "GET / HTTP/1.1\r\nhost: a.example.com\r\nconnection: close\r\n\r\n";
            stream
                .write_all(format!("PROXY TCP6 2001:db8::9 2001:db8::1 4096 80\r\n{request}").as_bytes())
                .await?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await?;
            ensure!(answer.contains(r#""x-forwarded-for":"2001:db8::9""#), "{answer}");
            Ok(())
        };
        eventually("the client's address", client_of).await;
        assert!(Request::to(edge.address(10080)).host("a.example.com").send().await.is_err());

        let secret = bed.fleet_object("Secret", EDGE).await;
        bed.delete("Secret", &key_of(&secret)).await;
        let is_back = |again: &Value| again["metadata"]["uid"] != secret["metadata"]["uid"];
        let again = bed.until("Secret", &key_of(&secret), "to be put back", is_back).await;
        assert!(
            again["data"]["edge-key.v1"].is_string()
                && again["data"]["edge-key.v1"] == secret["data"]["edge-key.v1"]
        );
        client_of().await.unwrap();

        bed.delete("Gateway", "a/web").await;
        for (kind, key) in parts {
            bed.gone(kind, &key).await;
        }
        assert_eq!(bed.fleet_object("Service", EDGE).await["metadata"]["uid"], service["metadata"]["uid"]);
        bed.delete("GatewayClass", CLASS).await;
        bed.gone("Service", &key_of(&service)).await;
        bed.gone("Secret", &key_of(&secret)).await;
    });
}

#[test]
fn a_cluster_ip_is_not_given_up_while_an_edge_envoy_may_send_to_it() {
    Bed::run(async |bed| {
        let site = EdgeSite::start(bed, &[]).await;
        let (tenant, _) = site.tenant("gone", "gone.example.com").await;
        let service = key_of(&bed.service("gone/web").await);

        // Nothing is written or sent at rest, nor by a replica that starts anew.
        bed.at_rest().await;
        let (writes, dump) = (bed.writes_but_leases().len(), site.edge.config_dump().await);
        site.replica.restart().await;
        bed.server_of(&site.edge).await;
        bed.at_rest().await;
        assert_eq!(site.edge.config_dump().await, dump);
        let written = bed.writes_but_leases().split_off(writes);
        assert!(written.is_empty(), "{written:?}");

        site.edge.host().sever(site.replica.host());
        tenant.delete("Gateway", "gone/web").await;
        bed.until("Service", &service, "to be deleted", |it| it["metadata"]["deletionTimestamp"].is_string())
            .await;
        site.tenant_of("new", CLASS, "new.example.com").await;
        bed.target_port("new/web", 80).await;
        bed.heartbeats(3).await;
        assert!(bed.exists("Service", &service).await);
        let programmed = condition(&bed.get("Gateway", "new/web").await["status"], "Programmed").cloned();
        assert_ne!(programmed.unwrap_or_default()["status"], json!("True"));

        site.edge.host().rejoin(site.replica.host());
        bed.gone("Gateway", "gone/web").await;
        assert_eq!(site.http("gone.example.com").send().await.unwrap().status, 404);
        bed.programmed("new/web").await;
        assert_eq!(site.https("new.example.com").echo().await.backend, "new/web");
        bed.programmed(BYSTANDER).await;
        site.finish().await;
    });
}
