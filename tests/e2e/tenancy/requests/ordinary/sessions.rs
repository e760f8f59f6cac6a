//! Gateway API's `sessionPersistence`.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use berth_testbed::{Request, Response, ensure, eventually, http_route, json};

use super::{Tenant, cookies, header_of, only, rule, split};

/// The client's next request.
fn again(request: &Request, response: &Response) -> Request {
    match response.header("x-session") {
        Some(session) => request.clone().header("x-session", session),
        None => request.clone().header("cookie", &cookies(response)),
    }
}

pub(super) async fn a_session_keeps_its_backend_and_its_endpoint(tenant: &Tenant<'_>) {
    let (mut stable, _canary) = (tenant.service("stable", 3).await, tenant.service("canary", 2).await);
    tenant.endpoints("stable", &stable[..2]).await;
    let header = json!({"sessionPersistence": {"type": "Header", "header": {"name": "X-Session"}}});
    let cookie = json!({"sessionPersistence": {"type": "Cookie", "cookie": {}}});
    let weigh = async |stable, canary| {
        let mut grpc = http_route(&tenant.key("calls"), "web", "web");
        (grpc["kind"], grpc["spec"]["rules"]) = ("GRPCRoute".into(), json!([header]));
        grpc["spec"]["rules"][0]["backendRefs"] = split(stable, canary);
        tenant.objects.apply(grpc).await;
        let rules = [("cookie", &cookie), ("header", &header)];
        tenant.rules(rules.map(|(name, rest)| rule(name, split(stable, canary), rest.clone())).into()).await;
    };
    let call = tenant.get("/shop.Cart/Add").method("POST").http2().header("content-type", "application/grpc");
    weigh(1, 1).await;
    header_of(&call, "x-session").await;

    let mut sessions = Vec::new();
    for request in [tenant.get("/cookie"), tenant.get("/header"), call] {
        let mut services = BTreeSet::new();
        for _ in 0..24 {
            let response = request.send().await.unwrap();
            let pod = response.echo().unwrap().backend;
            services.insert(pod[..6].to_owned());
            sessions.push((again(&request, &response), pod));
        }
        assert_eq!(services.len(), 2, "{request}");
    }
    tenant.endpoints("stable", &stable).await;
    weigh(99, 1).await;
    tenant.get("/cookie").reaches("stable/2").await;
    for (request, pod) in &sessions {
        let response = request.send().await.unwrap();
        assert_eq!(
            (&response.echo().unwrap().backend, response.header("set-cookie")),
            (pod, None),
            "{request}"
        );
    }

    // One pod is left of the stable backend, and the canary is rolled back.
    tenant.endpoints("stable", &stable.split_off(2)).await;
    weigh(1, 0).await;
    for (request, _) in &sessions {
        request.reaches("stable/2").await;
    }
}

pub(super) async fn a_cookie_has_its_lifetime_and_leads_only_to_the_rules_endpoints(tenant: &Tenant<'_>) {
    let _pods = tenant.service("app", 2).await;
    let lasting = json!({"absoluteTimeout": "1h", "cookie": {"name": "a%b", "path": "/lasting", "lifetimeType": "Permanent"}});
    let rules = [
        ("session", json!({"cookie": {"name": "id"}})),
        ("lasting", lasting),
        ("brief", json!({"absoluteTimeout": "2s", "cookie": {"name": "id"}})),
        ("header", json!({"type": "Header", "header": {"name": "x-session"}})),
        ("wrong", json!({"cookie": {"path": "/; Domain=example.com"}})),
    ];
    let mut rules =
        rules.map(|(name, spec)| rule(name, only("app"), json!({"sessionPersistence": spec}))).to_vec();
    rules.push(rule("other", only("web"), json!({})));
    tenant.rules(rules).await;
    tenant.get("/wrong").answers(500).await;
    for (path, name, end) in [
        ("/session", "id", "; Path=/; HttpOnly"),
        ("/lasting", "a%b", "; Max-Age=3600; Path=/lasting; HttpOnly"),
    ] {
        let response = tenant.get(path).send().await.unwrap();
        let set = response.headers.get_all("set-cookie").iter().map(|cookie| cookie.to_str().unwrap());
        let set: BTreeSet<_> =
            set.map(|it| (it.split('=').next().unwrap().to_owned(), &it[it.find(';').unwrap()..])).collect();
        assert_eq!(set, [(name.to_owned(), end), (format!("{name}-backend"), end)].into());
    }

    let brief = again(&tenant.get("/brief"), &tenant.get("/brief").send().await.unwrap());
    eventually("Envoy to replace a cookie that is sent after its time", async || {
        ensure!(cookies(&brief.send().await?).starts_with("id="), "it is still taken");
        Ok(())
    })
    .await;

    // The address of a backend that the same Envoy knows, for another rule.
    let address = tenant.backend.address().to_string();
    let bound = cookies(&tenant.get("/session").send().await.unwrap());
    let bound = bound.split("; ").find(|cookie| cookie.starts_with("id-backend")).unwrap();
    let cookie = STANDARD.encode([&[10, address.len() as u8], address.as_bytes()].concat());
    let given = tenant.get("/header").send().await.unwrap();
    let (_, backend) = given.header("x-session").unwrap().split_once(';').unwrap();
    for forged in [
        tenant.get("/session").header("cookie", &format!("id={cookie}; {bound}")),
        tenant.get("/session").header("cookie", &format!("id={}", STANDARD.encode(&address))),
        tenant.get("/session").header("cookie", "id=!; id-backend=!"),
        tenant.get("/header").header("x-session", &format!("{};{backend}", STANDARD.encode(&address))),
    ] {
        assert!(forged.echo().await.backend.starts_with("app/"));
    }
}
