//! A guard that cannot be applied closes what it names. `tests/e2e/tenancy/guards.rs` asks a real Envoy.

use berth::{
    api::Kind,
    tools::explain::{self, Answer},
};
use berth_testbed::Authority;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, gateway, reference, with_web},
    print,
};

const SERVED: &str = "served";
const GUARDED: &str = "guarded";

/// Gateway `a/web` admits every namespace. `a` and `b` have a Service `app`, and `a` a Secret `users`.
fn site() -> Cluster {
    let mut cluster = with_web();
    cluster.put("Gateway a/web", gateway(json!([listener("http", 80, None)])));
    cluster.put("Service b/app", json!({"ports": [{"name": "http", "port": 80}]}));
    for namespace in ["a", "b"] {
        cluster.apply(json!({
            "kind": "EndpointSlice",
            "metadata": {"namespace": namespace, "name": "app", "labels": {"kubernetes.io/service-name": "app"}},
            "ports": [{"name": "http", "port": 8080}], "endpoints": [{"addresses": ["192.0.2.1"]}],
        }));
    }
    let users = json!({".htpasswd": "ann:{SHA}hunter2hunter2hunter2hunAAA="});
    cluster.apply(
        json!({"kind": "Secret", "metadata": {"namespace": "a", "name": "users"}, "stringData": users}),
    );
    cluster
}

fn listener(name: &str, port: u16, hostname: Option<&str>) -> Value {
    let all = json!({"namespaces": {"from": "All"}});
    json!({"name": name, "port": port, "protocol": "HTTP", "hostname": hostname, "allowedRoutes": all})
}

