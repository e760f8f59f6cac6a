//! What only translation can show of SecurityPolicy. `tests/e2e/security/` has its behaviour.

use berth::translate::envoy::ResourceKind;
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
fn jwt_providers_count_towards_the_size_limit_once_for_each_port() {
    let mut cluster = guarded();
    cluster.parameters(json!({"limits": {"configBytesPerGateway": 256 << 10}}));
    let accepted =
        |cluster: &mut Cluster| cluster.settle().condition("HTTPRoute a/z", "/parents/0", "Accepted");
    assert!(accepted(&mut cluster).starts_with("True"));
    // The routes are not on the new listeners, but their providers are.
    let listener = |port: u16| {
        let kinds = json!({"kinds": [{"kind": if port == 80 { "HTTPRoute" } else { "GRPCRoute" }}]});
        json!({"name": port.to_string(), "port": port, "protocol": "HTTP", "allowedRoutes": kinds})
    };
    cluster.put("Gateway a/web", gateway((80..88).map(listener).collect()));
    assert!(accepted(&mut cluster).starts_with("True"));
    assert!(
        cluster.condition("Gateway a/web", "/listeners/7", "Accepted").starts_with("False TooManyListeners")
    );
}
