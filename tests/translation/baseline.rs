//! Defaults and enforced values, of a class and of a Gateway, and what a guest's policy cannot do to a port.

use std::{sync::Arc, time::Duration};

use berth::{tools::explain, translate::model::http::HeaderAction};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, gateway, reference, route, to_app, with_web},
    policies::{
        CLIENT, SECURITY, TRAFFIC, attach, clients, in_force, levels, listeners, rule, shared_ports, target,
        told,
    },
};

const CLASS: &str = "GatewayClass berth";

fn enforced(mut spec: Value) -> Value {
    spec["enforced"] = true.into();
    spec
}

fn timeout(field: &str, time: &str) -> Value {
    json!({"timeout": {"http": {field: time}}})
}

/// Each value in force for a request to Gateway `a/web`, as `FIELD=VALUE POLICY`.
fn values(cluster: &Cluster, url: &str) -> Vec<String> {
    let (key, request) = ("a/web".parse().unwrap(), explain::Request::new(url, "GET", &[]).unwrap());
    let translator = &cluster.translator;
    let report =
        json!(explain::explain(translator.index(), &key, translator.resolved(&key).unwrap(), &request));
    let of_policy = |policy: &Value| -> Vec<_> {
        let line = |(field, value)| format!("{field}={value} {}", policy["name"]).replace('"', "");
        policy["values"].as_object().unwrap().iter().map(line).collect()
    };
    let mut all: Vec<_> = report["policies"].as_array().unwrap().iter().flat_map(of_policy).collect();
    all.sort();
    all
}

#[test]
fn each_value_comes_from_the_outermost_enforced_policy_or_the_most_specific_or_the_innermost_defaults() {
    let mut cluster = levels();
    let http = |fields: &[&str], time: &str| json!({"timeout": {"http": fields.iter().map(|field| (*field, time)).collect::<Value>()}});
    let all = [
        "requestTimeout",
        "maxStreamDuration",
        "streamIdleTimeout",
        "connectionIdleTimeout",
        "maxConnectionDuration",
    ];
    let mut owners_defaults = http(&all[..4], "4s");
    owners_defaults["defaults"] = true.into();
    for (key, to, spec) in [
        ("berth/defaults", CLASS, http(&all, "5s")),
        ("a/defaults", "Gateway web", owners_defaults),
        ("a/replaced", "Gateway web", json!({"tcpKeepalive": {}})),
        ("a/own", "HTTPRoute app", http(&all[..3], "3s")),
        ("a/enforced", "Gateway web", enforced(http(&all[..2], "2s"))),
        ("berth/enforced", CLASS, enforced(http(&all[..1], "1s"))),
    ] {
        attach(&mut cluster, TRAFFIC, key, to, spec);
        assert!(told(&cluster, TRAFFIC, key, "Accepted").starts_with("True"), "{key}");
    }
    assert_eq!(
        values(&cluster, "http://x.org/"),
        [
            "timeout.http.connectionIdleTimeout=4s a/defaults",
            "timeout.http.maxConnectionDuration=5s berth/defaults",
            "timeout.http.maxStreamDuration=2s a/enforced",
            "timeout.http.requestTimeout=1s berth/enforced",
            "timeout.http.streamIdleTimeout=3s a/own",
        ]
    );
    let overridden = cluster.condition("BackendTrafficPolicy a/own", "/ancestors/1", "Overridden");
    assert!(overridden.ends_with("some of its values: a/enforced, berth/enforced"), "{overridden}");
    assert_eq!(
        cluster.status("BackendTrafficPolicy berth/defaults")["ancestors"].as_array().unwrap().len(),
        1
    );

    attach(&mut cluster, TRAFFIC, "a/enforced", "Gateway web", enforced(json!({"nonsense": 1})));
    assert!(rule(&cluster, "a/web", 80, 0).destinations.is_empty());
    assert!(told(&cluster, TRAFFIC, "a/enforced", "Accepted").starts_with("False Invalid"));
    assert!(cluster.condition("BackendTrafficPolicy a/own", "/ancestors/1", "Accepted").starts_with("True"));
}

