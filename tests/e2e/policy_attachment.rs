//! Which policy a request meets, and what the API server is told. `tests/translation/policies.rs` has the whole table.

use berth_testbed::{Bed, Value, gateway, http_route, json};

use crate::manual::example;

const KIND: &str = "BackendTrafficPolicy";
const GROUP: &str = "gateway.networking.k8s.io";

/// Answers every request with a status of its own, by which the test knows it.
fn answering(status: u16, kind: &str, name: &str, section: Option<&str>) -> Value {
    let mut target = json!({"group": GROUP, "kind": kind, "name": name});
    section.inspect(|section| target["sectionName"] = (*section).into());
    json!({
        "apiVersion": "berth.dev/v1alpha1", "kind": KIND, "metadata": {"namespace": "a", "name": format!("p{status}")},
        "spec": {"targetRefs": [target], "faultInjection": {"abort": {"httpStatus": status}}},
    })
}

#[test]
fn the_most_specific_policy_answers_and_each_is_told_what_became_of_it() {
    Bed::run(async |bed| {
        bed.class("berth", json!({})).await;
        bed.start_replicas(1).await;
        precedence(bed).await;
    });
}

async fn precedence(bed: &Bed) {
    bed.backend("a/web").await;
    let mut route = http_route("a/web", "web", "web");
    let mut named = route["spec"]["rules"][0].clone();
    (named["name"], named["matches"]) = (json!("admin"), json!([{"path": {"value": "/admin"}}]));
    route["spec"]["rules"] = json!([route["spec"]["rules"][0], named]);
    route["spec"]["parentRefs"] = json!([{"name": "web"}, {"name": "other"}]);
    for object in [route, gateway("a/web", "berth", &[80, 81]), gateway("a/other", "berth", &[80])] {
        bed.apply(object).await;
    }
    bed.tenant("manual/web", "berth").await;
    let envoy = bed.start_envoy("berth:0").await;
    let mut requests = Vec::new();
    for (gateway, port, path) in
        [("a/web", 80, "/admin"), ("a/web", 80, "/"), ("a/web", 81, "/"), ("a/other", 80, "/")]
    {
        requests.push(envoy.request(bed.target_port(gateway, port).await).path(path));
    }
    let answers = async |statuses: [u16; 4]| {
        for (request, status) in requests.iter().zip(statuses) {
            request.answers(status).await;
        }
    };
    let mut connection = requests[1].connect().await.expect("a connection");
    let listeners = envoy.stat("listener_manager.listener_modified").await;

    for (policy, statuses) in [
        (answering(410, "Gateway", "web", None), [410, 410, 410, 200]),
        (answering(411, "Gateway", "web", Some("http-80")), [411, 411, 410, 200]),
        (answering(412, "HTTPRoute", "web", None), [412, 412, 412, 412]),
        (answering(413, "HTTPRoute", "web", Some("admin")), [413, 412, 412, 412]),
        (answering(414, "HTTPRoute", "web", Some("admin")), [413, 412, 412, 412]),
        (answering(415, "HTTPRoute", "typo", None), [413, 412, 412, 412]),
    ] {
        bed.apply(policy).await;
        answers(statuses).await;
    }
    bed.condition(KIND, "a/p414", "Accepted", "Conflicted").await;
    bed.condition(KIND, "a/p415", "Accepted", "TargetNotFound").await;
    let overridden = bed.condition(KIND, "a/p410", "Overridden", "True").await;
    assert!(
        overridden["message"].as_str().is_some_and(|text| text.ends_with(": a/p411, a/p412")),
        "{overridden}"
    );
    bed.at_rest().await;

    for (winner, statuses) in [
        ("a/p413", [414, 412, 412, 412]),
        ("a/p412", [414, 411, 410, 200]),
        ("a/p414", [411, 411, 410, 200]),
        ("a/p411", [410, 410, 410, 200]),
    ] {
        bed.delete(KIND, winner).await;
        answers(statuses).await;
    }
    let alone = |policy: &Value| !policy["status"].to_string().contains("Overridden");
    bed.until(KIND, "a/p410", "to be overridden no more", alone).await;
    assert_eq!(connection.send(&requests[1]).await.expect("the same connection").status, 410);
    assert_eq!(envoy.stat("listener_manager.listener_modified").await, listeners);

    let request = envoy.request(bed.target_port("manual/web", 80).await);
    for name in ["defaults", "drill"] {
        bed.apply(example("attachment.md", name, "manual")).await;
    }
    bed.condition(KIND, "manual/defaults", "Accepted", "True").await;
    request.answers(200).await;
    bed.patch("HTTPRoute", "manual/web", json!({"metadata": {"labels": {"drill": "on"}}})).await;
    request.answers(503).await;
    bed.delete(KIND, "manual/drill").await;
    request.answers(200).await;

    let mut enforced = example("attachment.md", "office-only", "manual");
    bed.apply(&enforced).await;
    enforced["metadata"]["name"] = "open".into();
    enforced["spec"]["targetRefs"][0]["kind"] = "HTTPRoute".into();
    enforced["spec"]["authorization"] = json!({"defaultAction": "Allow"});
    let refusal = format!("{:#}", bed.try_apply(&enforced).await.expect_err("a route cannot enforce"));
    assert!(refusal.contains("enforced cannot be set on a policy that targets a route"), "{refusal}");
    enforced["spec"]["enforced"] = false.into();
    bed.apply(&enforced).await;
    bed.condition("SecurityPolicy", "manual/open", "Accepted", "True").await;
    request.answers(403).await;
    bed.patch("SecurityPolicy", "manual/office-only", json!({"spec": {"enforced": false}})).await;
    request.answers(200).await;
}
