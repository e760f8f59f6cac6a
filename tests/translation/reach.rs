//! Which addresses a tenant may send to, whatever the order in which their owners are seen.

use berth::{
    api::{Change, pod::PodSet},
    translate::envoy::ResourceKind,
};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, gateway, reference, route, to_app, with_web},
    print,
};

const ROUTE: &str = "HTTPRoute a/app";
const TARGET: &str = "10.0.0.7";

fn metadata(key: &str) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    json!({"namespace": namespace, "name": name})
}

fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn pod(key: &str, address: &str) -> Value {
    json!({"kind": "Pod", "metadata": metadata(key), "status": {"podIPs": [{"ip": address}]}})
}

fn service(key: &str, address: &str) -> Value {
    let spec = json!({"clusterIPs": [address], "ports": [{"name": "http", "port": 80}]});
    json!({"kind": "Service", "metadata": metadata(key), "spec": spec})
}

fn slice(key: &str, port: u16, addresses: &[&str]) -> Value {
    let mut metadata = metadata(key);
    metadata["labels"] = json!({"kubernetes.io/service-name": metadata["name"]});
    let endpoints: Vec<_> = addresses.iter().map(|address| json!({"addresses": [address]})).collect();
    json!({"kind": "EndpointSlice", "metadata": metadata, "ports": [{"name": "http", "port": port}], "endpoints": endpoints})
}

/// In namespace `b`, for namespace `a`.
fn grant(from: &str, to: &str, name: Option<&str>) -> Value {
    let from =
        json!({"group": reference(&format!("{from} a/a")).kind.group(), "kind": from, "namespace": "a"});
    let spec = json!({"from": [from], "to": [{"group": "", "kind": to, "name": name}]});
    json!({"kind": "ReferenceGrant", "metadata": metadata("b/grant"), "spec": spec})
}