fn rule(name: &str, r#match: Value) -> Value {
    json!({"name": name, "matches": [r#match], "backendRefs": [{"name": "app", "port": 80}]})
}

fn prefix(path: &str) -> Value {
    json!({"path": {"value": path}})
}

fn regex(pattern: &str) -> Value {
    json!({"path": {"type": "RegularExpression", "value": pattern}})
}

fn route(rules: &[Value]) -> Value {
    json!({"parentRefs": [{"namespace": "a", "name": "web"}], "rules": rules})
}

/// The target is `KIND NAME` or `KIND NAME SECTION`.
fn aimed(target: &str, mut spec: Value) -> Value {
    let parts: Vec<_> = target.split(' ').collect();
    spec["targetRefs"] = json!([{"kind": parts[0], "name": parts[1], "sectionName": parts.get(2)}]);
    spec
}

fn basic() -> Value {
    json!({"basicAuth": {"users": {"name": "users"}}})
}

fn cors(origin: &str) -> Value {
    json!({"cors": {"allowOrigins": [origin]}})
}

fn put_foreign(cluster: &mut Cluster, kind: Kind, key: &str, spec: Value) {
    let (namespace, name) = key.split_once('/').unwrap();
    let metadata = json!({"namespace": namespace, "name": name});
    cluster.apply(
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec}),
    );
}

/// [`SERVED`], [`GUARDED`], a status, or `closed`.
fn ask(cluster: &mut Cluster, url: &str, headers: &[&str]) -> String {
    let url = if url.starts_with('/') { format!("http://x.org{url}") } else { url.into() };
    let headers: Vec<_> = headers.iter().map(ToString::to_string).collect();
    let (key, request) = ("a/web".parse().unwrap(), explain::Request::new(&url, "GET", &headers).unwrap());
    let translator = &cluster.settle().translator;
    let found = explain::explain(translator.index(), &key, translator.resolved(&key).unwrap(), &request);
    match found.answer {
        Answer::Forwarded { .. } if found.notes.iter().any(|note| note.contains("must")) => GUARDED.into(),
        Answer::Forwarded { .. } => SERVED.into(),
        Answer::Responded { status, .. } => status.to_string(),
        _ => "closed".into(),
    }
}

fn answers<const N: usize>(cluster: &mut Cluster, urls: [&str; N]) -> [String; N] {
    urls.map(|url| ask(cluster, url, &[]))
}

#[track_caller]
fn assert_told(cluster: &Cluster, object: &str, start: &str) {
    let told = match object.contains("Route ") {
        true => cluster.condition(object, "/parents/0", berth::base::names::GUARDS_CONDITION),
        false => cluster.condition(object, "/ancestors/0", "Accepted"),
    };
    assert!(told.starts_with(start) && told.is_empty() == start.is_empty(), "{object}: {told}");
}

#[test]
fn a_policy_with_only_cors_keeps_the_guards_that_it_inherits() {
    let mut cluster = site();
    cluster.put("HTTPRoute a/app", route(&[rule("all", prefix("/"))]));
    cluster.put("SecurityPolicy a/login", aimed("Gateway web", basic()));
    let mut enforced = cors("https://a.org");
    enforced["enforced"] = true.into();
    for (target, spec, answer) in [
        ("HTTPRoute app", cors("https://a.org"), GUARDED),
        ("Gateway web http", cors("https://a.org"), GUARDED),
        ("Gateway web http", enforced, GUARDED),
        ("HTTPRoute app", json!({}), SERVED),
    ] {
        cluster.put("SecurityPolicy a/own", aimed(target, spec.clone()));
        assert_eq!(answers(&mut cluster, ["/"]), [answer], "{target} {spec}");
        assert_told(&cluster, "SecurityPolicy a/own", "True");
    }
    cluster.put("SecurityPolicy a/own", aimed("HTTPRoute app", cors("https://a.org")));
    cluster.put("SecurityPolicy a/login", aimed("Gateway web gone", basic()));
    assert_eq!(answers(&mut cluster, ["/"]), ["500"]);
}

#[test]
fn policies_on_one_target_all_apply_unless_their_guards_differ() {
    let mut cluster = site();
    cluster.put("HTTPRoute a/app", route(&[rule("all", prefix("/app"))]));
    cluster.put("HTTPRoute a/other", route(&[rule("all", prefix("/other"))]));
    let put = |cluster: &mut Cluster, name: &str, spec| {
        cluster.put(&format!("SecurityPolicy a/{name}"), aimed("HTTPRoute app", spec));
        answers(cluster, ["/app", "/other"])
    };
    assert_eq!(put(&mut cluster, "first", cors("https://a.org")), [SERVED, SERVED]);
    assert_eq!(put(&mut cluster, "second", basic()), [GUARDED, SERVED]);
    assert_eq!(put(&mut cluster, "third", basic()), [GUARDED, SERVED]);
    ["first", "second", "third"]
        .iter()
        .for_each(|it| assert_told(&cluster, &format!("SecurityPolicy a/{it}"), "True"));

    assert_eq!(put(&mut cluster, "third", cors("https://b.org")), [GUARDED, SERVED]);
    assert_told(
        &cluster,
        "SecurityPolicy a/third",
        "False Conflicted: spec.cors: SecurityPolicy a/first is older",
    );
    assert_told(&cluster, "HTTPRoute a/app", "");

    assert_eq!(
        put(&mut cluster, "third", json!({"basicAuth": {"users": {"name": "others"}}})),
        ["500", SERVED]
    );
    assert_told(&cluster, "SecurityPolicy a/second", "False Conflicted: spec.basicAuth");
    assert_told(&cluster, "HTTPRoute a/app", "False Conflicted");

    assert_eq!(put(&mut cluster, "third", json!({"oidc": {}})), ["500", SERVED]);
    assert_told(&cluster, "SecurityPolicy a/third", "False Invalid: spec.oidc");
    assert_told(&cluster, "SecurityPolicy a/first", "False Invalid: SecurityPolicy a/third is not valid");

    put(&mut cluster, "third", json!({}));
    (4..=16).for_each(|n| assert_eq!(put(&mut cluster, &n.to_string(), json!({})), [GUARDED, SERVED]));
    assert_eq!(put(&mut cluster, "last", json!({"authorization": {}})), ["500", SERVED]);
    assert_told(&cluster, "SecurityPolicy a/last", "False Conflicted: HTTPRoute a/app has 16 older");
}

#[test]
fn a_peer_that_merges_does_not_loosen_the_guard_of_one_that_does_not() {
    let mut cluster = site();
    cluster.put("HTTPRoute a/app", route(&[rule("all", prefix("/"))]));
    cluster.put(
        "SecurityPolicy a/lax",
        aimed("Gateway web", json!({"authorization": {"defaultAction": "Allow"}})),
    );
    cluster.put("SecurityPolicy a/merging", aimed("HTTPRoute app", json!({"mergeType": "JSONMerge"})));
    cluster.put("SecurityPolicy a/strict", aimed("HTTPRoute app", json!({"authorization": {}})));
    let resolved = cluster.settle().translator.resolved(&"a/web".parse().unwrap()).unwrap();
    let layer =
        &resolved.model.ports.values().next().unwrap()[0].routes[0].entries()[0].rule.policies.security[0];
    assert_eq!(&*layer.name, "a/merging,a/strict+a/lax");
    assert!(!layer.authorization.as_ref().unwrap().allows_the_rest);
}

#[test]
fn an_enforced_policy_holds_beside_an_older_one_and_its_conflict_cannot_be_overridden() {
    let mut cluster = site();
    cluster.put("HTTPRoute b/app", route(&[rule("all", prefix("/"))]));
    cluster.put("SecurityPolicy b/own", aimed("HTTPRoute app", json!({})));
    cluster.put("SecurityPolicy a/old", aimed("Gateway web", cors("https://a.org")));
    let enforced = |secret| json!({"enforced": true, "basicAuth": {"users": {"name": secret}}});
    cluster.put("SecurityPolicy a/floor", aimed("Gateway web", enforced("users")));
    assert_eq!(answers(&mut cluster, ["/"]), [GUARDED]);
    cluster.put("SecurityPolicy a/rival", aimed("Gateway web", enforced("others")));
    assert_eq!(answers(&mut cluster, ["/"]), ["500"]);
    cluster.put("SecurityPolicy a/rival", aimed("Gateway web renamed", enforced("users")));
    assert_eq!(answers(&mut cluster, ["/"]), ["500"]);
    assert_told(
        &cluster,
        "HTTPRoute b/app",
        "False TargetNotFound: SecurityPolicy a/rival cannot be applied",
    );
}

#[test]
fn a_guard_whose_section_is_gone_closes_every_section_that_it_does_not_hold() {
    let mut cluster = site();
    let rules = |admin| {
        route(&[rule(admin, prefix("/admin")), rule("api", prefix("/api")), rule("rest", prefix("/"))])
    };
    let mut guard = aimed("HTTPRoute app admin", basic());
    guard["targetRefs"]
        .as_array_mut()
        .unwrap()
        .push(json!({"kind": "HTTPRoute", "name": "app", "sectionName": "api"}));
    cluster.put("SecurityPolicy a/guard", guard);
    cluster.put("SecurityPolicy a/cors", aimed("HTTPRoute app staff", cors("https://a.org")));
    cluster.put("HTTPRoute a/app", rules("admin"));
    assert_eq!(answers(&mut cluster, ["/admin", "/api", "/"]), [GUARDED, GUARDED, SERVED]);
    cluster.put("HTTPRoute a/app", rules("staff"));
    assert_eq!(answers(&mut cluster, ["/admin", "/api", "/"]), ["500", GUARDED, "500"]);
    assert_told(&cluster, "SecurityPolicy a/guard", "False TargetNotFound");
}

#[test]
fn the_requests_of_an_invalid_match_are_refused_only_where_it_is_guarded_and_only_as_far_as_it_reaches() {
    let mut cluster = site();
    cluster.put("HTTPRoute a/rest", route(&[rule("all", prefix("/")), rule("deep", prefix("/admin/users"))]));
    cluster.put("HTTPRoute a/app", route(&[rule("admin", regex("/admin/(?!public).*"))]));
    let paths = ["/admin/x", "/admin/users", "/administer", "/"];
    assert_eq!(answers(&mut cluster, paths), [SERVED; 4]);
    cluster.put("SecurityPolicy a/guard", aimed("HTTPRoute app", basic()));
    assert_eq!(answers(&mut cluster, paths), ["500", "500", SERVED, SERVED]);
    assert_told(&cluster, "HTTPRoute a/app", "False GuardedRouteNotServed");

    let header = json!({"headers": [{"type": "RegularExpression", "name": "X-Admin", "value": "(?!no)"}]});
    cluster.put("HTTPRoute a/app", route(&[rule("admin", header)]));
    assert_eq!([ask(&mut cluster, "/", &["x-admin: yes"]), ask(&mut cluster, "/", &[])], ["500", SERVED]);

    let mut unknown = prefix("/admin");
    unknown["headers"] = json!([{"name": "x-guest", "value": "yes", "invert": true}]);
    cluster.put("HTTPRoute a/app", route(&[rule("admin", unknown)]));
    assert_eq!(answers(&mut cluster, ["/admin/x", "/"]), ["500", SERVED]);

    cluster.delete(&reference("SecurityPolicy a/guard"));
    let mut filtered = rule("admin", regex("/admin(?!x)"));
    filtered["filters"] = json!([{"type": "ExternalAuth"}]);
    cluster.put("HTTPRoute a/app", route(&[filtered]));
    assert_eq!(answers(&mut cluster, paths), ["500", "500", "500", SERVED]);
}

#[test]
fn a_placeholder_takes_no_more_from_another_namespace_than_the_path_that_its_author_wrote() {
    let mut cluster = site();
    cluster.put("SecurityPolicy a/guard", aimed("HTTPRoute app", basic()));
    cluster.put("HTTPRoute a/app", route(&[rule("admin", regex("(?i)/admin(?!x)"))]));
    cluster.put("HTTPRoute a/rest", route(&[rule("all", prefix("/"))]));
    cluster.put("HTTPRoute b/app", route(&[rule("shop", prefix("/shop")), rule("deep", prefix("/admin/b"))]));
    assert_eq!(answers(&mut cluster, ["/admin", "/shop", "/admin/b"]), ["500", SERVED, SERVED]);

    cluster.delete(&reference("HTTPRoute a/rest"));
    cluster.put("HTTPRoute b/rest", route(&[rule("all", prefix("/"))]));
    assert_eq!(answers(&mut cluster, ["/", "/shop"]), [SERVED, SERVED]);
    cluster.put("HTTPRoute a/app", route(&[rule("admin", regex("/admin/(?!x)"))]));
    assert_eq!(answers(&mut cluster, ["/admin/a", "/admin/b", "/"]), ["500", SERVED, SERVED]);
}

#[test]
fn a_placeholder_that_yields_to_another_namespace_leaves_none_of_its_requests_to_its_own() {
    let mut cluster = site();
    cluster.put("SecurityPolicy a/guard", aimed("HTTPRoute app", basic()));
    cluster.put("HTTPRoute a/app", route(&[rule("admin", regex("/api/(?!public).*"))]));
    let own =
        [prefix("/api/v1/things"), regex("/ap./v2"), prefix("/apiary/bees"), regex("/shop/.*"), prefix("/")];
    cluster.put(
        "HTTPRoute a/rest",
        route(&own.map(|each| json!({"matches": [each], "backendRefs": [{"name": "app", "port": 80}]}))),
    );
    let paths = ["/api/v1/things", "/api/v2", "/apiary/bees", "/shop/cart", "/", "/api/b"];
    assert_eq!(answers(&mut cluster, paths), ["500", "500", SERVED, SERVED, SERVED, "500"]);
    let refusals =
        |cluster: &mut Cluster| print::config(cluster.config("a/web")).matches(r#""status":500"#).count();
    let before = refusals(&mut cluster);
    cluster.put("HTTPRoute b/app", route(&[rule("all", prefix("/api/b"))]));
    assert_eq!(answers(&mut cluster, paths), ["500", "500", SERVED, SERVED, SERVED, SERVED]);
    assert_eq!(refusals(&mut cluster), before + 2);
}

#[test]
fn the_guard_of_a_listener_set_that_is_not_allowed_keeps_its_routes_requests_from_a_catch_all() {
    let mut cluster = site();
    cluster.put("HTTPRoute a/rest", route(&[rule("all", prefix("/"))]));
    let listeners = [listener("admin", 80, Some("x.org"))];
    cluster.put("ListenerSet a/set", json!({"parentRef": {"name": "web"}, "listeners": listeners}));
    let mut app = route(&[rule("admin", prefix("/admin"))]);
    app["parentRefs"] = json!([{"kind": "ListenerSet", "name": "set"}]);
    cluster.put("HTTPRoute a/app", app);
    assert_eq!(answers(&mut cluster, ["/admin"]), [SERVED]);
    cluster.put("SecurityPolicy a/guard", aimed("ListenerSet set", basic()));
    assert_eq!(answers(&mut cluster, ["/admin", "/"]), ["500", SERVED]);
    assert_told(&cluster, "HTTPRoute a/app", "False GuardedRouteNotServed");
    cluster.put("SecurityPolicy a/guard", aimed("ListenerSet set", cors("https://a.org")));
    assert_eq!(answers(&mut cluster, ["/admin"]), [SERVED]);
}

#[test]
fn a_served_route_that_also_names_a_listener_in_vain_closes_only_that_listeners_port() {
    let mut cluster = site();
    let listeners =
        [("plain", 80, None), ("x", 81, Some("x.org")), ("y", 82, Some("y.org")), ("any", 82, None)];
    cluster
        .put("Gateway a/web", gateway(json!(listeners.map(|(name, port, host)| listener(name, port, host)))));
    cluster.put("HTTPRoute a/rest", route(&[rule("all", prefix("/"))]));
    cluster.put("SecurityPolicy a/guard", aimed("HTTPRoute app", basic()));
    let mut app = route(&[rule("admin", prefix("/admin"))]);
    app["hostnames"] = json!(["x.org"]);
    for (sections, expected) in [
        (["x", "y"], [SERVED, GUARDED, "500"]),
        (["x", "renamed"], ["500", GUARDED, "500"]),
        (["y", "y"], ["500"; 3]),
    ] {
        app["parentRefs"] = json!(sections.map(|section| json!({"name": "web", "sectionName": section})));
        cluster.put("HTTPRoute a/app", app.clone());
        let urls = ["/admin", "http://x.org:81/admin", "http://x.org:82/admin"];
        assert_eq!(answers(&mut cluster, urls), expected, "{sections:?}");
    }
}

#[test]
fn a_guarded_regex_refuses_no_spelling_of_a_path_that_cannot_be_its_own() {
    let mut cluster = site();
    cluster.put("HTTPRoute a/rest", route(&[rule("all", prefix("/"))]));
    cluster.put("HTTPRoute a/app", route(&[rule("admin", regex("/v[0-9]{1,2}/admin"))]));
    cluster.put("SecurityPolicy a/guard", aimed("HTTPRoute app", basic()));
    let paths = ["/v1/admin", "/v1;a/admin", "/v1/admin;a", "/shop;jsessionid=1", "/v1/items/a%2Cb"];
    assert_eq!(answers(&mut cluster, paths), [GUARDED, "400", "400", SERVED, SERVED]);
    cluster.put("HTTPRoute a/app", route(&[rule("admin", regex("/v[0-9]{1,2}/a,b"))]));
    assert_eq!(answers(&mut cluster, ["/v1/a,b", "/v1/a%2Cb"]), [GUARDED, "400"]);
}

#[test]
fn a_guarded_route_that_is_unattached_or_over_a_limit_keeps_its_requests_from_a_catch_all() {
    let mut cluster = site();
    cluster.put("SecurityPolicy a/guard", aimed("HTTPRoute app admin", basic()));
    cluster.put("HTTPRoute a/rest", route(&[rule("all", prefix("/"))]));
    let app = route(&[rule("admin", prefix("/admin")), rule("open", prefix("/open"))]);
    let mut stale = app.clone();
    stale["parentRefs"][0]["sectionName"] = "renamed".into();
    cluster.put("HTTPRoute a/app", stale);
    let paths = ["/admin", "/open", "/"];
    assert_eq!(answers(&mut cluster, paths), ["500", SERVED, SERVED]);
    assert_told(&cluster, "HTTPRoute a/app", "False GuardedRouteNotServed");
    assert_eq!(cluster.status("Gateway a/web")["listeners"][0]["attachedRoutes"], 1);

    cluster.put("HTTPRoute a/app", app);
    assert_eq!(answers(&mut cluster, paths), [GUARDED, SERVED, SERVED]);
    cluster.parameters(json!({"limits": {"routesPerGateway": 1}}));
    assert_eq!(answers(&mut cluster, paths), ["500", SERVED, SERVED]);
    assert!(
        cluster.condition("HTTPRoute a/app", "/parents/0", "Accepted").starts_with("False TooManyRoutes")
    );
}

#[test]
fn with_no_room_for_a_placeholder_only_its_own_namespaces_broader_rules_are_closed() {
    const LIMIT: usize = 65536;
    let mut cluster = site();
    cluster.parameters(json!({"limits": {"configBytesPerGateway": LIMIT}}));
    cluster.put("HTTPRoute a/rest", route(&[rule("all", prefix("/")), rule("shop", prefix("/shop"))]));
    cluster.put("HTTPRoute b/app", route(&[rule("all", prefix("/b"))]));
    (0..8)
        .for_each(|n| drop(cluster.put(&format!("HTTPRoute b/{n}"), route(&[rule("all", prefix("/b/n"))]))));
    cluster.put("SecurityPolicy a/guard", aimed("HTTPRoute app", basic()));
    cluster.settle();
    let long = |n| rule(&format!("r{n}"), prefix(&format!("/admin/{n}/{}", "x".repeat(1000))));
    cluster.put("HTTPRoute a/app", route(&Vec::from_iter((0..128).map(long))));
    assert_eq!(answers(&mut cluster, ["/", "/shop", "/b"]), ["500", SERVED, SERVED]);
    assert_told(&cluster, "HTTPRoute a/rest", "False GuardedRouteNotServed");
    assert!(cluster.config("a/web").resources.iter().map(|it| it.body.len()).sum::<usize>() < LIMIT);

    cluster.delete(&reference("HTTPRoute a/app"));
    assert_eq!(answers(&mut cluster, ["/"]), [SERVED]);
    assert_told(&cluster, "HTTPRoute a/rest", "");
}

#[test]
fn the_hostname_of_a_refused_listener_does_not_fall_to_a_wildcard() {
    let mut cluster = site();
    cluster.put("HTTPRoute a/rest", route(&[rule("all", prefix("/"))]));
    let admin = |name| listener(name, 80, Some("admin.x.org"));
    let with = |protocol: &str| {
        let mut own = admin("one");
        own["protocol"] = protocol.into();
        json!([own])
    };
    let mut web = gateway(json!([listener("wild", 80, Some("*.x.org"))]));
    web["allowedListeners"] = json!({"namespaces": {"from": "All"}});
    cluster.put("Gateway a/web", web);
    for listeners in [json!([admin("one"), admin("two")]), with("HTTPS"), with("Http")] {
        cluster.put("ListenerSet a/set", json!({"parentRef": {"name": "web"}, "listeners": listeners}));
        assert_eq!(
            answers(&mut cluster, ["http://admin.x.org/", "http://www.x.org/"]),
            ["404", SERVED],
            "{listeners}"
        );
    }
}

/// Gateway `a/web` has `http`, and `https` for `x.org`.
fn secure_site() -> (Cluster, Value) {
    let (mut cluster, authority) = (site(), Authority::new("authority"));
    cluster.apply(authority.issue(&["x.org"]).secret("a/tls"));
    cluster.apply(authority.config_map("a/ca"));
    let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "tls"}]}});
    let web = gateway(json!([listener("http", 80, None), https]));
    cluster.put("Gateway a/web", web.clone());
    cluster.put("HTTPRoute a/app", route(&[rule("all", prefix("/"))]));
    (cluster, web)
}

