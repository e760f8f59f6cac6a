//! Preflights, error pages and methods.

use berth_testbed::json;

use super::{Tenant, header_of, only, rule};

const ORIGIN: &str = "https://app.example.com";
const ALLOWED: &str = "access-control-allow-origin";

pub(super) async fn a_preflight_finds_the_rule_of_its_request(tenant: &Tenant<'_>) {
    let cors = json!({"allowOrigins": [ORIGIN], "allowMethods": ["PUT"], "allowHeaders": ["x-version"]});
    let guarded = json!({"cors": cors, "authorization": {"defaultAction": "Deny"}});
    tenant.policy("SecurityPolicy", "cors", "HTTPRoute/web/policy", guarded).await;
    let filtered = json!({"filters": [{"type": "CORS", "cors": cors}]});
    let mut rules = [("filter", filtered.clone()), ("policy", json!({})), ("header", filtered)]
        .map(|(name, rest)| rule(name, only("web"), rest));
    rules[0]["matches"][0]["method"] = "PUT".into();
    rules[1]["matches"][0]["method"] = "PUT".into();
    rules[2]["matches"][0]["headers"] = json!([{"name": "X-Version", "value": "2"}]);
    tenant.rules(rules.into()).await;
    tenant.get("/policy").method("PUT").answers(403).await;

    let before = tenant.backend.requests();
    for (path, origin, method, headers, status, is_allowed) in [
        ("/filter", ORIGIN, "PUT", "", 200, true),
        ("/policy", ORIGIN, "PUT", "", 200, true),
        ("/header", ORIGIN, "PUT", "content-type,x-version", 200, true),
        ("/policy", "https://other.example.com", "PUT", "", 200, false),
        ("/filter", ORIGIN, "DELETE", "", 404, false),
        ("/header", ORIGIN, "PUT", "content-type", 404, false),
        ("/policy", "", "PUT", "", 404, false),
    ] {
        let request = (tenant.get(path).method("OPTIONS").header("origin", origin))
            .header("access-control-request-method", method)
            .header("access-control-request-headers", headers);
        let response = request.send().await.unwrap();
        let found = (response.status, response.header(ALLOWED));
        assert_eq!(found, (status, is_allowed.then_some(ORIGIN)), "{path} {origin} {method} {headers}");
    }
    assert_eq!(tenant.backend.requests(), before);
}

pub(super) async fn an_error_page_has_the_listeners_headers(tenant: &Tenant<'_>) {
    const HSTS: &str = "strict-transport-security";
    let late = json!({
        "set": [{"name": HSTS, "value": "max-age=60"}],
        "add": [{"name": "x-added", "value": "100%"}],
        "addIfAbsent": [{"name": "x-page", "value": "listener"}],
    });
    tenant
        .policy(
            "ClientTrafficPolicy",
            "late",
            "Gateway/web",
            json!({"headers": {"lateResponseHeaders": late}}),
        )
        .await;
    let page = json!({"body": {"inline": "sorry"}, "header": {"set": [{"name": "x-page", "value": "own"}]}});
    let replaced = json!({"match": {"statusCodes": [{"value": 500}, {"value": 503}]}, "response": page});
    let moved = json!({
        "match": {"statusCodes": [{"value": 401}]},
        "redirect": {"path": {"type": "ReplaceFullPath", "replaceFullPath": "/login"}},
    });
    tenant
        .policy(
            "BackendTrafficPolicy",
            "pages",
            "HTTPRoute/web",
            json!({"responseOverride": [replaced, moved]}),
        )
        .await;
    tenant.service("empty", 0).await;
    tenant.rules(vec![rule("up", only("web"), json!({})), rule("down", only("empty"), json!({}))]).await;
    let answering = |status| tenant.get("/up").header("x-echo-status", status);
    answering("401").answers(302).await;
    for (request, status, page) in [
        (answering("500"), 500, "own"),
        (tenant.get("/down"), 503, "own"),
        (answering("401"), 302, "listener"),
        (answering("200"), 200, "listener"),
        (tenant.get("/nowhere"), 404, "listener"),
    ] {
        let response = header_of(&request, HSTS).await;
        assert_eq!((response.status, response.header("x-page")), (status, Some(page)));
        assert_eq!(Vec::from_iter(response.headers.get_all("x-added")), ["100%"], "{status}");
    }
}

pub(super) async fn a_method_in_lower_case_gets_past_no_guard(tenant: &Tenant<'_>) {
    let denies = json!({"authorization": {"defaultAction": "Deny"}});
    tenant.policy("SecurityPolicy", "deletes", "HTTPRoute/web/deletes", denies).await;
    let deletes = json!({"name": "deletes", "matches": [{"method": "DELETE"}], "backendRefs": only("web")});
    tenant.rules(vec![deletes, json!({"backendRefs": only("web")})]).await;
    tenant.get("/").method("DELETE").answers(403).await;
    for request in [tenant.get("/"), tenant.get("/").http2()] {
        for (method, status) in [("delete", 400), ("DELETe", 400), ("QUERY", 200), ("VERSION-CONTROL", 200)] {
            assert_eq!(request.clone().method(method).send().await.unwrap().status, status, "{method}");
        }
    }
}
