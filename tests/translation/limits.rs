//! The limits on one Gateway: older objects keep their place, and the refused are told.

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, gateway, reference, route, to_app, with_web},
    print,
};

fn accepted(cluster: &Cluster, name: &str) -> String {
    cluster.condition(&format!("HTTPRoute a/{name}"), "/parents/0", "Accepted")
}

fn hosted(hostname: &str, rules: Value) -> Value {
    json!({"parentRefs": [{"name": "web"}], "hostnames": [hostname], "rules": rules})
}

fn large(bytes: usize) -> Value {
    let set: Vec<_> =
        (0..bytes / 1000).map(|n| json!({"name": format!("h{n}"), "value": "v".repeat(1000)})).collect();
    let filter = json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": set}});
    json!([{"filters": [filter], "backendRefs": [{"name": "app", "port": 80}]}])
}

#[test]
fn the_newest_route_past_the_limit_is_refused_until_there_is_room() {
    let mut cluster = with_web();
    cluster.parameters(json!({"limits": {"routesPerGateway": 2}}));
    cluster.put(
        "HTTPRoute b/not-allowed",
        json!({"parentRefs": [{"namespace": "a", "name": "web"}], "rules": to_app()}),
    );
    for name in ["z", "y", "x"] {
        cluster.put(&format!("HTTPRoute a/{name}"), route(to_app()));
    }
    assert!(accepted(cluster.settle(), "y").starts_with("True"));
    assert!(accepted(&cluster, "x").starts_with("False TooManyRoutes: The Gateway has 2 other routes"));
    assert_eq!(cluster.status("Gateway a/web")["listeners"][0]["attachedRoutes"], 2);
    assert!(!print::config(cluster.config("a/web")).contains("httproute/a/x"));

    cluster.delete(&reference("HTTPRoute a/z"));
    assert!(accepted(cluster.settle(), "x").starts_with("True"));
}

#[test]
fn a_route_that_is_too_large_does_not_keep_out_a_newer_one_that_fits() {
    let mut cluster = with_web();
    cluster.parameters(json!({"limits": {"configBytesPerGateway": 65536}}));
    cluster.put("HTTPRoute a/huge", route(large(70_000)));
    cluster.put("HTTPRoute a/small", hosted("a.org", large(30_000)));
    assert!(accepted(cluster.settle(), "huge").starts_with("False ConfigurationTooLarge"));
    assert!(accepted(&cluster, "small").starts_with("True"));
}

#[test]
fn the_size_limit_counts_a_catch_all_route_under_every_hostname_that_repeats_it() {
    const LIMIT: usize = 200_000;
    for catch_all_first in [true, false] {
        let mut cluster = with_web();
        cluster.parameters(json!({"limits": {"configBytesPerGateway": LIMIT}}));
        let mut routes: Vec<_> =
            (0..40).map(|n| (format!("host-{n}"), hosted(&format!("h{n}.org"), to_app()))).collect();
        routes.insert(if catch_all_first { 0 } else { 40 }, ("all".into(), route(large(10_000))));
        for (name, spec) in &routes {
            cluster.put(&format!("HTTPRoute a/{name}"), spec.clone());
        }
        assert!(accepted(cluster.settle(), &routes[10].0).starts_with("True"));
        assert!(accepted(&cluster, &routes[40].0).starts_with("False ConfigurationTooLarge"));
        let bytes: usize = cluster.config("a/web").resources.iter().map(|resource| resource.body.len()).sum();
        assert!(bytes <= LIMIT && (bytes > LIMIT / 2 || !catch_all_first), "{bytes}");
    }
}

#[test]
fn listeners_past_the_size_limit_are_refused_newest_first() {
    let mut cluster = Cluster::new();
    cluster.parameters(json!({"limits": {"configBytesPerGateway": 65536}}));
    let listeners =
        |n| json!([{"name": "http", "port": 80, "protocol": "HTTP", "hostname": format!("h{n}.org")}]);
    let mut web = gateway(listeners(0));
    web["allowedListeners"] = json!({"namespaces": {"from": "Same"}});
    cluster.put("Gateway a/web", web);
    for n in 1..=20 {
        cluster.put(
            &format!("ListenerSet a/set-{n}"),
            json!({"parentRef": {"name": "web"}, "listeners": listeners(n)}),
        );
    }
    assert!(
        cluster.settle().condition("ListenerSet a/set-9", "/listeners/0", "Accepted").starts_with("True")
    );
    assert!(
        cluster
            .condition("ListenerSet a/set-20", "/listeners/0", "Accepted")
            .starts_with("False TooManyListeners")
    );
}
