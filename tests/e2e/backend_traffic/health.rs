//! Tests of `healthCheck`.

use std::net::SocketAddr;

use berth_testbed::{Backend, Value, ensure, eventually, json};

use super::{
    pod::{HANG, Pod},
    site::{Route, Site},
};

/// In turn, and never in panic, so that a few requests show which endpoints are healthy.
fn checked(kind: &str, check: Value) -> Value {
    json!({"loadBalancer": {"type": "RoundRobin"}, "healthCheck": {kind: check, "panicThreshold": 0}})
}

/// Often, and patiently.
fn active(fields: Value) -> Value {
    let mut check =
        json!({"type": "HTTP", "interval": "500ms", "timeout": "1h", "http": {"path": "/healthz"}});
    json_patch::merge(&mut check, &fields);
    checked("active", check)
}

/// Time enough for a verdict to have reached the workers, had there been one.
async fn stays_on(route: &Route<'_>, probed: &Pod, pods: usize) {
    probed.probed_again(5).await;
    assert_eq!(route.shares(8, |_| route.get("/")).await.len(), pods, "{}", route.name);
}

pub(super) async fn http_probes_decide_which_endpoints_are_used(site: &Site<'_>) {
    let [a, b, plain, hung] = site.pods().await;
    [&a, &b].iter().for_each(|pod| pod.set_health(202, "fine"));
    let text = |text| json!({"type": "Text", "text": text});
    let http = json!({
        "hostname": "probe.test", "method": "post", "requestBody": text("100%?"),
        "expectedStatuses": [202], "expectedResponse": text("fine"),
    });
    let route = site.route("probed", &[&a, &b], active(json!({"http": http}))).await;
    let timed = site
        .route(
            "probe-timeout",
            &[&plain, &hung],
            active(json!({"timeout": "500ms", "unhealthyThreshold": 1})),
        )
        .await;
    site.start().await;

    route.settles_on(&[&a, &b]).await;
    for (status, body) in [(200, "fine"), (202, "ill")] {
        b.set_health(status, body);
        route.settles_on(&[&a]).await;
        b.set_health(202, "fine");
        route.settles_on(&[&a, &b]).await;
    }
    let probe = a.state().probes[0].clone();
    assert_eq!((&*probe.method, &*probe.host, &probe.body[..]), ("POST", "probe.test", &b"100%?"[..]));

    timed.settles_on(&[&plain, &hung]).await;
    hung.set_health(HANG, "");
    timed.settles_on(&[&plain]).await;
    let probe = plain.state().probes[0].clone();
    assert_eq!((&*probe.method, &*probe.host), ("GET", "probe-timeout.shop.svc"));
}

pub(super) async fn thresholds_and_intervals_pace_the_verdict(site: &Site<'_>) {
    let [good, pod, rare] = site.pods().await;
    let check =
        json!({"unhealthyThreshold": 1000, "healthyThreshold": 1000, "http": {"retriableStatuses": [503]}});
    let route = site.route("thresholds", &[&good, &pod], active(check)).await;
    site.route("hourly", &[&rare], active(json!({"interval": "1h"}))).await;
    site.start().await;

    route.settles_on(&[&good, &pod]).await;
    pod.set_health(503, "");
    stays_on(&route, &pod, 2).await;
    pod.set_health(500, "");
    route.settles_on(&[&good]).await;
    pod.set_health(200, "");
    stays_on(&route, &pod, 1).await;
    // Resuming the checks repeats the first probe.
    assert!(matches!(rare.state().probes.len(), 1 | 2));
}

