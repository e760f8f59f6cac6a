//! Consistent hashes over weighted backends.

use std::collections::BTreeSet;

use berth_testbed::{Backend, Request, Value, ensure, eventually, gateway, http_route, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
};

use super::{Tenant, cookies, rule, split};

const CLIENTS: usize = 40;

fn hashing(hash: Value) -> Value {
    json!({"loadBalancer": {"type": "ConsistentHash", "consistentHash": hash}})
}

async fn pods(clients: &[Request]) -> Vec<String> {
    let (mut connection, mut pods) = (clients[0].connect().await.unwrap(), Vec::new());
    for client in clients {
        pods.push(connection.send(client).await.unwrap().echo().unwrap().backend);
    }
    pods
}

pub(super) async fn every_kind_of_hash_chooses_the_backend_too(tenant: &Tenant<'_>) {
    let _pods = (tenant.service("stable", 2).await, tenant.service("canary", 2).await);
    let made =
        json!({"type": "Cookie", "cookie": {"name": "pod", "ttl": "1h", "attributes": {"SameSite": "Lax"}}});
    let kinds = [
        ("made", made.clone()),
        ("filtered", made),
        ("cookie", json!({"type": "Cookie", "cookie": {"name": "user"}})),
        ("header", json!({"type": "Header", "header": {"name": "x-user"}})),
        ("headers", json!({"type": "Headers", "headers": [{"name": "x-none"}, {"name": "x-user"}]})),
        ("query", json!({"type": "QueryParams", "queryParams": [{"name": "user"}]})),
        ("source", json!({"type": "SourceIP"})),
    ];
    for (name, hash) in &kinds {
        tenant
            .policy("BackendTrafficPolicy", name, &format!("HTTPRoute/web/{name}"), hashing(hash.clone()))
            .await;
    }
    let weigh = async |stable, canary| {
        let mut rules = kinds.each_ref().map(|(name, _)| rule(name, split(stable, canary), json!({})));
        let set = json!({"set": [{"name": "x-canary", "value": "yes"}]});
        rules[1]["backendRefs"][1]["filters"] =
            json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": set}]);
        tenant.rules(rules.into()).await;
    };
    weigh(50, 50).await;

    let mut known = Vec::new();
    for (name, _) in &kinds {
        let (mut clients, mut first) = (Vec::new(), Vec::new());
        for user in 0..CLIENTS {
            let request = tenant.get(&format!("/{name}?user={user}")).header("x-user", &user.to_string());
            let request = request.header("cookie", &format!("user={user}"));
            let response = request.send().await.unwrap();
            let echo = response.echo().unwrap();
            if ["made", "filtered"].contains(name) {
                let cookie = response.header("set-cookie").unwrap();
                assert!(cookie.ends_with("; Max-Age=3600; Path=/; SameSite=Lax; HttpOnly"), "{cookie}");
            }
            let is_marked = *name == "filtered" && echo.backend.starts_with("canary");
            assert_eq!(echo.headers.contains_key("x-canary"), is_marked, "{name}");
            clients.push(request.header("cookie", &cookies(&response)));
            first.push(echo.backend);
        }
        assert_eq!(pods(&clients).await, first, "{name}");
        let services: BTreeSet<_> = first.iter().map(|pod| &pod[..6]).collect();
        assert_eq!(services.len(), if *name == "source" { 1 } else { 2 }, "{name}");
        known.push((name, clients, first));
    }

    // The sum of the weights changes too.
    weigh(1, 6).await;
    for (name, clients, before) in known {
        let after = pods(&clients).await;
        let moved: Vec<_> = before.iter().zip(&after).filter(|(before, after)| before != after).collect();
        assert!(
            moved.iter().all(|(from, to)| from.starts_with("stable") && to.starts_with("canary")),
            "{name}: {moved:?}"
        );
        assert!(*name == "source" || !moved.is_empty(), "{name}");
    }
}

pub(super) async fn connections_from_one_address_stay_on_one_backend(tenant: &Tenant<'_>) {
    let _pods = (tenant.service("stable", 2).await, tenant.service("canary", 2).await);
    let (key, mut backends) = (tenant.key("web"), split(1, 1));
    let mut web = gateway(&key, "berth", &[80]);
    web["spec"]["listeners"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "tcp", "port": 90, "protocol": "TCP"}));
    tenant.objects.apply(web).await;
    let port = Backend::service(&key)["spec"]["ports"].take();
    let raw = port.as_array().unwrap().iter().find(|port| port["targetPort"] == Backend::RAW_PORT);
    backends
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|backend| backend["port"] = raw.unwrap()["port"].clone());
    let mut route = http_route(&key, "web", "web");
    (route["kind"], route["spec"]["rules"]) = ("TCPRoute".into(), json!([{"backendRefs": backends}]));
    tenant.objects.apply(route).await;
    tenant
        .policy("BackendTrafficPolicy", "source", "TCPRoute/web", hashing(json!({"type": "SourceIP"})))
        .await;
    let address = tenant.site.bystander.envoy.address(tenant.bed.target_port(&key, 90).await);
    eventually("every connection to reach one pod", async || {
        let mut pods = BTreeSet::new();
        for _ in 0..CLIENTS {
            pods.insert(BufReader::new(TcpStream::connect(address).await?).lines().next_line().await?);
        }
        ensure!(pods.len() == 1 && !pods.contains(&None), "{pods:?}");
        Ok(())
    })
    .await;
}
