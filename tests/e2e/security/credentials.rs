//! Tests of `cors`, `basicAuth` and `apiKeyAuth`.

use berth_testbed::{Request, json};

use super::site::{
    PASSWORD, Site, api_key_auth, as_ann, as_user, basic_auth, expect, passed_on, secret, with,
};

const ORIGIN: &str = "access-control-allow-origin";

fn preflight(request: &Request, origin: &str) -> Request {
    with(request, "origin", origin).method("OPTIONS").header("access-control-request-method", "PUT")
}

pub(super) async fn allows_origin(request: &Request, origin: &str) -> bool {
    preflight(request, origin).send().await.unwrap().header(ORIGIN) == Some(origin)
}

pub(super) async fn cors(site: &Site<'_>) {
    let mut spec = site.documented("cors.md", "cors").await;
    spec["basicAuth"] = basic_auth();
    spec["cors"]["allowOrigins"].as_array_mut().unwrap().push("capacitor://localhost".into());
    let request = site.guard("cors", spec.clone()).await;

    // A preflight request has no credentials, and is answered all the same.
    let answer = preflight(&request, "https://app.example.com").send().await.unwrap();
    let names = ["allow-methods", "allow-headers", "max-age", "allow-credentials"];
    let values = names.map(|name| answer.header(&format!("access-control-{name}")));
    assert_eq!(values, ["GET, PUT", "authorization, content-type", "600", "true"].map(Some));
    assert!(answer.echo().is_err());
    for (origin, allowed) in [
        ("https://a.preview.example.com", true),
        ("capacitor://localhost", true),
        ("https://example.org", false),
        ("http://app.example.com", false),
    ] {
        assert_eq!(allows_origin(&request, origin).await, allowed, "{origin}");
    }
    let from_page = with(&request, "origin", "https://app.example.com");
    let answer = as_ann(&from_page).send().await.unwrap().ok().unwrap();
    assert_eq!(answer.header("access-control-expose-headers"), Some("x-request-id"));
    expect([(from_page.clone(), 401), (from_page.method("OPTIONS"), 401)]).await;

    let filter = json!({"type": "CORS", "cors": {"allowOrigins": ["https://example.org"]}});
    let rules = json!({"rules": [{"filters": [filter], "backendRefs": [{"name": "web", "port": 80}]}]});
    let request = site.guard_route("cors-filter", spec, rules).await;
    assert!(allows_origin(&request, "https://example.org").await);
    assert!(!allows_origin(&request, "https://app.example.com").await);
}

pub(super) async fn basic(site: &Site<'_>) {
    let request = site.guard("basic", site.documented("basic-auth.md", "basic-auth").await).await;
    let challenge = request.send().await.unwrap();
    assert!(challenge.header("www-authenticate").is_some_and(|value| value.starts_with("Basic")));
    let ann = as_user(&request, "ann", "change-me");
    expect([(as_user(&request, "ann", "wrong"), 401), (as_user(&request, "bob", "change-me"), 401)]).await;
    assert_eq!(passed_on(ann.header("x-user", "root"), "x-user").await.as_deref(), Some("ann"));

    let upgrade = with(&request, "connection", "upgrade").header("upgrade", "websocket");
    let redirect = json!({"rules": [{"filters": [{"type": "RequestRedirect", "requestRedirect": {"hostname": "b.test"}}]}]});
    let moved = site.guard_route("redirect", json!({"basicAuth": basic_auth()}), redirect).await;
    expect([(upgrade, 401), (request.http2(), 401), (moved.clone(), 401), (as_ann(&moved), 302)]).await;
}

pub(super) async fn api_keys(site: &Site<'_>) {
    let request = site.guard("key", site.documented("api-keys.md", "api-keys").await).await;
    let wrong = with(&request, "x-api-key", "wrong");
    let header = with(&request, "x-api-key", "replace-this-key").header("x-client", "root");
    expect([(request.clone(), 401), (wrong, 401), (with(&request, "x-key", PASSWORD), 401)]).await;
    let echo = header.echo().await;
    assert_eq!((echo.headers.get("x-api-key"), &*echo.headers["x-client"]), (None, "billing"));
    assert_eq!(request.path("/a?key=replace-this-too&b=1").echo().await.path, "/a?b=1");

    site.bed.apply(secret("more-keys", json!({"robot": "shadowed", "other": "from-a-file\n"}))).await;
    let mut spec = api_key_auth();
    spec["credentialRefs"] = json!([{"name": "keys"}, {"name": "more-keys"}]);
    spec["extractFrom"] = json!([{"cookies": ["key"]}, {"headers": ["x-key"]}]);
    let request = site.guard("cookie", json!({"apiKeyAuth": spec})).await;
    let cookie = |key: &str| with(&request, "cookie", &format!("a=b; key={key}"));
    expect([
        (cookie("from-a-file"), 200),
        (cookie("shadowed"), 401),
        (cookie("wrong").header("x-key", PASSWORD), 401),
    ])
    .await;
    assert_eq!(passed_on(with(&request, "x-key", PASSWORD), "x-key").await.as_deref(), Some(PASSWORD));
}
