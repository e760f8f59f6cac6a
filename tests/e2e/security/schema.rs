//! The CRD's own rules, against the API server.

use berth_testbed::{Bed, Value, json};

use super::site::policy;

pub(super) async fn the_api_server_refuses_what_it_can_know(bed: &Bed) {
    let local = json!({"inline": "{}"});
    let provider = json!({"name": "a", "localJWKS": local});
    let jwt = |provider: Value| json!({"jwt": {"providers": [provider]}});
    let service = json!({"name": "a", "port": 80});
    let sources =
        |source: Value| json!({"apiKeyAuth": {"credentialRefs": [{"name": "a"}], "extractFrom": [source]}});
    let principal =
        |principal: Value| json!({"authorization": {"rules": [{"action": "Allow", "principal": principal}]}});
    let mut empty_principal = principal(json!({"jwt": {"provider": "a"}}));
    empty_principal["jwt"] = json!({"providers": [provider]});
    let cases = [
        (
            principal(json!({"jwt": {"provider": "a", "scopes": ["s"]}})),
            "a rule with a jwt principal needs jwt in the same policy",
        ),
        (empty_principal, "set claims, scopes or both"),
        (
            json!({"jwt": {"providers": [provider], "optional": true, "failOpen": true}}),
            "set optional or failOpen, not both",
        ),
        (json!({"jwt": {"providers": [provider, provider]}}), "each provider needs a name of its own"),
        (jwt(json!({"name": "a"})), "set exactly one of remoteJWKS and localJWKS"),
        (
            jwt(json!({"name": "a", "localJWKS": local, "remoteJWKS": {"uri": "https://a.test"}})),
            "set exactly one of remoteJWKS",
        ),
        (
            jwt(json!({"name": "a", "localJWKS": {"valueRef": {"name": "a"}}})),
            "type Inline, the default, takes inline",
        ),
        (
            jwt(json!({"name": "a", "localJWKS": {"type": "ValueRef", "inline": "{}"}})),
            "type ValueRef takes valueRef",
        ),
        (sources(json!({})), "set exactly one of headers, params and cookies"),
        (
            sources(json!({"headers": ["a"], "cookies": ["a"]})),
            "set exactly one of headers, params and cookies",
        ),
        (json!({"extAuth": {}}), "set exactly one of grpc and http"),
        (json!({"extAuth": {"grpc": {}}}), "set exactly one of backendRefs and backendRef"),
        (
            json!({"extAuth": {"http": {"backendRef": service, "backendRefs": [service]}}}),
            "set exactly one of backendRefs and",
        ),
        (
            json!({"extAuth": {"http": {"backendRef": service, "path": "/a", "pathOverride": "/b"}}}),
            "set path or pathOverride, not both",
        ),
        (principal(json!({})), "at least 1 properties"),
        (principal(json!({"clientCIDRs": ["10.0.0.1"]})), "clientCIDRs[0]"),
        (json!({"basicAuth": {}}), "basicAuth.users: Required"),
        (json!({"cors": {"allowOrigins": ["example.com"]}}), "allowOrigins[0]"),
    ];
    for (spec, message) in &cases {
        let refusal =
            bed.try_apply(policy("refused", "HTTPRoute", "absent", spec.clone())).await.expect_err(message);
        assert!(format!("{refusal:#}").contains(message), "{spec}: {refusal:#}");
    }
    // The inherited policy may have the provider.
    let mut merged = cases[0].0.clone();
    merged["mergeType"] = "JSONMerge".into();
    bed.apply(policy("merged", "HTTPRoute", "absent", merged)).await;
}
