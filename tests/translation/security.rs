//! What only translation can show of SecurityPolicy. `tests/e2e/security/` has its behaviour.

use berth::translate::envoy::ResourceKind;
use berth_testbed::Authority;
use serde_json::{Value, json};

use crate::cluster::{Cluster, gateway, reference, route, to_app, with_web};

/// Valid as an API key, as base64url, and as the start of a hash.
const SECRET: &str = "hunter2hunter2hunter2hun";

fn guarded() -> Cluster {
    let mut cluster = with_web();
    let secret = |name, data: Value| json!({"kind": "Secret", "metadata": {"namespace": "a", "name": name}, "stringData": data});
    cluster.apply(secret("users", json!({".htpasswd": format!("ann:{{SHA}}{SECRET}AAA=")})));
    cluster.apply(secret("keys", json!({"robot": SECRET})));
    let keys = json!({"keys": [{"kty": "oct", "k": SECRET}]}).to_string();
    for name in ["v", "w", "x", "y", "z"] {
        let providers: Vec<_> =
            (0..4).map(|n| json!({"name": n.to_string(), "localJWKS": {"inline": keys}})).collect();
        let context: Vec<_> = (0..8).map(|n| json!({"name": n.to_string(), "value": "v"})).collect();
        cluster.put(&format!("HTTPRoute a/{name}"), route(to_app()));
        cluster.put(&format!("SecurityPolicy a/{name}"), json!({
            "targetRefs": [{"kind": "HTTPRoute", "name": name}],
            "jwt": {"providers": providers},
            "basicAuth": {"users": {"name": "users"}},
            "apiKeyAuth": {"credentialRefs": [{"name": "keys"}], "extractFrom": [{"headers": ["key"]}]},
            "extAuth": {"grpc": {"backendRef": {"name": "app", "port": 80}}, "contextExtensions": context},
        }));
    }
    let accepted = cluster.settle().condition("SecurityPolicy a/z", "/ancestors/0", "Accepted");
    assert!(accepted.starts_with("True"), "{accepted}");
    cluster
}

#[test]
fn every_replica_builds_the_same_bytes() {
    let cluster = guarded();
    assert!(cluster.config("a/web").resources.iter().any(|resource| resource.kind == ResourceKind::Filter));
    assert_eq!(cluster.config("a/web"), guarded().config("a/web"));
}

#[test]
fn no_credential_is_in_debug_output() {
    let cluster = guarded();
    let objects = ["Secret a/users", "Secret a/keys", "SecurityPolicy a/z"].map(reference);
    let objects = objects.map(|object| cluster.translator.index().object(object.kind, &object.key).unwrap());
    let resolved = cluster.translator.resolved(&reference("Gateway a/web").key).unwrap();
    let text = format!("{objects:?} {resolved:?} {:?}", cluster.config("a/web"));
    let as_bytes = format!("{:?}", &SECRET.as_bytes()[..7]);
    assert!(
        text.contains("ApiKeys")
            && !text.contains("hunter2")
            && !text.contains(as_bytes.trim_matches(['[', ']']))
    );
}

#[test]
fn jwt_providers_count_towards_memory_once_for_each_port() {
    let mut cluster = guarded();
    // The routes are not on the new listeners, but their providers are.
    let listener = |port: u16| {
        let kinds = json!({"kinds": [{"kind": if port == 80 { "HTTPRoute" } else { "GRPCRoute" }}]});
        json!({"name": port.to_string(), "port": port, "protocol": "HTTP", "allowedRoutes": kinds})
    };
    let growth = |cluster: &mut Cluster| {
        let key = reference("Gateway a/web").key;
        let before = cluster.settle().translator.memory_of(&key);
        cluster.put("Gateway a/web", gateway((80..88).map(listener).collect()));
        cluster.settle().translator.memory_of(&key) - before
    };
    const PROVIDERS: u64 = 5 * 4;
    assert!(growth(&mut cluster) > growth(&mut with_web()) + 7 * PROVIDERS * (20 << 10));
}

#[test]
fn each_of_800_listener_sets_can_have_a_remote_key_set_which_only_its_own_filter_chain_holds() {
    let (mut cluster, certificate) = (Cluster::new(), Authority::new("authority").issue(&["*.org"]));
    let mut web = gateway(json!([{"name": "http", "port": 80, "protocol": "HTTP"}]));
    web["allowedListeners"] = json!({"namespaces": {"from": "All"}});
    cluster.put("Gateway a/web", web);
    let tenants: Vec<_> = (0..800).map(|at| format!("t{at}")).collect();
    for (at, name) in tenants.iter().enumerate() {
        cluster.apply(certificate.secret(&format!("{name}/tls")));
        let (hostname, tls) = (format!("{name}.example.org"), json!({"certificateRefs": [{"name": "tls"}]}));
        let https =
            json!({"name": "https", "port": 443, "protocol": "HTTPS", "hostname": hostname, "tls": tls});
        let parent = json!({"name": "web", "namespace": "a"});
        cluster.put(&format!("ListenerSet {name}/set"), json!({"parentRef": parent, "listeners": [https]}));
        cluster.put(&format!("Service {name}/app"), json!({"ports": [{"port": 80}]}));
        let parents = json!([{"kind": "ListenerSet", "name": "set"}]);
        cluster.put(&format!("HTTPRoute {name}/app"), json!({"parentRefs": parents, "rules": to_app()}));
        // Each host has a cluster with the system's CA certificates, of which a fleet holds a few hundred.
        let uri = format!("https://login{}.example.org/{name}.json", at % 50);
        let provider = json!({"name": "p", "remoteJWKS": {"uri": uri}});
        let jwt =
            json!({"targetRefs": [{"kind": "HTTPRoute", "name": "app"}], "jwt": {"providers": [provider]}});
        cluster.put(&format!("SecurityPolicy {name}/jwt"), jwt);
    }
    cluster.settle();
    for name in &tenants {
        let accepted = cluster.condition(&format!("HTTPRoute {name}/app"), "/parents/0", "Accepted");
        assert!(accepted.starts_with("True"), "{name}: {accepted}");
    }
    let filters = cluster.config("a/web").resources.iter().filter(|each| each.kind == ResourceKind::Filter);
    let key_sets = filters.map(|each| String::from_utf8_lossy(&each.body).matches(".json").count());
    assert_eq!(key_sets.collect::<Vec<_>>(), [1; 800]);
}
