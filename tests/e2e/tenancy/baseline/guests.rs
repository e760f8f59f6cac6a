//! Namespaces that share one Gateway through ListenerSets: what one's policy cannot do to another, and how logs,
//! statistics and key sets tell them apart.

use std::net::TcpListener;

use berth_testbed::{
    Authority, Backend, Bed, Load, Metrics, Objects, Request, Value, ensure, eventually, http_route, json,
};

use super::{CLIENT, Site, policy, told};
use crate::security::{key_server::KeyServer, tokens::Signer};

const GATEWAY: &str = "platform/web";

/// A listener for `NAME.example.com`.
fn listener(name: &str, protocol: &str) -> Value {
    let mut listener = json!({
        "name": format!("{name}-{}", protocol.to_lowercase()), "hostname": format!("{name}.example.com"),
        "port": 80, "protocol": protocol,
    });
    if protocol == "HTTPS" {
        (listener["port"], listener["tls"]) = (443.into(), json!({"certificateRefs": [{"name": "tls"}]}));
    }
    listener
}

fn listener_set(namespace: &str, name: &str, listeners: Vec<Value>) -> Value {
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "ListenerSet",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"parentRef": {"namespace": "platform", "name": "web"}, "listeners": listeners},
    })
}

/// The admin of a namespace whose ListenerSet `web` serves `/app` on ports 80 and 443.
async fn guest(bed: &Bed, authority: &Authority, name: &str) -> (Objects, Backend) {
    let (admin, key) = (bed.namespace_admin(name).await, format!("{name}/web"));
    let backend = bed.backend(&key).await;
    admin.apply(authority.issue(&["*.example.com"]).secret(&format!("{name}/tls"))).await;
    admin.apply(listener_set(name, "web", vec![listener(name, "HTTP"), listener(name, "HTTPS")])).await;
    let mut route = http_route(&key, "web", "web");
    route["spec"]["parentRefs"][0]["kind"] = "ListenerSet".into();
    route["spec"]["rules"][0]["matches"] = json!([{"path": {"value": "/app"}}]);
    admin.apply(route).await;
    (admin, backend)
}