pub(super) async fn tcp_and_grpc_probes_do_too(site: &Site<'_>) {
    let [a, b, old] = site.pods().await;
    let grpc = active(json!({"type": "GRPC", "http": null, "grpc": {"service": "shop.Cart"}}));
    let h2c = json!({"appProtocol": "kubernetes.io/h2c"});
    let by_grpc = site.route_with("grpc-probe", &[a.address, b.address], h2c, json!({}), grpc.clone()).await;
    let without_http2 = site.route("grpc-probe-http1", &[&old], grpc).await;

    // On its other port, this sends back what it is sent.
    let backend = [site.bed.start_backend("echo").await.address()];
    let expecting = |text| {
        let tcp = json!({"send": {"type": "Binary", "binary": "cGluZw=="}, "receive": {"type": "Text", "text": text}});
        active(json!({"type": "TCP", "http": null, "tcp": tcp, "overrides": {"port": Backend::RAW_PORT}}))
    };
    let right = site.route_with("tcp-right", &backend, json!({}), json!({}), expecting("ping")).await;
    // Its first probe never ends, so all these cases also show that checks resume after such a start.
    let wrong = site.route_with("tcp-wrong", &backend, json!({}), json!({}), expecting("pong")).await;
    site.start().await;

    by_grpc.settles_on(&[&a, &b]).await;
    b.set_health(503, "");
    by_grpc.settles_on(&[&a]).await;
    assert!(a.state().probes[0].body.ends_with(b"shop.Cart"));
    without_http2.settles_on(&[&old]).await;
    wrong.get("/").answers(503).await;
    right.get("/").reaches("echo").await;
}

pub(super) async fn with_no_healthy_endpoint_the_panic_threshold_decides(site: &Site<'_>) {
    let [first, second] = site.pods().await;
    [&first, &second].iter().for_each(|pod| pod.set_health(500, ""));
    let mut usual = active(json!({}));
    json_patch::merge(&mut usual, &json!({"healthCheck": {"panicThreshold": null}}));
    let (usual, never) = (
        site.route("panic", &[&first], usual).await,
        site.route("calm", &[&second], active(json!({}))).await,
    );
    site.start().await;
    never.get("/").answers(503).await;
    first.probed_again(3).await;
    assert_eq!(usual.status("/").await, 200);
}

pub(super) async fn endpoints_that_fail_requests_are_ejected(site: &Site<'_>) {
    const REFUSES: u16 = 1;
    // With the status of the bad endpoint, and whether it is ejected.
    let cases = [
        ("eject-5xx", json!({}), 500, true),
        ("eject-late", json!({"consecutive5XxErrors": 1000}), 500, false),
        ("eject-none", json!({"maxEjectionPercent": 10}), 500, false),
        ("eject-one", json!({"maxEjectionPercent": 10, "alwaysEjectOneEndpoint": true}), 500, true),
        ("eject-gateway", json!({"consecutive5XxErrors": 0, "consecutiveGatewayErrors": 2}), 502, true),
        ("eject-not-gateway", json!({"consecutive5XxErrors": 0, "consecutiveGatewayErrors": 2}), 500, false),
        ("eject-refusing", json!({}), REFUSES, true),
        (
            "eject-split",
            json!({"splitExternalLocalOriginErrors": true, "consecutiveLocalOriginFailures": 1000}),
            REFUSES,
            false,
        ),
        (
            "eject-share",
            json!({"consecutive5XxErrors": 0, "failurePercentageThreshold": 50, "interval": "3s"}),
            500,
            true,
        ),
    ];
    let [good, recovering] = site.pods().await;
    let mut routes = Vec::new();
    for (name, fields, status, ejected) in cases {
        let bad: SocketAddr = if status == REFUSES {
            (site.bed.ip(), 9).into()
        } else {
            let pod = Pod::start(site.bed).await;
            pod.set_status(status);
            pod.address
        };
        let mut check = json!({"maxEjectionPercent": 50, "baseEjectionTime": "1h"});
        json_patch::merge(&mut check, &fields);
        let route = site
            .route_with(name, &[good.address, bad], json!({}), json!({}), checked("passive", check))
            .await;
        routes.push((route, ejected));
    }
    let brief = json!({"maxEjectionPercent": 50, "baseEjectionTime": "2s", "interval": "500ms"});
    let brief = site.route("eject-briefly", &[&good, &recovering], checked("passive", brief)).await;
    site.start().await;

    for (route, ejected) in routes {
        if ejected {
            eventually(&format!("{} to eject", route.name), async || {
                let responses = route.series(120, |_| route.get("/")).await;
                ensure!(responses[112..].iter().all(|response| response.status == 200));
                Ok(())
            })
            .await;
        } else {
            let responses = route.series(60, |_| route.get("/")).await;
            assert!(responses[56..].iter().any(|response| response.status != 200), "{}", route.name);
        }
    }
    recovering.set_status(500);
    brief.settles_on(&[&good]).await;
    recovering.set_status(200);
    brief.settles_on(&[&good, &recovering]).await;
}
