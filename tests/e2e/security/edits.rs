//! Policies and their Secrets change under continuous requests, none of which may get through unchecked.

use berth_testbed::{Bed, Load, Request, Value, ensure, eventually, json};

use super::{
    credentials::allows_origin,
    site::{
        PASSWORD, Site, WEB, api_key_auth, as_ann, as_user, basic_auth, config_map, expect, key, passed_on,
        policy, route, secret, user, with,
    },
    tokens::Signer,
};

#[test]
fn no_request_gets_through_while_a_policy_is_created_edited_broken_and_fixed() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        site.on_gateway("closed", json!({"authorization": {}})).await;
        site.request("open").answers(403).await;
        bed.apply(route("target", "target")).await;
        let request = site.request("target");
        request.answers(403).await;

        // Half of one version and half of the next would admit each of these, which no whole version does.
        let mut intruders = Load::default();
        let guest = Signer(2).signs(&request, json!({"role": "guest"}));
        for intruder in [request.clone(), request.clone().http2(), guest, as_user(&request, "ann", "wrong")] {
            intruders.add(intruder, &[]);
        }
        let keys = |signers: &[u8]| {
            let keys: Vec<_> = signers.iter().map(|signer| Signer(*signer).key()).collect();
            config_map("rotating", json!({"jwks": json!({"keys": keys}).to_string()}))
        };
        bed.apply(keys(&[5])).await;
        let provider =
            json!({"name": "a", "localJWKS": {"type": "ValueRef", "valueRef": {"name": "rotating"}}});
        let steady = site.guard("steady", json!({"jwt": {"providers": [provider]}})).await;
        let mut customers = Load::default();
        customers.add(Signer(5).signs(&steady, json!({})), &[WEB]);

        let drains = site.drains().await;
        for round in 0..3 {
            for (object, request, status) in steps(&request) {
                match object {
                    Step::Apply(object) => drop(bed.apply(object).await),
                    Step::Delete(kind, name) => bed.delete(kind, &key(name)).await,
                }
                request.answers(status).await;
                intruders.run_for(8).await;
            }
            bed.apply(keys(&[5, 6 + round])).await;
            Signer(6 + round).signs(&steady, json!({})).answers(200).await;
            expect([(Signer(6 + round + 1).signs(&steady, json!({})), 401)]).await;
        }
        assert_eq!(site.drains().await, drains, "a route's policy drained its listener");
        customers.stop().await.assert_clean();

        let has_provider = async || site.envoy.config_dump().await.to_string().contains("team/steady/0");
        assert!(has_provider().await);
        bed.delete("SecurityPolicy", "team/steady").await;
        eventually("Envoy to let go of the keys", async || {
            ensure!(!has_provider().await, "it has them");
            Ok(())
        })
        .await;

        enforcement(&site).await;
        let tally = intruders.stop().await;
        println!("{} requests without valid credentials", tally.sent);
        assert!(tally.sent > 1000 && tally.crossed == 0, "{tally:#?}");
        assert_eq!(bed.replicas()[0].metric("berth_xds_rejections_total").await, 0);
    });
}

enum Step {
    Apply(Value),
    Delete(&'static str, &'static str),
}