#[test]
fn the_oldest_guests_policies_cost_its_neighbour_nothing_and_each_is_named_and_has_its_own_key_set() {
    Bed::run(async |bed| {
        let (site, authority) = (Site::start(bed).await, Authority::new("servers"));
        let (owner, envoy) = (bed.namespace_admin("platform").await, &site.bystander.envoy);
        let mut gateway = berth_testbed::gateway(GATEWAY, "berth", &[8080]);
        gateway["spec"]["allowedListeners"] = json!({"namespaces": {"from": "All"}});
        owner.apply(gateway).await;
        let (oldest, _first) = guest(bed, &authority, "first").await;
        let (neighbour, _second) = guest(bed, &authority, "second").await;
        let [plain, secure] = [site.request(GATEWAY, 80).await, site.request(GATEWAY, 443).await];
        let to = |name: &str| -> [Request; 2] {
            let host = format!("{name}.example.com");
            [plain.clone(), secure.clone().tls(&host, &authority.pem())].map(|it| it.host(&host).path("/app"))
        };

        let server = KeyServer::default();
        server.publish(Signer(2).key_set());
        let port = server.serve(TcpListener::bind((bed.ip(), 0)).unwrap(), None);
        let require_tokens = async |admin: &Objects, name: &str| {
            let provider =
                json!({"name": "p", "remoteJWKS": {"uri": format!("http://{}:{port}/{name}", bed.ip())}});
            let spec = json!({"jwt": {"providers": [provider]}});
            admin.apply(policy("SecurityPolicy", &format!("{name}/jwt"), "HTTPRoute web", spec)).await;
            for request in to(name) {
                request.answers(401).await;
                Signer(2).signs(&request, json!({})).reaches(&format!("{name}/web")).await;
            }
        };
        require_tokens(&neighbour, "second").await;
        let mut load = Load::default();
        for request in to("second") {
            load.add(Signer(2).signs(&request, json!({})), &["second/web"]);
        }

        let connections = async || {
            let runtime = envoy.admin("/runtime").await.json();
            let key = format!("envoy.resource_limits.listener.{GATEWAY}/tcp/443.connection_limit");
            runtime["entries"][key]["final_value"].as_str().unwrap().parse::<f64>().unwrap()
        };
        let before = connections().await;
        let mirror =
            json!({"type": "RequestMirror", "requestMirror": {"backendRef": {"name": "web", "port": 80}}});
        let mut rules = oldest.get("HTTPRoute", "first/web").await["spec"]["rules"].take();
        rules[0]["filters"] = vec![mirror; 8].into();
        oldest.patch("HTTPRoute", "first/web", json!({"spec": {"rules": rules}})).await;
        let cases = [
            json!({"proxyProtocol": {}}),
            json!({"timeout": {"tcp": {"connectionInspectionTimeout": "1ms"}}, "enforced": true}),
            json!({"connection": {"bufferLimit": "16Mi"}, "tcpKeepalive": {}}),
            json!({"http2": {"initialStreamWindowSize": "2Mi"}}),
        ];
        for (at, mut spec) in cases.into_iter().enumerate() {
            spec["headers"]["lateResponseHeaders"]["set"] =
                json!([{"name": "x-case", "value": at.to_string()}]);
            oldest.apply(policy(CLIENT, "first/own", "ListenerSet web", spec)).await;
            told(&oldest, CLIENT, "first/own", "Accepted", "the Gateway's namespace decides").await;
            eventually("the rest of the policy, on its own HTTPS listener", async || {
                ensure!(to("first")[1].send().await?.header("x-case") == Some(&*at.to_string()));
                Ok(())
            })
            .await;
            for request in to("second") {
                let response = request.send().await.unwrap();
                assert_eq!((response.status, response.header("x-case")), (401, None));
            }
            assert!(connections().await > before * 0.9);
        }
        assert!(
            envoy
                .stats()
                .await
                .iter()
                .any(|(name, count)| name.ends_with("/mirror.upstream_rq_total") && *count > 0)
        );

        to("first")[0].clone().path("/nowhere").answers(404).await;
        eventually("the tenants in the log and the statistics", async || {
            let log = envoy.log();
            let lines: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
            let named = |path: &str, tenant: &str| {
                let mut own = lines
                    .iter()
                    .filter(|it| it["path"] == path && it["authority"] == format!("{tenant}.example.com"));
                own.any(|it| it["tenant_namespace"] == tenant && it["gateway_namespace"] == "platform")
            };
            ensure!(named("/app", "first") && named("/app", "second") && named("/nowhere", "first"));
            let metrics =
                Metrics { text: envoy.admin("/stats/prometheus?usedonly&filter=vhost").await.text() };
            let labels = [("gateway_namespace", "platform"), ("tenant_namespace", "second")];
            ensure!(
                metrics.labelled("envoy_vhost_route_upstream_rq_total", &labels) > Some(0.0),
                "{}",
                metrics.text
            );
            Ok(())
        })
        .await;

        // With this many, each filter chain gets only the providers of its own routes.
        let many = (0..40).map(|at| listener(&format!("more{at}"), "HTTPS")).collect();
        oldest.apply(listener_set("first", "more", many)).await;
        to("more39")[1].answers(404).await;
        require_tokens(&oldest, "first").await;
        assert!((1..20).contains(&server.requests("/first")), "{} fetches", server.requests("/first"));
        assert_eq!(to("second")[1].send().await.unwrap().status, 401);
        oldest.delete("ListenerSet", "first/more").await;
        eventually("the filter of the whole Gateway", async || {
            ensure!(!envoy.config_dump().await.to_string().contains("_table/claims"));
            Ok(())
        })
        .await;
        load.stop().await.assert_clean();
        site.finish().await;
    });
}
