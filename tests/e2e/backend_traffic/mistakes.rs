//! Policies that the API server takes, but that would harm Envoy if they were passed on as they are.

use berth_testbed::{Bed, Value, ensure, eventually, json};

use super::{
    pod::HANG,
    site::{NAMESPACE, POLICY, Site, key, policy},
};
use crate::isolation::bystander::Bystander;

/// Each with the field that its condition must name.
fn invalid() -> Vec<(Value, &'static str)> {
    let select = |selector| json!({"rateLimit": {"local": {"rules": [{"clientSelectors": [selector], "limit": {"requests": 1, "unit": "Hour"}}]}}});
    let regex =
        |pattern| select(json!({"headers": [{"name": "a", "type": "RegularExpression", "value": pattern}]}));
    let distinct = |name| json!({"name": name, "type": "Distinct"});
    let hash = |by| json!({"loadBalancer": {"type": "ConsistentHash", "consistentHash": by}});
    let probe = |http| json!({"healthCheck": {"active": {"type": "HTTP", "http": http}}});
    let respond = |response| json!({"responseOverride": [{"match": {"statusCodes": [{"value": 500}]}, "response": response}]});
    let page = |name| {
        respond(json!({"body": {"type": "ValueRef", "valueRef": {"kind": "ConfigMap", "name": name}}}))
    };
    vec![
        (regex("(?=a)"), "clientSelectors[0].headers[0].value"),
        (regex("(\\pL{100}){10}"), "clientSelectors[0].headers[0].value"),
        (select(json!({"path": {"type": "RegularExpression", "value": "a)(b"}})), "path.value"),
        (select(json!({"headers": [distinct("a):1%")]})), "headers[0].name"),
        (select(json!({"headers": (["a", "b", "c", "d", "e"].map(distinct))})), "rules[0].clientSelectors"),
        (hash(json!({"type": "Header", "header": {"name": "a\nb"}})), "consistentHash.header.name"),
        (
            hash(
                json!({"type": "Cookie", "cookie": {"name": "a", "ttl": "1s", "attributes": {"b": "\r\n"}}}),
            ),
            "cookie.attributes",
        ),
        (probe(json!({"path": "/a b\n"})), "healthCheck.active.http.path"),
        (probe(json!({"path": "/", "hostname": "a\n"})), "http.hostname"),
        (
            probe(json!({"path": "/", "expectedResponse": {"type": "Text", "text": "é".repeat(1000)}})),
            "http.expectedResponse",
        ),
        (respond(json!({"contentType": "a\nb"})), "response.contentType"),
        (respond(json!({"header": {"set": [{"name": "Host", "value": "a"}]}})), "header.set[0].name"),
        (page("missing"), "body.valueRef"),
        (page("huge"), "response.body"),
    ]
}

#[test]
fn a_bad_policy_costs_only_its_own_routes() {
    Bed::run(async |bed| {
        let mut bystander = Bystander::start(bed).await;
        let site = Site::new(bed, 1).await;
        let [pod, hung] = site.pods().await;
        hung.set_health(HANG, "");
        let huge = json!({"response.body": "x".repeat(65 << 10)});
        let metadata = json!({"namespace": NAMESPACE, "name": "huge"});
        bed.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": huge})).await;
        let mut routes = Vec::new();
        for number in 0..invalid().len() {
            routes.push(site.route(&format!("bad-{number}"), &[&pod], json!({})).await);
        }
        let hanging = site.route("hanging", &[&hung], json!({})).await;
        let envoy = bystander.envoy.clone();
        site.serve_by(&envoy).await;
        hanging.get("/").answers(200).await;
        let mut kept = hanging.get("/").connect().await.expect("Envoy listens");
        let listeners = envoy.stat("listener_manager.listener_modified").await;

        let hang = |timeout| {
            let check = json!({"type": "HTTP", "timeout": timeout, "http": {"path": "/healthz"}});
            let filters = json!({"compressor": [{"type": "Gzip"}], "requestBuffer": {"limit": 1024}});
            let mut spec = json!({"healthCheck": {"active": check}});
            json_patch::merge(&mut spec, &filters);
            policy("hanging", "HTTPRoute", spec)
        };
        // The first makes a new cluster, and the second changes it. The route must work throughout.
        for timeout in ["1h", "59m"] {
            let before = hung.state().probes.len();
            bed.apply(hang(timeout)).await;
            eventually("the cluster to be probed, put in place, and probed again", async || {
                assert_eq!(kept.send(&hanging.get("/")).await.expect("it stays open").status, 200);
                ensure!(hung.state().probes.len() >= before + 2);
                ensure!(envoy.stat("cluster_manager.warming_clusters").await == 0);
                Ok(())
            })
            .await;
        }
        bed.condition(POLICY, &key("hanging"), "Accepted", "True").await;

        for (route, (spec, _)) in routes.iter().zip(invalid()) {
            bed.apply(policy(&route.name, "HTTPRoute", spec)).await;
        }
        for (route, (_, field)) in routes.iter().zip(invalid()) {
            let condition = bed.condition(POLICY, &key(&route.name), "Accepted", "Invalid").await;
            assert!(condition["message"].to_string().contains(&format!("{field}: ")), "{field}: {condition}");
            route.get("/").answers(500).await;
        }

        bystander.edit_lands().await;
        bystander.fresh_envoy_serves().await;

        for route in &routes {
            bed.apply(policy(&route.name, "HTTPRoute", json!({"retry": {}}))).await;
        }
        for route in &routes {
            bed.condition(POLICY, &key(&route.name), "Accepted", "True").await;
            route.get("/").answers(200).await;
        }
        bystander.assert_unharmed().await;
        assert_eq!(envoy.stat("listener_manager.listener_modified").await, listeners);
    });
}