#[test]
fn a_rules_own_timeout_beats_a_default_and_yields_to_an_enforced_one() {
    let mut cluster = with_web();
    let mut rules = to_app();
    rules[0]["timeouts"] = json!({"request": "9s"});
    cluster.put("HTTPRoute a/app", route(rules));
    attach(&mut cluster, TRAFFIC, "berth/p", CLASS, timeout("requestTimeout", "1s"));
    assert_eq!(rule(&cluster, "a/web", 80, 0).request_timeout, Some(Duration::from_secs(9)));
    attach(&mut cluster, TRAFFIC, "berth/p", CLASS, enforced(timeout("requestTimeout", "1s")));
    assert_eq!(rule(&cluster, "a/web", 80, 0).request_timeout, None);
}

#[test]
fn no_spelling_gets_round_an_enforced_client_setting_and_no_valid_policy_is_closed_by_one() {
    let mut cluster = shared_ports();
    let hsts = json!({"set": [{"name": "Strict-Transport-Security", "value": "max-age=9"}]});
    let floor = json!({"tls": {"minVersion": "1.2"}, "enableProxyProtocol": false, "headers": {"lateResponseHeaders": hsts}});
    attach(&mut cluster, CLIENT, "berth/floor", CLASS, enforced(floor));
    let edits = json!({
        "set": [{"name": "x-own", "value": "1"}], "add": [{"name": "strict-transport-security", "value": "max-age=0"}],
        "remove": ["STRICT-TRANSPORT-SECURITY"],
    });
    for (tls, expected) in [
        (json!({"minVersion": "1.0"}), "1.2 berth/floor"),
        (json!({"minVersion": "Auto"}), "1.2 berth/floor"),
        (json!({"minVersion": "1.3"}), "1.3 a/own"),
        (json!({"minVersion": "1.0", "maxVersion": "1.1"}), "1.2 berth/floor"),
    ] {
        let own = json!({"tls": tls, "proxyProtocol": {}, "headers": {"lateResponseHeaders": edits}});
        attach(&mut cluster, CLIENT, "a/own", "Gateway web", own);
        assert_eq!(
            values(&cluster, "https://x.org/"),
            [
                "enableProxyProtocol=false berth/floor",
                "headers.lateResponseHeaders.set[Strict-Transport-Security]= berth/floor",
                "headers.lateResponseHeaders.set[x-own]= a/own",
                &format!("tls.minVersion={expected}"),
            ]
        );
        let late = &listeners(&cluster, "a/web", 443)[0].client.as_ref().unwrap().http.headers.late.always;
        assert!(late.len() == 2 && late.iter().all(|edit| matches!(edit.action, HeaderAction::Set(_))));
    }
    attach(&mut cluster, CLIENT, "a/own", "Gateway web", json!({"tls": {"ciphers": ["RC4-MD5"]}}));
    assert_eq!(clients(&cluster, 443), [""; 0], "a mistake of its own still closes its listeners");
}

#[test]
fn a_classes_guards_stay_beside_a_tenants_and_no_default_loosens_one() {
    let mut cluster = levels();
    let denying = |method: &str| json!({"action": "Deny", "principal": {"clientCIDRs": ["0.0.0.0/0"]}, "operation": {"methods": [method]}});
    let rules = |method| json!({"authorization": {"defaultAction": "Allow", "rules": [denying(method)]}});
    attach(&mut cluster, SECURITY, "berth/floor", CLASS, enforced(rules("TRACE")));
    attach(&mut cluster, SECURITY, "berth/usual", CLASS, rules("PUT"));
    assert_eq!(in_force(rule(&cluster, "a/web", 80, 0)), "class:berth/floor class:berth/usual");
    attach(&mut cluster, SECURITY, "a/floor", "Gateway web", enforced(rules("POST")));
    assert_eq!(in_force(rule(&cluster, "a/web", 80, 0)), "class:berth/floor a/floor class:berth/usual");
    for (own, allows_the_rest) in
        [(json!({}), true), (json!({"authorization": {"rules": [denying("GET")]}}), false)]
    {
        attach(&mut cluster, SECURITY, "a/own", "HTTPRoute app", own);
        let rule = rule(&cluster, "a/web", 80, 0);
        assert_eq!(in_force(rule), "class:berth/floor a/floor a/own");
        assert_eq!(
            rule.policies.security[2].authorization.as_ref().unwrap().allows_the_rest,
            allows_the_rest
        );
    }
}

