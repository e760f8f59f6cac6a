//! Routing by zone, with Envoys that learn their places from their pods and nodes.

use std::collections::BTreeMap;

use berth_testbed::{Backend, Bed, Envoy, Request, Value, ensure, eventually, http_route, json};

use crate::{manual, tenancy::site::Site};

const REQUESTS: usize = 48;

async fn node(bed: &Bed, name: &str, zone: &str) {
    let metadata = json!({"name": name, "labels": {"topology.kubernetes.io/zone": zone}});
    bed.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
}

/// As the scheduler does.
async fn bind(bed: &Bed, envoy: &Envoy, node: &str) {
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": envoy.name}, "target": {"name": node}});
    let path = format!("/api/v1/namespaces/berth-system/pods/{}/binding", envoy.name);
    let request = http::Request::post(path).header("content-type", "application/json");
    bed.client().request_text(request.body(binding.to_string().into_bytes()).unwrap()).await.unwrap();
}

/// Waits until just these backends answer, each about this many times in a hundred.
async fn shares(request: &Request, host: &str, wanted: &[(&str, usize)]) {
    let request = request.clone().host(host);
    // Without a policy, Envoy chooses among equals by chance.
    let slack = if ["close", "zone", "hinted"].contains(&host) { 30 } else { 5 };
    eventually(&format!("{host} to be shared as {wanted:?}"), async || {
        let (mut connection, mut seen) = (request.connect().await?, BTreeMap::<String, usize>::new());
        for _ in 0..REQUESTS {
            *seen.entry(connection.send(&request).await?.ok()?.echo()?.backend).or_default() += 1;
        }
        let is_near = |(name, percent): &(&str, usize)| {
            seen.get(*name).is_some_and(|count| (count * 100 / REQUESTS).abs_diff(*percent) <= slack)
        };
        ensure!(seen.len() == wanted.len() && wanted.iter().all(is_near), "{seen:?}");
        Ok(())
    })
    .await;
}

/// Each backend is on the node of its name, in the zone of its first letter.
fn slice(key: &str, backends: &[&Backend]) -> Value {
    let mut slice = Backend::endpoint_slice(key, backends);
    for (endpoint, backend) in slice["endpoints"].as_array_mut().unwrap().iter_mut().zip(backends) {
        (endpoint["nodeName"], endpoint["zone"]) = (json!(*backend.name), json!(backend.name[..1]));
    }
    slice
}