/// Each change, with a request whose answer shows that it has landed.
fn steps(request: &Request) -> Vec<(Step, Request, u16)> {
    let set = |spec| Step::Apply(policy("target", "HTTPRoute", "target", spec));
    let users = |file: &str| Step::Apply(secret("staff", json!({".htpasswd": file})));
    let admins = json!({"rules": [{"action": "Allow", "principal": {"jwt": {"provider": "a", "claims": [{"name": "role", "values": ["admin"]}]}}}]});
    let lenient =
        json!({"jwt": {"optional": true, "providers": [Signer(2).provider("a")]}, "authorization": admins});
    let strict = json!({"jwt": {"providers": [Signer(3).provider("a")]}});
    let unreachable =
        json!({"extAuth": {"statusOnError": 503, "http": {"backendRefs": [{"name": "web", "port": 443}]}}});
    let (ann, robot) = (as_ann(request), with(request, "x-key", PASSWORD));
    let (admin, member) =
        (Signer(2).signs(request, json!({"role": "admin"})), Signer(3).signs(request, json!({})));
    vec![
        (set(json!({"basicAuth": {"users": {"name": "staff"}}})), ann.clone(), 500),
        (users(&user("ann", PASSWORD)), ann.clone(), 200),
        (users("ann:plain"), ann.clone(), 500),
        (users(&user("ann", "changed")), ann.clone(), 401),
        (Step::Delete("Secret", "staff"), ann.clone(), 500),
        (set(lenient.clone()), admin.clone(), 200),
        (set(strict.clone()), member.clone(), 200),
        (set(lenient.clone()), admin.clone(), 200),
        (set(json!({"apiKeyAuth": api_key_auth()})), robot.clone(), 200),
        (set(strict), member.clone(), 200),
        (set(json!({"jwt": {"providers": [{"name": "a", "localJWKS": {"inline": "{"}}]}})), member, 500),
        (set(unreachable), ann.clone(), 503),
        (set(json!({"oidc": {"clientID": "a"}})), ann.clone(), 500),
        (set(json!({"apiKeyAuth": api_key_auth()})), robot, 200),
        (set(json!({"basicAuth": basic_auth()})), ann, 200),
        (set(lenient), admin.clone(), 200),
        (Step::Delete("SecurityPolicy", "target"), admin, 403),
    ]
}

async fn enforcement(site: &Site<'_>) {
    // The route's owner signs tokens of its own, and turns their claims into the header that the Gateway's asks for.
    let mut provider = Signer(3).provider("a");
    provider["claimToHeaders"] = json!([{"claim": "zone", "header": "x-zone"}]);
    let own = json!({"jwt": {"providers": [provider]}, "cors": {"allowOrigins": ["https://route.test"]}});
    let request = site.guard("inner", own).await;
    let member = Signer(3).signs(&request, json!({"zone": "inside"}));
    let mut held = Vec::new();
    for _ in 0..2 {
        let mut connection = member.connect().await.unwrap();
        assert_eq!(connection.send(&member).await.unwrap().status, 200);
        held.push(connection);
    }
    assert!(allows_origin(&request, "https://route.test").await);

    let zone =
        json!({"action": "Allow", "principal": {"headers": [{"name": "x-zone", "values": ["inside"]}]}});
    let enforced = json!({
        "enforced": true, "apiKeyAuth": api_key_auth(), "authorization": {"rules": [zone]},
        "cors": {"allowOrigins": ["https://gateway.test"]},
    });
    site.on_gateway("closed", enforced).await;
    member.answers(401).await;
    let admitted = |request: &Request| with(request, "x-key", PASSWORD).header("x-zone", "inside");
    for mut connection in held {
        assert_eq!(connection.send(&member).await.unwrap().status, 401);
        assert_eq!(connection.send(&admitted(&member)).await.unwrap().status, 200);
    }
    admitted(&member).answers(200).await;
    expect([
        (with(&member, "x-key", PASSWORD), 403),
        (admitted(&request), 401),
        (site.request("open"), 401),
        (admitted(&site.request("open")), 200),
    ])
    .await;
    assert_eq!(passed_on(admitted(&member), "x-zone").await.as_deref(), Some("inside"));
    assert!(
        allows_origin(&request, "https://gateway.test").await
            && !allows_origin(&request, "https://route.test").await
    );

    // A listener's enforced policy comes between the two.
    let mut provider = Signer(4).provider("a");
    provider["extractFrom"] = json!({"headers": [{"name": "x-token"}]});
    let mut second =
        policy("listener", "Gateway", "web", json!({"enforced": true, "jwt": {"providers": [provider]}}));
    second["spec"]["targetRefs"][0]["sectionName"] = "http-80".into();
    site.bed.apply(second).await;
    admitted(&member).answers(401).await;
    let token = |request: &Request| with(request, "x-token", &Signer(4).token(json!({})));
    token(&admitted(&member)).answers(200).await;
    expect([(token(&member), 401), (token(&admitted(&request)), 401)]).await;

    site.bed.apply(secret("keys", json!({"robot": ""}))).await;
    token(&admitted(&member)).answers(500).await;
    site.bed.apply(secret("keys", json!({"robot": PASSWORD}))).await;
    token(&admitted(&member)).answers(200).await;
}