#[test]
fn a_default_guard_that_a_tcp_route_cannot_have_closes_it_until_its_own_policy_says_whom_to_admit() {
    let mut cluster = with_web();
    cluster.put("Gateway a/web", gateway(json!([{"name": "tcp", "port": 80, "protocol": "TCP"}])));
    cluster.put("TCPRoute a/app", route(to_app()));
    let external = json!({"extAuth": {"http": {"backendRefs": [{"name": "auth", "port": 80}]}}});
    cluster.put("Service berth/auth", json!({"ports": [{"port": 80}]}));
    attach(&mut cluster, SECURITY, "berth/login", CLASS, external);
    let shares = |cluster: &Cluster| listeners(cluster, "a/web", 80)[0].routes[0].shares().len();
    assert_eq!(shares(&cluster), 0);
    attach(&mut cluster, SECURITY, "a/open", "TCPRoute app", json!({}));
    assert_eq!(shares(&cluster), 1);
}

#[test]
fn a_tenants_policy_for_the_class_is_refused_and_resolves_no_gateway() {
    let mut cluster = levels();
    let effects =
        cluster.put("SecurityPolicy a/p", enforced(json!({"targetRef": target(CLASS), "authorization": {}})));
    assert_eq!(effects.gateways, []);
    assert_eq!(
        told(cluster.settle(), SECURITY, "a/p", "Accepted"),
        "False Invalid: spec.targetRefs: only a policy in namespace berth may target a GatewayClass"
    );
    assert_eq!(in_force(rule(&cluster, "a/web", 80, 0)), "");
}

#[test]
fn a_guard_that_has_never_been_valid_closes_only_the_gateways_that_come_after_it() {
    let mut cluster = levels();
    attach(
        &mut cluster,
        SECURITY,
        "berth/login",
        CLASS,
        enforced(json!({"basicAuth": {"users": {"name": "none"}}})),
    );
    attach(&mut cluster, TRAFFIC, "berth/typo", CLASS, json!({"nonsense": 1}));
    assert!(told(&cluster, TRAFFIC, "berth/typo", "Accepted").ends_with("so it changes nothing"));
    assert!(told(&cluster, SECURITY, "berth/login", "Accepted").contains("Secret berth/none does not exist"));
    cluster.put("Gateway b/web", gateway(json!([{"name": "http", "port": 80, "protocol": "HTTP"}])));
    cluster.put("Service b/app", json!({"ports": [{"port": 80}]}));
    cluster.put("HTTPRoute b/app", route(to_app()));
    let served =
        |cluster: &Cluster| ["a/web", "b/web"].map(|key| rule(cluster, key, 80, 0).destinations.len());
    assert_eq!(served(cluster.settle()), [1, 0]);
    cluster.delete(&reference("SecurityPolicy berth/login"));
    assert_eq!(served(cluster.settle()), [1, 1]);
}

#[test]
fn an_edit_of_a_classes_policy_resolves_each_of_5000_gateways_once_and_they_share_its_model() {
    const GATEWAYS: usize = 5000;
    let mut cluster = Cluster::new();
    for at in 0..GATEWAYS {
        cluster.put(
            &format!("Gateway t{at}/web"),
            gateway(json!([{"name": "http", "port": 80, "protocol": "HTTP"}])),
        );
    }
    cluster.settle();
    let spec = json!({"targetRef": target(CLASS), "tls": {"minVersion": "1.3"}});
    let edit = cluster.put("ClientTrafficPolicy berth/p", spec);
    assert_eq!((edit.gateways.len(), edit.statuses.len()), (GATEWAYS, 2));
    for key in &edit.gateways {
        let effects = cluster.translator.resolve(key, None);
        assert!(
            effects.gateways.is_empty() && effects.statuses.iter().all(|it| it.key == *key),
            "{effects:?}"
        );
    }
    let [first, last] =
        ["t0/web", "t4999/web"].map(|key| listeners(&cluster, key, 80)[0].client.clone().unwrap());
    assert!(Arc::ptr_eq(&first, &last));
}