#[test]
fn traffic_stays_near_its_envoy_as_a_service_or_a_policy_asks_and_fails_over() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team-a").await;
        let mut backends = Vec::new();
        for name in ["a1", "a2", "b1", "c1"] {
            node(bed, name, &name[..1]).await;
            backends.push(bed.start_backend(name).await);
        }
        let all: Vec<_> = backends.iter().collect();
        let balancer = |zones: Value| json!({"loadBalancer": {"type": "RoundRobin", "zoneAware": zones}});
        let local = |settings: Value| balancer(json!({"preferLocal": settings}));
        let weights = json!([{"zone": "a", "weight": 0}, {"zone": "b", "weight": 3}]);
        let mut checked = manual::example("zones.md", "same-zone", "team-a")["spec"].take();
        checked["healthCheck"] =
            json!({"active": {"type": "TCP", "tcp": {}, "interval": "1s", "unhealthyThreshold": 1}});
        let hashed =
            json!({"loadBalancer": {"type": "ConsistentHash", "consistentHash": {"type": "SourceIP"}}});
        for (name, distribution, policy) in [
            ("close", "PreferClose", Value::Null),
            ("zone", "PreferSameZone", Value::Null),
            ("node", "PreferSameNode", Value::Null),
            ("hinted", "", Value::Null),
            ("hashed", "PreferSameZone", hashed),
            ("weighted", "PreferSameZone", balancer(json!({"weightedZones": weights}))),
            ("forced", "", checked),
            ("balanced", "", local(json!({"minEndpointsThreshold": 4}))),
            ("few", "", local(json!({"force": {}}))),
            (
                "thin",
                "",
                local(json!({"minEndpointsThreshold": 1, "force": {"minEndpointsInZoneThreshold": 2}})),
            ),
            ("half", "", local(json!({"minEndpointsThreshold": 1, "force": {}, "percentageEnabled": 50}))),
        ] {
            let key = format!("team-a/{name}");
            let (mut service, mut slice, mut route) =
                (Backend::service(&key), slice(&key, &all), http_route(&key, "web", name));
            if !distribution.is_empty() {
                service["spec"]["trafficDistribution"] = distribution.into();
            }
            for (at, zone) in ["a", "b", "b", "a"].into_iter().enumerate().filter(|_| name == "hinted") {
                slice["endpoints"][at]["hints"] = json!({"forZones": [{"name": zone}]});
            }
            route["spec"]["hostnames"] = json!([name]);
            bed.apply(slice).await;
            tenant.apply(service).await;
            tenant.apply(route).await;
            if let Value::Object(mut spec) = policy {
                let target = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": name});
                spec.insert("targetRefs".into(), json!([target]));
                let metadata = json!({"namespace": "team-a", "name": name});
                let kind = "BackendTrafficPolicy";
                tenant.apply(json!({"apiVersion": "berth.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})).await;
            }
        }
        let port = bed.target_port("team-a/web", 80).await;
        let (first, second) = (&site.bystander.envoy, bed.start_pod("berth:0").await);
        let (in_a, in_b) = (first.request(port), second.request(port));
        let even = [("a1", 25), ("a2", 25), ("b1", 25), ("c1", 25)];
        shares(&in_a, "half", &even).await;

        bind(bed, first, "a1").await;
        bind(bed, &second, "b1").await;
        let zone_a = [("a1", 50), ("a2", 50)];
        for (envoy, host, wanted) in [
            (&in_a, "forced", &zone_a[..]),
            (&in_a, "balanced", &zone_a),
            (&in_a, "node", &[("a1", 100)]),
            (&in_a, "close", &zone_a),
            (&in_a, "hinted", &[("a1", 50), ("c1", 50)]),
            (&in_a, "weighted", &[("b1", 75), ("c1", 25)]),
            (&in_a, "few", &even),
            (&in_b, "forced", &[("b1", 100)]),
            (&in_b, "zone", &[("b1", 100)]),
            // Half of the Envoys are in b, with a quarter of the endpoints. Only c has more than its part.
            (&in_b, "balanced", &[("b1", 50), ("c1", 50)]),
            (&in_b, "thin", &[("b1", 50), ("c1", 50)]),
            (&in_b, "half", &[("a1", 12), ("a2", 12), ("b1", 62), ("c1", 12)]),
        ] {
            shares(envoy, host, wanted).await;
        }
        let chosen = in_a.clone().host("hashed").echo().await.backend;
        shares(&in_b, "hashed", &[(&chosen, 100)]).await;

        let own = bed.add_envoy();
        own.start(&bed.bootstrap_with(&own, "berth:0", &bed.replicas(), &["--zone=c"]).await, &[]).await;
        shares(&own.request(port), "zone", &[("c1", 100)]).await;
        own.kill();

        // A zone with no endpoint, and a node with none.
        bed.apply(slice("team-a/zone", &all[..2])).await;
        shares(&in_b, "zone", &zone_a).await;
        bed.apply(slice("team-a/node", &all[1..])).await;
        shares(&in_a, "node", &[("a2", 100)]).await;

        let updates = async || {
            let mut stats = first.stats().await.into_iter();
            stats.find(|(name, _)| name.contains("/close/") && name.ends_with(".update_success")).unwrap().1
        };
        let before = updates().await;
        site.bystander.replica.restart().await;
        bed.apply(slice("team-a/node", &all)).await;
        shares(&in_a, "node", &[("a1", 100)]).await;
        assert_eq!(updates().await, before, "a new stream resends no endpoints");

        // A zone with only unhealthy endpoints.
        backends[2].stop();
        shares(&in_b, "forced", &[("a1", 33), ("a2", 33), ("c1", 33)]).await;
        site.finish().await;
    });
}