/// The same, and its route is on another controller's Gateway `a/old` too.
fn migrating_site() -> Cluster {
    let (mut cluster, mut old) = secure_site();
    old["gatewayClassName"] = "envoy-gateway".into();
    cluster.put("Gateway a/old", old);
    let mut app = route(&[rule("all", prefix("/"))]);
    app["parentRefs"].as_array_mut().unwrap().push(json!({"name": "old"}));
    cluster.put("HTTPRoute a/app", app);
    cluster
}

const BOTH: [&str; 2] = ["http://x.org/", "https://x.org/"];

fn mutual() -> Value {
    json!({"tls": {"clientValidation": {"caCertificateRefs": [{"kind": "ConfigMap", "name": "ca"}]}}})
}

#[test]
fn a_listener_that_cannot_validate_clients_as_it_was_asked_to_is_closed() {
    let (mut cluster, mut web) = secure_site();
    cluster.put("ClientTrafficPolicy a/old", aimed("Gateway web", json!({})));
    for (target, expected, told) in [
        ("Gateway web https", [SERVED, GUARDED], "True"),
        ("Gateway web", [SERVED, "closed"], "False Conflicted"),
        ("Gateway web renamed", [SERVED, "closed"], "False TargetNotFound"),
        ("Gateway web http", ["closed", SERVED], "False Invalid: spec.tls.clientValidation"),
    ] {
        cluster.put("ClientTrafficPolicy a/mutual", aimed(target, mutual()));
        assert_eq!(answers(&mut cluster, BOTH), expected, "{target}");
        assert_told(&cluster, "ClientTrafficPolicy a/mutual", told);
    }
    cluster.delete(&reference("ClientTrafficPolicy a/mutual"));
    let validation = json!({"validation": mutual()["tls"]["clientValidation"]});
    web["tls"]["frontend"]["perPort"] = json!([{"port": 80, "tls": validation}]);
    cluster.put("Gateway a/web", web.clone());
    assert_eq!(answers(&mut cluster, BOTH), [SERVED, SERVED]);
    web["listeners"][0]["protocol"] = "TCP".into();
    cluster.put("Gateway a/web", web);
    let told = cluster.settle().condition("Gateway a/web", "/listeners/0", "Accepted");
    assert!(
        told.starts_with(
            "False Invalid: spec.listeners[0]: spec.tls.frontend.perPort[0] asks for client certificates"
        ),
        "{told}"
    );
}