/// The oldest ListenerSet is `b/set`, the other is `c/set`, and the Gateway has no listener on their ports.
#[test]
fn no_policy_of_the_oldest_guest_changes_what_another_guest_gets_on_its_ports() {
    let mut cluster = shared_ports();
    let mut web = cluster.objects[&reference("Gateway a/web")].clone();
    web["spec"]["listeners"] = json!([{"name": "own", "port": 8080, "protocol": "HTTP"}]);
    cluster.apply(web);
    for name in ["Secret b/tls", "ListenerSet b/set"] {
        let mut copy = cluster.objects[&reference(name)]
            .to_string()
            .replace("z.org", "zz.org")
            .parse::<Value>()
            .unwrap();
        copy["metadata"] = json!({"namespace": "c", "name": copy["metadata"]["name"]});
        cluster.apply(copy);
    }
    attach(&mut cluster, CLIENT, "a/all", "Gateway web", json!({"tcpKeepalive": {"probes": 3}}));
    let neighbour = |cluster: &Cluster| [80, 443].map(|port| listeners(cluster, "a/web", port)[1].clone());
    let before = neighbour(&cluster);
    assert!(before.iter().all(|listener| listener.socket.keepalive.is_some()));
    for (section, spec) in [
        ("z", json!({"proxyProtocol": {}})),
        ("z", json!({"healthCheck": {"path": "/"}})),
        ("z", enforced(timeout("idleTimeout", "1ms"))),
        ("zs", json!({"proxyProtocol": {}})),
        ("zs", enforced(json!({"enableProxyProtocol": true}))),
        ("zs", json!({"defaults": true, "tcpKeepalive": {"probes": 1}})),
        ("zs", json!({"connection": {"bufferLimit": "16Mi"}})),
        ("zs", json!({"timeout": {"tcp": {"connectionInspectionTimeout": "1ms"}}})),
        ("zs", json!({"http2": {"initialStreamWindowSize": "2Mi"}})),
        ("zs", json!({"headers": {"maxRequestHeaderLimit": "256Ki"}})),
    ] {
        let is_overruled = spec["defaults"] == true;
        attach(&mut cluster, CLIENT, "b/p", &format!("ListenerSet set {section}"), spec.clone());
        assert_eq!(neighbour(&cluster), before, "{spec}");
        // The Gateway's own value is above a default.
        let verdict = if is_overruled { "True" } else { "False Conflicted" };
        assert!(told(&cluster, CLIENT, "b/p", "Accepted").starts_with(verdict), "{spec}");
        assert!(told(&cluster, CLIENT, "a/all", "Accepted").starts_with("True"), "{spec}");
        let http = &listeners(&cluster, "a/web", 443)[0].client.as_ref().unwrap().http;
        assert!(http.http2.stream_window <= Some(64 << 10) && http.headers.max_kib <= Some(60), "{spec}");
    }
}

#[test]
fn a_guests_mirror_has_a_cluster_of_its_own_whose_requests_its_route_pays_for() {
    let (mut cluster, key) = (levels(), "a/web".parse().unwrap());
    let mut rules = to_app();
    rules[0]["filters"] =
        json!([{"type": "RequestMirror", "requestMirror": {"backendRef": {"name": "app", "port": 80}}}]);
    cluster.put("Service b/app", json!({"ports": [{"port": 80}]}));
    for (namespace, is_guest) in [("a", false), ("b", true)] {
        let before = cluster.settle().translator.memory_of(&key);
        let mirroring = json!({"parentRefs": [{"name": "web", "namespace": "a"}], "rules": rules});
        cluster.put(&format!("HTTPRoute {namespace}/mirror"), mirroring);
        assert_eq!(cluster.settle().translator.memory_of(&key) > before + (10 << 20), is_guest);
        let bounded = format!("a/web/mirror-http/{namespace}/app/80/mirror");
        assert_eq!(cluster.config("a/web").resources.iter().any(|each| *each.name == *bounded), is_guest);
    }
}
