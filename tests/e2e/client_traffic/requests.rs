//! Tests of `path`, `headers` and `healthCheck`.

use berth_testbed::{Request, Value, ensure, json};

use super::site::{Fixture, Protocol::*, Site};

const PAGE: &str = "client-requests.md";

pub(super) async fn cases(fixture: &Fixture<'_>) {
    tokio::join!(paths(fixture), headers(fixture), edits(fixture), request_ids(fixture));
}

async fn answers(site: &Site<'_>, request: &Request, status: u16) {
    site.shows(&format!("{status} for {request}"), async || {
        let response = request.send().await?;
        ensure!(response.status == status, "{response:?}");
        Ok(())
    })
    .await;
}

async fn paths(fixture: &Fixture<'_>) {
    let arrives = async |site: &Site, sent: &str, received: &str| {
        site.shows(&format!("{sent} arriving as {received}"), async || {
            let path = site.request().path(sent).send().await?.echo()?.path;
            ensure!(path == received, "{path}");
            Ok(())
        })
        .await;
    };
    arrives(&fixture.example(PAGE, "raw-paths", Http).await, "/a//b%2Fc", "/a//b%2Fc").await;

    let site = &fixture.site("paths", Http, Value::Null).await;
    let escaped = &site.request().path("/a%2Fb");
    arrives(site, "/a//b", "/a/b").await;
    answers(site, escaped, 307).await;
    site.set(json!({"path": {"escapedSlashesAction": "RejectRequest"}})).await;
    answers(site, escaped, 400).await;
    site.set(json!({"path": {"escapedSlashesAction": "UnescapeAndForward"}})).await;
    arrives(site, "/a%2Fb", "/a/b").await;
}

async fn headers(fixture: &Fixture<'_>) {
    let site = &fixture.site("headers", Http, Value::Null).await;
    let underscore = &site.request().header("x_a", "1");
    let (dotted, large) =
        (&site.request().host("example.com."), &site.request().header("x-a", &"a".repeat(3000)));
    let passes = async |underscores: bool, envoys: bool| {
        site.shows(&format!("underscores {underscores} and Envoy's headers {envoys}"), async || {
            let response = underscore.send().await?;
            ensure!(response.echo()?.headers.contains_key("x_a") == underscores, "{response:?}");
            ensure!(response.header("x-envoy-upstream-service-time").is_some() == envoys, "{response:?}");
            Ok(())
        })
        .await;
    };
    passes(true, false).await;
    answers(site, dotted, 200).await;
    answers(site, large, 200).await;

    site.set(json!({"headers": {
        "withUnderscoresAction": "DropHeader", "enableEnvoyHeaders": true,
        "host": {"stripTrailingHostDot": false}, "maxRequestHeaderLimit": 2000,
    }}))
    .await;
    passes(false, true).await;
    answers(site, dotted, 404).await;
    answers(site, large, 431).await;
    site.set(json!({"headers": {"withUnderscoresAction": "RejectRequest"}})).await;
    answers(site, underscore, 400).await;
}

async fn edits(fixture: &Fixture<'_>) {
    let site = &fixture.example(PAGE, "edge-headers", Http).await;
    site.shows("the example's edits, also of Envoy's own answer", async || {
        let echo = site.request().header("x-user", "root").send().await?.echo()?;
        let missing = site.request().host("other.org").send().await?;
        ensure!(!echo.headers.contains_key("x-user"), "{echo:?}");
        ensure!(
            missing.status == 404 && missing.header("strict-transport-security").is_some(),
            "{missing:?}"
        );
        Ok(())
    })
    .await;

    let header = |name, value| json!({"name": name, "value": value});
    let filter = json!({
        "set": [header("X-Set", "100% %REQ(host)%")], "add": [header("x-add", "new")], "remove": ["x-remove"],
        "addIfAbsent": [header("x-present", "new"), header("x-absent", "new")],
    });
    let settings = json!({"headers": {"earlyRequestHeaders": filter, "lateResponseHeaders": filter}});
    let site = &fixture.site("edits", Http, settings).await;
    let rule = json!({"matches": [{"headers": [header("x-absent", "new")]}], "backendRefs": [{"name": "web", "port": 80}]});
    fixture.bed.patch("HTTPRoute", "edits/web", json!({"spec": {"rules": [rule]}})).await;
    fixture.bed.condition("HTTPRoute", "edits/web", "Accepted", "True").await;
    site.shows("each edit, both ways", async || {
        let expected = [
            ("x-set", "100% %REQ(host)%"),
            ("x-add", "old,new"),
            ("x-remove", ""),
            ("x-present", "old"),
            ("x-absent", "new"),
        ];
        let old = |request: Request, (name, _): &(&str, &str)| {
            request.header(name, "old").header("x-echo-header", &format!("{name}: old"))
        };
        let response = expected[..4].iter().fold(site.request(), old).send().await?;
        let echo = response.echo()?;
        for (name, value) in expected {
            let returned: Vec<_> =
                response.headers.get_all(name).iter().flat_map(|each| each.to_str()).collect();
            ensure!(echo.headers.get(name).map_or("", String::as_str) == value, "{echo:?}");
            ensure!(returned.join(",") == value, "{response:?}");
        }
        Ok(())
    })
    .await;
}

async fn request_ids(fixture: &Fixture<'_>) {
    let site = &fixture.site("request-ids", Http, Value::Null).await;
    for (headers, expected) in [
        (json!({"requestID": "PreserveOrGenerate"}), ["kept", "made"]),
        (json!({"requestID": "Preserve"}), ["kept", "none"]),
        (json!({"requestID": "Generate"}), ["made", "made"]),
        (json!({"requestID": "Disable"}), ["none", "none"]),
        (json!({"preserveXRequestID": true}), ["kept", "made"]),
    ] {
        site.set(json!({"headers": headers})).await;
        site.shows(&headers.to_string(), async || {
            for (request, expected) in
                [site.request().header("x-request-id", "own"), site.request()].iter().zip(expected)
            {
                let id = request.send().await?.echo()?.headers.remove("x-request-id");
                ensure!(
                    id.as_ref().map_or("none", |id| if id == "own" { "kept" } else { "made" }) == expected,
                    "{id:?}"
                );
            }
            Ok(())
        })
        .await;
    }
}

/// Leaves the Envoy failing its health checks.
pub(super) async fn health_while_stopping(fixture: &Fixture<'_>) {
    let site = &fixture.example("client-health-check.md", "health", Http).await;
    let check = &site.request().host("balancer").path("/healthz");
    answers(site, check, 200).await;
    answers(site, &check.clone().path("/healthz/more"), 404).await;
    fixture.envoy.try_admin("POST", "/healthcheck/fail").await.expect("the admin interface");
    answers(site, check, 503).await;
}