#[test]
fn a_listener_sets_invalid_client_policy_closes_no_other_sets_listener() {
    let mut cluster = site();
    let mut web = gateway(json!([listener("side", 81, None)]));
    web["allowedListeners"] = json!({"namespaces": {"from": "All"}});
    cluster.put("Gateway a/web", web);
    for namespace in ["a", "b"] {
        let listeners = [listener("http", 80, Some(&format!("{namespace}.org")))];
        let parent = json!({"namespace": "a", "name": "web"});
        cluster.put(
            &format!("ListenerSet {namespace}/set"),
            json!({"parentRef": parent, "listeners": listeners}),
        );
    }
    cluster
        .put("ClientTrafficPolicy a/bad", aimed("ListenerSet set", json!({"tls": {"ciphers": ["RC4-MD5"]}})));
    cluster.settle();
    let accepted =
        ["a", "b"].map(|it| cluster.condition(&format!("ListenerSet {it}/set"), "/listeners/0", "Accepted"));
    assert!(accepted[0].starts_with("False") && accepted[1].starts_with("True"), "{accepted:?}");
}

#[test]
fn what_envoy_gateways_policies_guard_is_closed_until_berths_own_has_the_same_guards() {
    let theirs = Kind::EnvoyGatewaySecurityPolicy;
    let mut selecting = basic();
    selecting["targetSelectors"] = json!([{"kind": "HTTPRoute"}]);
    for (spec, own, closed) in [
        (aimed("HTTPRoute app", basic()), "HTTPRoute app", [true, true]),
        (aimed("HTTPRoute app all", json!({"oidc": {}})), "HTTPRoute app", [true, true]),
        (aimed("HTTPRoute app renamed", basic()), "HTTPRoute app", [true, true]),
        (selecting, "HTTPRoute app", [true, true]),
        (aimed("Gateway web", basic()), "Gateway web", [true, true]),
        (aimed("Gateway old", basic()), "Gateway web", [true, true]),
        (aimed("Gateway old https", basic()), "Gateway web https", [false, true]),
    ] {
        let mut cluster = migrating_site();
        assert_eq!(answers(&mut cluster, BOTH), [SERVED; 2]);

        put_foreign(&mut cluster, theirs, "a/login", spec.clone());
        let expected = |answer| closed.map(|closed| if closed { answer } else { SERVED });
        assert_eq!(answers(&mut cluster, BOTH), expected("500"), "{spec}");
        assert_told(
            &cluster,
            "HTTPRoute a/app",
            "False EnvoyGatewayPolicy: SecurityPolicy a/login of gateway.envoy",
        );
        cluster.put("SecurityPolicy a/login", aimed(own, cors("https://a.org")));
        assert_eq!(answers(&mut cluster, BOTH), expected("500"), "{spec}");
        cluster.put("SecurityPolicy a/login", aimed(own, basic()));
        assert_eq!(answers(&mut cluster, BOTH), expected(GUARDED), "{spec}");
        assert_told(&cluster, "HTTPRoute a/app", "");
        assert!(cluster.objects.iter().all(|(it, object)| it.kind != theirs || object["status"].is_null()));
    }
}