fn delete(cluster: &mut Cluster, object: &Value) {
    let [kind, namespace, name] =
        [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
            .map(|it| it.as_str().unwrap());
    cluster.delete(&reference(&format!("{kind} {namespace}/{name}")));
}

/// The route's `ResolvedRefs`, and whether Envoy is told of the text.
fn outcome(cluster: &mut Cluster, text: &str) -> (String, bool) {
    let condition = cluster.settle().condition(ROUTE, "/parents/0", "ResolvedRefs");
    (condition, print::config(cluster.config("a/web")).contains(text))
}

#[test]
fn an_endpoint_is_judged_by_its_addresss_owner_in_every_order_of_events() {
    let theirs = || pod("b/db", TARGET);
    let terminating = |pod| with(pod, json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    let of_fleet = |object| with(object, json!({"metadata": {"labels": {"berth.dev/fleet": "x"}}}));
    let replica = json!({
        "metadata": {"labels": {"app.kubernetes.io/name": "berth"}},
        "spec": {"containers": [{"ports": [{"name": "xds"}]}]},
    });
    let (a_pod, a_service, berths) =
        (Some("is a pod of another"), Some("is a Service of another"), Some("Berth's own"));
    let cases = [
        (vec![pod("a/own", TARGET)], None),
        (vec![theirs()], a_pod),
        (vec![terminating(theirs())], a_pod),
        (vec![with(theirs(), json!({"spec": {"hostNetwork": true}}))], None),
        (vec![with(theirs(), json!({"status": {"phase": "Succeeded"}}))], None),
        (vec![terminating(theirs()), pod("a/own", TARGET)], None),
        (vec![theirs(), terminating(pod("a/own", TARGET))], a_pod),
        (vec![theirs(), grant("HTTPRoute", "Pod", None)], None),
        (vec![theirs(), grant("EndpointSlice", "Pod", Some("db"))], None),
        (vec![theirs(), grant("HTTPRoute", "Pod", Some("other"))], a_pod),
        (vec![theirs(), grant("UDPRoute", "Pod", None)], a_pod),
        (vec![theirs(), grant("HTTPRoute", "Service", None)], a_pod),
        (vec![theirs(), grant("HTTPRoute", "Service", Some("db")), slice("b/db", 8080, &[TARGET])], None),
        (vec![theirs(), grant("HTTPRoute", "Service", Some("db")), slice("b/db", 5432, &[TARGET])], a_pod),
        (vec![theirs(), grant("HTTPRoute", "Service", Some("web")), slice("b/db", 8080, &[TARGET])], a_pod),
        (vec![of_fleet(pod("a/envoy", TARGET))], berths),
        (vec![with(theirs(), replica), grant("HTTPRoute", "Pod", None)], berths),
        (vec![service("b/db", TARGET)], a_service),
        (vec![service("b/db", TARGET), grant("HTTPRoute", "Service", Some("db"))], None),
        (vec![of_fleet(service("a/gateway", TARGET))], berths),
        (vec![service("a/hop", TARGET), slice("a/hop", 80, &["10.0.0.8"]), pod("a/own", "10.0.0.8")], None),
        (
            vec![service("a/hop", TARGET), slice("a/hop", 80, &["10.0.0.8"]), pod("b/db", "10.0.0.8")],
            Some("has endpoints"),
        ),
    ];
    for (number, (mut objects, refusal)) in cases.into_iter().enumerate() {
        let spelling = if number % 2 == 0 { TARGET } else { "::ffff:a00:7" };
        objects.push(slice("a/app", 8080, &[spelling, "192.0.2.1"]));
        let mut cluster = with_web();
        cluster.put(ROUTE, route(to_app()));
        objects.iter().for_each(|object| drop(cluster.apply(object.clone())));
        let expected = outcome(&mut cluster, TARGET);
        match refusal {
            None => assert!(expected.0.starts_with("True") && expected.1, "{number}: {expected:?}"),
            Some(cause) => {
                let start = format!(
                    "False RefNotPermitted: spec.rules[0].backendRefs[0]: endpoint {TARGET} of Service a/app"
                );
                assert!(
                    expected.0.starts_with(&start) && expected.0.contains(cause) && !expected.1,
                    "{number}: {expected:?}"
                );
            }
        }
        assert!(outcome(&mut cluster, "192.0.2.1").1, "{number}: the other endpoint stays");
        for (at, last) in objects.iter().enumerate() {
            let mut fresh = with_web();
            fresh.put(ROUTE, route(to_app()));
            objects.iter().filter(|it| *it != last).for_each(|object| drop(fresh.apply(object.clone())));
            delete(&mut cluster, last);
            assert_eq!(outcome(&mut cluster, TARGET), outcome(&mut fresh, TARGET), "{number} without {at}");
            cluster.apply(last.clone());
            assert_eq!(outcome(&mut cluster, TARGET), expected, "{number} with {at} last");
        }
    }
}

#[test]
fn an_ordinary_endpoint_waits_for_no_pod_and_its_pod_recomputes_nothing() {
    let mut cluster = with_web();
    cluster.put(ROUTE, route(to_app()));
    let effects = cluster.settle().apply(slice("a/app", 8080, &[TARGET]));
    assert!(effects.gateways.is_empty() && effects.endpoints.len() == 1, "{effects:?}");
    assert_eq!(cluster.apply(pod("a/own", TARGET)), Default::default());
    assert_eq!(cluster.delete(&reference("Pod a/own")), Default::default());
}

#[test]
fn a_slice_of_a_namespaces_pod_reviews_the_services_of_all_other_namespaces_and_none_of_its_own() {
    let mut cluster = with_web();
    // Such a pod is refused to its own namespace too, so a review shows for each of these Gateways.
    cluster.apply(with(pod("b/envoy", TARGET), json!({"metadata": {"labels": {"berth.dev/fleet": "x"}}})));
    for namespace in ["a", "b", "b-", "c"] {
        let web = gateway(json!([{"name": "http", "port": 80, "protocol": "HTTP"}]));
        cluster.put(&format!("Gateway {namespace}/web"), web);
        cluster.put(&format!("Service {namespace}/app"), json!({"ports": [{"name": "http", "port": 80}]}));
        cluster.put(&format!("HTTPRoute {namespace}/app"), route(to_app()));
        cluster.apply(slice(&format!("{namespace}/app"), 8080, &[TARGET]));
    }
    let effects = cluster.settle().apply(slice("b/other", 8080, &[TARGET]));
    let mut reviewed: Vec<_> = effects.gateways.iter().map(|key| &*key.namespace).collect();
    reviewed.sort_unstable();
    assert_eq!(reviewed, ["a", "b-", "c"]);
}

#[test]
fn a_pod_that_a_new_list_lacks_gives_up_its_address() {
    let mut cluster = with_web();
    cluster.put(ROUTE, route(to_app()));
    for object in [slice("a/app", 8080, &[TARGET]), pod("b/db", TARGET), pod("b/kept", "10.0.0.8")] {
        cluster.apply(object);
    }
    let mut listed = PodSet::default();
    listed.insert(&"b/kept".parse().unwrap());
    let [gone] = cluster.settle().translator.index().pods_missing_from(&listed).try_into().unwrap();
    assert_eq!(cluster.translator.apply(Change::Deleted(gone)).endpoints.len(), 1);
    assert_eq!(cluster.translator.index().pods_missing_from(&listed), []);
}

#[test]
fn an_external_name_in_the_cluster_is_a_reference_and_no_other_is_searched_for() {
    let (theirs, own, outside) = ("10.0.0.8", "10.0.0.9", "192.0.2.7");
    for (name, granted, leads_to) in [
        ("db.b.svc.cluster.local", false, None),
        ("db.b.svc.cluster.local.", false, None),
        ("db.b.svc", false, None),
        ("db.b", false, None),
        ("berth-xds", false, None),
        ("10-0-0-8.b.pod.cluster.local", true, None),
        ("db-0.db.b.svc.cluster.local", true, None),
        ("10-0-0-8.b.pod", true, None),
        (theirs, true, None),
        ("10.96.0.8", false, None),
        ("10.96.0.8", true, Some("10.96.0.8")),
        ("db.b.svc.cluster.local", true, Some(theirs)),
        ("db.b", true, Some(theirs)),
        ("own", false, Some(own)),
        ("own.a.svc", false, Some(own)),
        ("example.org", false, Some(outside)),
        ("db.b.svc.example.org", false, Some(outside)),
    ] {
        let mut cluster = with_web();
        cluster.put(ROUTE, route(to_app()));
        cluster.look_up = |name| Ok(Vec::from_iter(name.ends_with(".org").then(|| [192, 0, 2, 7].into())));
        cluster.put("Service a/app", json!({"type": "ExternalName", "externalName": name}));
        for (key, address, cluster_ip) in [("b/db", theirs, "10.96.0.8"), ("a/own", own, "10.96.0.9")] {
            for object in [service(key, cluster_ip), slice(key, 80, &[address]), pod(key, address)] {
                cluster.settle().apply(object);
            }
        }
        granted.then(|| cluster.settle().apply(grant("HTTPRoute", "Service", Some("db"))));
        let (condition, is_sent) = outcome(&mut cluster, leads_to.unwrap_or("a/app/80"));
        assert_eq!([condition.starts_with("True"), is_sent], [leads_to.is_some(); 2], "{name}: {condition}");
    }
}

fn to_backend(cluster: &mut Cluster, endpoint: Value) {
    cluster.put("Backend a/api", json!({"endpoints": [endpoint]}));
    let reference = json!({"group": "berth.dev", "kind": "Backend", "name": "api"});
    cluster.put(ROUTE, route(json!([{"backendRefs": [reference]}])));
}

#[test]
fn a_class_says_which_names_and_addresses_a_backend_may_have() {
    let rules = json!({"domains": ["*.example.org", "203-0-113-9.exact.test"], "cidrs": ["10.20.0.0/16", "169.254.0.0/16"]});
    for (host, is_allowed) in [
        ("203-0-113-9.example.org", true),
        ("203-0-113-9.exact.test", true),
        ("10-20-0-1.deep.example.org", true),
        ("10.20.0.1", true),
        ("203-0-113-8.exact.test", false),
        ("203-0-113-9.badexample.org", false),
        ("10-21-0-1.example.org", false),
        ("100-64-0-1.example.org", false),
        ("169-254-7-7.example.org", false),
        ("169.254.7.7", false),
        ("203.0.113.9", false),
    ] {
        let mut cluster = with_web();
        cluster.parameters(json!({"tenants": {"backends": rules}}));
        cluster.look_up = |name| Ok(vec![name.split_once('.').unwrap().0.replace('-', ".").parse().unwrap()]);
        let (endpoint, address) = match host.contains('-') {
            true => (json!({"fqdn": {"hostname": host, "port": 80}}), host.split_once('.').unwrap().0),
            false => (json!({"ip": {"address": host, "port": 80}}), host),
        };
        to_backend(&mut cluster, endpoint);
        let (condition, is_sent) = outcome(&mut cluster, &address.replace('-', "."));
        assert_eq!([condition.starts_with("True"), is_sent], [is_allowed; 2], "{host}: {condition}");
    }
}

#[test]
fn a_gateway_waits_for_a_names_first_answer_and_a_later_one_changes_only_its_endpoints() {
    let mut cluster = with_web();
    cluster.parameters(json!({"tenants": {"backends": {"domains": ["*"]}}}));
    to_backend(&mut cluster, json!({"fqdn": {"hostname": "example.org", "port": 80}}));
    let (web, name) = (reference("Gateway a/web").key, reference("Service a/example.org").key);
    assert_eq!(cluster.resolve(&web).names, [(name.clone(), true)]);
    assert!(cluster.translator.resolved(&web).unwrap().waiting);

    let before = cluster.settle().config("a/web").resources.clone();
    let answer = Ok(vec![[203, 0, 113, 9].into()]);
    assert_eq!(cluster.translator.answer(name.clone(), answer).gateways, std::slice::from_ref(&web));
    cluster.resolve(&web);
    let changed = cluster.config("a/web").resources.iter().filter(|it| !before.contains(it));
    assert_eq!(changed.map(|it| it.kind).collect::<Vec<_>>(), [ResourceKind::Endpoints]);

    cluster.delete(&reference(ROUTE));
    assert_eq!(cluster.resolve(&web).names, [(name, false)]);
}
