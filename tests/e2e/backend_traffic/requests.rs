//! Tests of `retry`, the timeouts of requests, `faultInjection` and `requestBuffer`.

use std::time::{Duration, Instant};

use berth_testbed::json;

use super::{pod::Pod, site::Site};

pub(super) async fn the_chosen_failures_are_retried(site: &Site<'_>) {
    let within = |time, retry| json!({"retry": retry, "timeout": {"http": {"requestTimeout": time}}});
    let retry = |retry| json!({"retry": retry});
    let back_off = |time| json!({"numRetries": 100, "perRetry": {"backOff": {"baseInterval": time, "maxInterval": time}}});
    let own = json!({"retry": {"codes": [502], "attempts": 1}});
    // With the rule's own fields, and the status that each path gets.
    let cases: [(_, _, &[(&str, u16)]); 8] = [
        (retry(json!({})), json!({}), &[("/fail/503/2", 200), ("/fail/503/3", 503), ("/fail/500/1", 500)]),
        (retry(json!({"numRetries": 4})), json!({}), &[("/fail/503/4", 200), ("/fail/503/5", 503)]),
        (
            retry(json!({"retryOn": {"httpStatusCodes": [418]}})),
            json!({}),
            &[("/fail/418/1", 200), ("/fail/503/1", 503)],
        ),
        (
            retry(json!({"retryOn": {"triggers": ["retriable-4xx"]}})),
            json!({}),
            &[("/fail/409/1", 200), ("/fail/503/1", 503)],
        ),
        (retry(json!({"numRetries": 9, "perRetry": {"timeout": "1s"}})), json!({}), &[("/fail/0/1", 200)]),
        (within("1s", back_off("1h")), json!({}), &[("/fail/503/3", 504)]),
        // With Envoy's own highest bound, these would wait 20 seconds in all.
        (within("12s", back_off("100ms")), json!({}), &[("/fail/503/42", 200)]),
        (retry(json!({})), own, &[("/fail/502/1", 200), ("/fail/503/1", 503)]),
    ];
    let mut routes = Vec::new();
    for (number, (spec, rule, expected)) in cases.into_iter().enumerate() {
        let pod = Pod::start(site.bed).await;
        routes.push((
            site.route_with(&format!("retry-{number}"), &[pod.address], json!({}), rule, spec).await,
            expected,
        ));
    }
    site.start().await;
    for (route, expected) in routes {
        for (path, status) in expected {
            assert_eq!(route.status(path).await, *status, "{} {path}", route.name);
        }
    }
}

pub(super) async fn timeouts_end_what_takes_too_long(site: &Site<'_>) {
    let [pod] = site.pods().await;
    let limit = |field: &str, time| json!({"timeout": {"http": {field: time}}});
    let request = site.route("request-timeout", &[&pod], limit("requestTimeout", "100ms")).await;
    let idle = site.route("stream-idle", &[&pod], limit("streamIdleTimeout", "100ms")).await;
    let stream = site.route("stream-duration", &[&pod], limit("maxStreamDuration", "1s")).await;
    let unlimited = json!({"timeouts": {"request": "0s"}});
    let own = site
        .route_with("own-timeout", &[pod.address], json!({}), unlimited, limit("requestTimeout", "1ms"))
        .await;
    site.start().await;
    assert_eq!(
        [request.status("/hang").await, idle.status("/hang").await, own.status("/slow").await],
        [504, 504, 200]
    );
    // The client's own deadline says "no answer".
    match stream.get("/drip").send().await {
        Ok(response) => assert_ne!(response.status, 200),
        Err(error) => assert!(!error.to_string().contains("no answer"), "{error:#}"),
    }
}

pub(super) async fn faults_are_injected(site: &Site<'_>) {
    let [pod] = site.pods().await;
    let fault = |fault| json!({"faultInjection": fault});
    let all = site.route("abort", &[&pod], fault(json!({"abort": {"httpStatus": 418}}))).await;
    let some = site
        .route("abort-some", &[&pod], fault(json!({"abort": {"httpStatus": 418, "percentage": 50.5}})))
        .await;
    let grpc = site.route("abort-grpc", &[&pod], fault(json!({"abort": {"grpcStatus": 8}}))).await;
    let late = site.route("delay", &[&pod], fault(json!({"delay": {"fixedDelay": "2s"}}))).await;
    let never = site
        .route("delay-none", &[&pod], fault(json!({"delay": {"fixedDelay": "5m", "percentage": 0}})))
        .await;
    site.start().await;
    assert_eq!([all.status("/").await, never.status("/").await], [418, 200]);
    assert_eq!(some.shares(40, |_| some.get("/")).await.len(), 2);
    let call = grpc.get("/").http2().method("POST").header("content-type", "application/grpc");
    assert_eq!(grpc.send(call).await.header("grpc-status"), Some("8"));
    let start = Instant::now();
    assert_eq!(late.status("/").await, 200);
    assert!(start.elapsed() >= Duration::from_millis(1990));
}

pub(super) async fn a_buffered_request_has_a_limit(site: &Site<'_>) {
    let [pod] = site.pods().await;
    let route =
        site.route("buffered", &[&pod], json!({"requestBuffer": {"limit": "100Ki"}, "retry": {}})).await;
    site.start().await;
    // Only a body that Envoy holds can be sent again, and this one is three times its usual buffer.
    let post = |path, size| route.get(path).method("POST").body(vec![b'x'; size]);
    assert_eq!(route.send(post("/fail/503/1", 100 << 10)).await.status, 200);
    post("/", (100 << 10) + 1).answers(413).await;
    let upgrade = route.get("/").header("connection", "upgrade").header("upgrade", "websocket");
    assert_eq!(route.send(upgrade).await.status, 403);
    assert_eq!(pod.state().requests.iter().map(|seen| seen.body.len()).collect::<Vec<_>>(), [100 << 10; 2]);
}