#[test]
fn envoy_gateways_overrides_and_grants_decide_what_its_policies_guard() {
    let (theirs, (mut cluster, _)) = (Kind::EnvoyGatewaySecurityPolicy, secure_site());
    put_foreign(&mut cluster, theirs, "a/all", aimed("Gateway web", basic()));
    cluster.settle();
    assert!(
        cluster
            .condition("Gateway a/web", "/listeners/0", "ResolvedRefs")
            .starts_with("False EnvoyGatewayPolicy")
    );
    put_foreign(&mut cluster, theirs, "a/own", aimed("HTTPRoute app", cors("https://a.org")));
    assert_eq!(answers(&mut cluster, ["/"]), [SERVED]);

    // The Gateway's login is not the route's.
    cluster.put("SecurityPolicy a/all", aimed("Gateway web", basic()));
    let mut far = basic();
    far["targetSelectors"] = json!([{"kind": "HTTPRoute", "namespaces": {"from": "All"}}]);
    put_foreign(&mut cluster, theirs, "b/far", far);
    assert_eq!(answers(&mut cluster, ["/"]), [GUARDED]);
    let from = json!([{"group": theirs.group(), "kind": "SecurityPolicy", "namespace": "b"}]);
    cluster.put(
        "ReferenceGrant a/b",
        json!({"from": from, "to": [{"group": Kind::HttpRoute.group(), "kind": "HTTPRoute"}]}),
    );
    assert_eq!(answers(&mut cluster, ["/"]), ["500"]);
}

