//! Rules without a principal, inverted paths, `cel`, `recomputeRoute`, and `backendSettings`.

use std::net::TcpListener;

use berth_testbed::{Backend, Bed, Request, Value, ensure, eventually, json};

use super::routes::{Routes, expect};
use crate::{
    security::{key_server::KeyServer, tokens::Signer},
    tenancy::site::Site,
};

const KIND: &str = "SecurityPolicy";

#[test]
fn the_smaller_fields_of_a_security_policy_change_who_is_served_and_by_whom() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let team = Routes::new(&site, "team").await;
        authorization(&team).await;
        recomputing(bed, &team).await;
        backend_settings(bed, &team).await;
        site.finish().await;
    });
}

async fn authorization(team: &Routes<'_>) {
    let allowing = |mut rule: Value| {
        rule["action"] = "Allow".into();
        json!({"authorization": {"rules": [rule]}})
    };
    let reads = team.guarded(KIND, "reads", allowing(json!({"operation": {"methods": ["GET"]}}))).await;
    let path = json!({"operation": {"path": {"value": "/admin", "invert": true}}});
    let public = team.guarded(KIND, "public", allowing(path)).await;
    let cel =
        r#"request.path.startsWith('/a&&') && request.method == "PUT" && request.headers['X-Team'] == 'b'"#;
    let cel = team.guarded(KIND, "cel", allowing(json!({"cel": cel}))).await.method("PUT").path("/a&&b");
    let member = cel.clone().header("x-team", "b");
    expect([
        (reads.clone(), 200),
        (reads.method("POST"), 403),
        (public.clone().path("/shop"), 200),
        (public.clone().path("/admin/a"), 403),
        (public.path("/admin;b/a"), 403),
        (member.clone(), 200),
        (member.clone().method("GET"), 403),
        (member.path("/b"), 403),
        (cel, 403),
    ])
    .await;
    let wider = json!({"cel": "request.method == 'GET' || request.method == 'PUT'"});
    team.refused(KIND, "wider", allowing(wider), "rules[0].cel: must be at most 16 comparisons").await;
    team.refused(KIND, "empty", allowing(json!({})), "must have principal, operation or cel").await;
}

async fn recomputing(bed: &Bed, team: &Routes<'_>) {
    bed.backend("team/gold").await;
    bed.backend("team/authz").await;
    let to = |name| json!([{"name": name, "port": 80}]);
    let rule = |tier: &str| json!({"name": tier, "matches": [{"headers": [{"name": "x-tier", "value": tier}]}], "backendRefs": to("gold")});
    let rules = json!([rule("gold"), rule("vault"), {"backendRefs": to("web")}]);
    let mut provider = Signer(2).provider("a");
    (provider["claimToHeaders"], provider["recomputeRoute"]) =
        (json!([{"claim": "tier", "header": "x-tier"}]), true.into());
    let _ = team.guarded(KIND, "tiers", json!({"jwt": {"providers": [provider]}})).await;
    let tiers = team.route("tiers", rules.clone()).await;
    let of = |tier| Signer(2).signs(&tiers, json!({"tier": tier}));
    of("vault").reaches("team/gold").await;
    assert_eq!(of("gold").echo().await.backend, "team/gold");
    assert_eq!(Signer(2).signs(&tiers, json!({})).header("x-tier", "gold").echo().await.backend, "team/web");

    // The first rule's policy admits the token, and must not stand in for this one.
    let target = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "tiers", "sectionName": "vault"});
    let spec = json!({"targetRefs": [target], "basicAuth": {"users": {"name": "users"}}});
    team.secret("users", json!({".htpasswd": crate::security::site::user("ann", "a")})).await;
    let metadata = json!({"namespace": "team", "name": "vault"});
    team.tenant
        .apply(json!({"apiVersion": "berth.dev/v1alpha1", "kind": KIND, "metadata": metadata, "spec": spec}))
        .await;
    of("vault").answers(403).await;

    let http = json!({"backendRefs": to("authz"), "headersToBackend": ["x-tier"]});
    let external = json!({"http": http, "headersToExtAuth": ["x-echo-header"], "recomputeRoute": true});
    let _ = team.guarded(KIND, "asked", json!({"extAuth": external})).await;
    let mut rules = rules;
    rules[0]["matches"][0]["headers"][0] =
        json!({"name": "x-tier", "type": "RegularExpression", "value": "gold.*"});
    let asked = team.route("asked", rules).await;
    asked.clone().header("x-echo-header", "x-tier: gold").reaches("team/gold").await;
    assert_eq!(asked.header("x-tier", "gold").echo().await.backend, "team/web");
}

async fn backend_settings(bed: &Bed, team: &Routes<'_>) {
    let (live, dead) = (bed.backend("team/pair").await, bed.start_backend("dead").await);
    dead.stop();
    bed.apply(Backend::endpoint_slice("team/pair", &[&live, &dead])).await;
    let check = json!({"type": "HTTP", "http": {"path": "/health"}, "interval": "1s"});
    let service = json!({"backendRefs": [{"name": "pair", "port": 80}], "backendSettings": {"healthCheck": {"active": check}}});
    let checked = team.guarded(KIND, "checked", json!({"extAuth": {"http": service}})).await;
    always_passes(&checked).await;

    // Without retries, the second fetch would come after an hour.
    let server = KeyServer::default();
    let port = server.serve(TcpListener::bind((bed.ip(), 0)).unwrap(), None);
    team.service(bed, "keys", ("http", port)).await;
    let keys = json!({
        "uri": "http://keys/fail",
        "failedRefetchDuration": "1h",
        "backendSettings": {"retry": {"numRetries": 3}},
    });
    let _ = team
        .guarded(KIND, "retried", json!({"jwt": {"providers": [{"name": "a", "remoteJWKS": keys}]}}))
        .await;
    eventually("the fetch to be retried", async || {
        ensure!(server.requests("/fail") >= 3, "{}", server.requests("/fail"));
        Ok(())
    })
    .await;
}

/// Half of these would fail if the dead endpoint were in use.
async fn always_passes(request: &Request) {
    eventually("40 requests in a row to pass", async || {
        for _ in 0..40 {
            request.send().await?.ok()?;
        }
        Ok(())
    })
    .await;
}
