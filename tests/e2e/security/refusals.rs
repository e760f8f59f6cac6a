//! A table of bad policies, beside a bystander on the same fleet.

use std::net::TcpListener;

use berth_testbed::{Bed, Value, ensure, eventually, json};

use super::{
    key_server::KeyServer,
    schema,
    site::{PASSWORD, Site, api_key_auth, as_ann, basic_auth, expect, policy, secret},
    tokens::Signer,
};
use crate::isolation::{bystander::Bystander, table::told};

const POLICY: (&str, &str) = ("SecurityPolicy", "team/bad");

/// Each policy with what its condition must say.
fn cases() -> Vec<(Value, [&'static str; 2])> {
    let users = |reference: Value| json!({"basicAuth": {"users": reference}});
    let keys = |name: &str| json!({"apiKeyAuth": {"credentialRefs": [{"name": name}], "extractFrom": [{"params": ["k"]}]}});
    let provider = |mut provider: Value| {
        provider["name"] = "a".into();
        json!({"jwt": {"providers": [provider]}})
    };
    let inline = |key: Value| provider(json!({"localJWKS": {"inline": json!({"keys": [key]}).to_string()}}));
    let remote = |keys: Value| provider(json!({"remoteJWKS": keys}));
    let changed = |field: &str, value: Value| {
        let mut valid = Signer(2).provider("a");
        valid[field] = value;
        provider(valid)
    };
    let service = json!([{"name": "web", "port": 80}]);
    let external =
        |field: &str, value: Value| json!({"extAuth": {"http": {"backendRefs": service}, field: value}});
    let rule = |principal: Value, more: Value| {
        let mut rule = json!({"action": "Deny", "principal": principal});
        json_patch::merge(&mut rule, &more);
        json!({"authorization": {"defaultAction": "Allow", "rules": [rule]}})
    };
    let everybody = json!({"clientCIDRs": ["0.0.0.0/0"]});
    let mut unknown_provider = rule(json!({"jwt": {"provider": "b", "scopes": ["s"]}}), json!({}));
    unknown_provider["jwt"] = json!({"providers": [Signer(2).provider("a")]});
    let mut host_header = api_key_auth();
    host_header["forwardClientIDHeader"] = "Host".into();
    vec![
        (users(json!({"name": "absent"})), ["spec.basicAuth.users", "does not exist"]),
        (
            users(json!({"name": "users", "namespace": "bystander"})),
            ["spec.basicAuth.users", "ReferenceGrant"],
        ),
        (users(json!({"name": "broken"})), ["Secret team/broken", "line 1 is not USER:{SHA}HASH"]),
        (keys("twins"), ["spec.apiKeyAuth.credentialRefs[0]", r#"the key of "b" is also that of "a""#]),
        (json!({"apiKeyAuth": host_header}), ["spec.apiKeyAuth.forwardClientIDHeader", "cannot be modified"]),
        (
            inline(json!({"kty": "EC", "crv": "P-256", "x": "AQ", "y": "AQ"})),
            ["localJWKS.inline", "not a point on the curve"],
        ),
        (
            inline(json!({"kty": "oct", "k": format!("{PASSWORD}!")})),
            ["localJWKS.inline", "keys[0]: k is missing or not"],
        ),
        (remote(json!({"uri": "http://localhost:9/keys"})), ["remoteJWKS.uri", "loopback"]),
        (remote(json!({"uri": format!("https://ann:{PASSWORD}@a.test/")})), ["remoteJWKS.uri", "password"]),
        (
            remote(json!({"uri": "https://a.test/", "cacheDuration": "0s"})),
            ["remoteJWKS.cacheDuration", "not between 1s"],
        ),
        (
            remote(json!({"uri": "https://a.test/", "backendRefs": service})),
            ["remoteJWKS.backendRefs[0]", "BackendTLSPolicy"],
        ),
        (
            changed("extractFrom", json!({"headers": [{"name": "a", "valuePrefix": "\n"}]})),
            ["valuePrefix", "control character"],
        ),
        (
            changed("claimToHeaders", json!([{"claim": "a", "header": "Authorization"}])),
            ["spec.jwt.providers", "both carry a token"],
        ),
        (changed("leeway", true.into()), ["spec.jwt.providers[0]", "leeway"]),
        (external("statusOnError", 499.into()), ["spec.extAuth.statusOnError", "499"]),
        (
            external("bodyToExtAuth", json!({"maxRequestBytes": 1_u64 << 32})),
            ["maxRequestBytes", "not between"],
        ),
        (
            json!({"extAuth": {"failOpen": true, "grpc": {"backendRefs": [{"name": "absent", "port": 1}]}}}),
            ["spec.extAuth.grpc.backendRefs[0]", "does not exist"],
        ),
        (
            rule(json!({"clientCIDRs": ["10.0.0.0/33"]}), json!({})),
            ["rules[0].principal.clientCIDRs[0]", "not a block"],
        ),
        (
            rule(json!({"clientIPGeoLocations": [{"country": "AQ"}]}), json!({})),
            ["rules[0].principal", "clientIPGeoLocations"],
        ),
        (
            rule(everybody, json!({"operation": {"path": {"type": "RegularExpression", "value": "(?=a)"}}})),
            ["operation.path.value", "RE2"],
        ),
        (unknown_provider, ["principal.jwt.provider", "not in jwt.providers"]),
        (
            json!({"cors": {"allowOrigins": ["https://a.test:99999"]}}),
            ["spec.cors.allowOrigins[0]", "not an origin"],
        ),
    ]
}

#[test]
fn a_bad_policy_is_refused_or_closes_its_routes_and_harms_no_bystander() {
    Bed::run(async |bed| {
        let mut bystander = Bystander::start(bed).await;
        let site = Site::on(bed, Some(bystander.envoy.clone())).await;
        schema::the_api_server_refuses_what_it_can_know(bed).await;
        bed.apply(secret("broken", json!({".htpasswd": format!("ann:{PASSWORD}")}))).await;
        bed.apply(secret("twins", json!({"a": PASSWORD, "b": PASSWORD}))).await;
        let apply = async |spec| bed.apply(policy("bad", "HTTPRoute", "open", spec)).await;
        let request = as_ann(&site.request("open"));

        // A migrated manifest, applied by a client that has the API server drop unknown fields in silence.
        let migrated = policy("bad", "HTTPRoute", "open", json!({"saml": {"clientID": "shop"}}));
        let path = "/apis/berth.dev/v1alpha1/namespaces/team/securitypolicies?fieldValidation=Ignore";
        let create = http::Request::post(path).header("content-type", "application/json");
        let stored: Value =
            bed.client().request(create.body(migrated.to_string().into()).unwrap()).await.unwrap();
        assert_eq!(stored["spec"]["saml"], migrated["spec"]["saml"]);
        told(bed, POLICY, "Invalid", &["spec.saml"]).await;
        request.answers(500).await;
        bed.delete(POLICY.0, POLICY.1).await;
        request.answers(200).await;

        let fix = async |bystander: &mut Bystander<'_>, during: &str| {
            bystander.edit_lands().await;
            bystander.fresh_envoy_serves().await;
            apply(json!({"basicAuth": basic_auth()})).await;
            site.accepted("bad").await;
            request.answers(200).await;
            bystander.assert_no_rejection_or_panic(during).await;
        };
        for (spec, words) in cases() {
            apply(spec).await;
            told(bed, POLICY, "Invalid", &words).await;
            assert!(!bed.get(POLICY.0, POLICY.1).await["status"].to_string().contains(PASSWORD), "{words:?}");
            request.answers(500).await;
            fix(&mut bystander, words[1]).await;
        }

        // These are valid, since only Envoy can find out that no keys come.
        let server = KeyServer::default();
        let port = server.serve(TcpListener::bind((bed.ip(), 0)).unwrap(), None);
        for uri in [format!("http://{}:{port}/hang", bed.ip()), "http://no-such-name.invalid/keys".into()] {
            apply(json!({"jwt": {"providers": [{"name": "a", "remoteJWKS": {"uri": uri}}]}})).await;
            site.accepted("bad").await;
            request.answers(401).await;
            eventually("a fetch", async || {
                ensure!(server.requests("/hang") > 0, "none came");
                Ok(())
            })
            .await;
            let stats = site.envoy.stats().await;
            assert_eq!(stats["listener_manager.total_listeners_warming"], 0, "{uri}");
            let signed = Signer(2).signs(&site.request("open"), json!({}));
            tokio::join!(expect([(signed, 401)]), async {
                bystander.edit_lands().await;
                bystander.fresh_envoy_serves().await;
            });
            fix(&mut bystander, &uri).await;
        }

        assert!(!bystander.replica.log().contains(PASSWORD) && !site.envoy.log().contains(PASSWORD));
        bystander.assert_unharmed().await;
    });
}