#[test]
fn envoy_gateways_client_validation_closes_listeners_and_routes_until_berth_validates_too() {
    for (target, answer) in [("Gateway web", "closed"), ("Gateway old", "500")] {
        let mut cluster = migrating_site();
        put_foreign(&mut cluster, Kind::EnvoyGatewayClientTrafficPolicy, "a/mutual", aimed(target, mutual()));
        assert_eq!(answers(&mut cluster, BOTH), [SERVED, answer], "{target}");
        cluster.put("ClientTrafficPolicy a/mutual", aimed("Gateway web", mutual()));
        assert_eq!(answers(&mut cluster, BOTH), [SERVED, GUARDED], "{target}");
    }
}

#[test]
fn a_guarded_tls_route_that_is_not_served_keeps_its_hostnames_from_a_wildcard_but_not_from_a_neighbour() {
    let mut cluster = site();
    let mut tls = listener("tls", 443, None);
    (tls["protocol"], tls["tls"]) = ("TLS".into(), json!({"mode": "Passthrough"}));
    cluster.put("Gateway a/web", gateway(json!([tls])));
    let stream = |hostnames: &[&str], section: &str| {
        let parents = json!([{"namespace": "a", "name": "web", "sectionName": section}]);
        json!({"parentRefs": parents, "hostnames": hostnames, "rules": [{"backendRefs": [{"name": "app", "port": 80}]}]})
    };
    cluster.put("TLSRoute a/admin", stream(&["admin.x.org", "shop.x.org"], "renamed"));
    cluster.put("TLSRoute a/rest", stream(&["*.x.org"], "tls"));
    cluster.put("TLSRoute b/shop", stream(&["shop.x.org"], "tls"));
    let urls = ["https://admin.x.org/", "https://shop.x.org/", "https://www.x.org/"];
    assert_eq!(answers(&mut cluster, urls), [SERVED; 3]);
    cluster.put("SecurityPolicy a/guard", aimed("TLSRoute admin", json!({"authorization": {}})));
    assert_eq!(answers(&mut cluster, urls), ["closed", SERVED, SERVED]);
}
