//! Tests of `circuitBreaker` and `rateLimit`.

use berth_testbed::{Request, Value, json};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

use super::{pod::Pod, site::Site};

pub(super) async fn circuit_breakers_refuse_what_exceeds_them(site: &Site<'_>) {
    // Each of Envoy's two workers may open one connection whatever the limit, and each may race past it once.
    let mut routes = Vec::new();
    for (name, breaker) in [
        ("few-requests", json!({"maxParallelRequests": 1})),
        ("few-connections", json!({"maxConnections": 1, "maxPendingRequests": 1})),
        ("few-each", json!({"perEndpoint": {"maxConnections": 1}, "maxPendingRequests": 1})),
    ] {
        let pod = Pod::start(site.bed).await;
        routes.push((site.route(name, &[&pod], json!({"circuitBreaker": breaker})).await, pod));
    }
    site.start().await;
    for (route, pod) in routes {
        let request = route.get("/hang");
        let first = tokio::spawn(async move { request.send().await });
        pod.until("to hold a request", |state| state.requests.len() == 1).await;
        let all: FuturesUnordered<_> = (0..12).map(|_| route.status("/hang")).collect();
        assert_eq!(all.take(8).collect::<Vec<_>>().await, [503; 8], "{}", route.name);
        assert!(pod.state().requests.len() <= 4, "{}", route.name);
        first.abort();
    }
}

pub(super) async fn retries_have_limits_of_their_own(site: &Site<'_>) {
    let budget = |numerator, least| json!({"retryBudget": {"percent": {"numerator": numerator, "denominator": 2}, "minRetryConcurrency": least}});
    let mut routes = Vec::new();
    for (name, breaker, status) in [
        ("no-retries", json!({"maxParallelRetries": 0}), 503),
        ("no-budget", budget(0, 0), 503),
        ("least-budget", budget(0, 1), 200),
        ("whole-budget", budget(2, 0), 200),
    ] {
        let pod = Pod::start(site.bed).await;
        routes.push((
            site.route(name, &[&pod], json!({"retry": {}, "circuitBreaker": breaker})).await,
            pod,
            status,
        ));
    }
    site.start().await;
    for (route, pod, status) in routes {
        let request = route.get("/hang");
        let held = tokio::spawn(async move { request.send().await });
        pod.until("to hold a request", |state| state.requests.len() == 1).await;
        assert_eq!(route.status("/fail/503/1").await, status, "{}", route.name);
        held.abort();
    }
}

fn rule(requests: u32, selectors: Value) -> Value {
    json!({"clientSelectors": selectors, "limit": {"requests": requests, "unit": "Day"}})
}

fn limited(rules: &[Value]) -> Value {
    json!({"rateLimit": {"type": "Local", "local": {"rules": rules}}})
}

/// `METHOD PATH [HEADER=VALUE]`.
fn request(base: Request, line: &str) -> Request {
    let words: Vec<_> = line.split(' ').collect();
    let headers = words[2..].iter().filter_map(|word| word.split_once('='));
    headers.fold(base.method(words[0]).path(words[1]), |request, (name, value)| request.header(name, value))
}

pub(super) async fn a_rate_limit_counts_the_requests_that_it_selects(site: &Site<'_>) {
    let (own, regex) = (format!("{}/32", site.bed.ip()), "RegularExpression");
    // With the requests that are selected, and those that are not.
    let cases: [(Value, &[&str], &[&str]); 13] = [
        (
            json!([{"headers": [{"name": "X-User", "value": "a.%n"}]}]),
            &["GET / x-user=a.%n"],
            &["GET /", "GET / x-user=ab%n"],
        ),
        (
            json!([{"headers": [{"name": "u", "type": regex, "value": "a+"}]}]),
            &["GET / u=aa"],
            &["GET / u=aab"],
        ),
        (
            json!([{"headers": [{"name": "u", "value": "a", "invert": true}]}]),
            &["GET /", "GET / u=b"],
            &["GET / u=a"],
        ),
        (json!([{"queryParams": [{"name": "q", "value": "1"}]}]), &["GET /?q=1"], &["GET /?q=2", "GET /"]),
        (json!([{"methods": [{"value": "PUT"}, {"value": "POST"}]}]), &["PUT /", "POST /"], &["GET /"]),
        (json!([{"methods": [{"value": "GET", "invert": true}]}]), &["POST /"], &["GET /"]),
        (
            json!([{"path": {"value": "/a.b/"}}]),
            &["GET /a.b", "GET /a.b/c", "GET /a.b?c"],
            &["GET /a.bc", "GET /axb"],
        ),
        (
            json!([{"path": {"type": "Exact", "value": "/a", "invert": true}}]),
            &["GET /a/b"],
            &["GET /a", "GET /a?b"],
        ),
        (json!([{"path": {"type": regex, "value": "^/[0-9]+$"}}]), &["GET /12", "GET /12?a"], &["GET /12a"]),
        (json!([{"sourceCIDR": {"value": own}}]), &["GET /"], &[]),
        (json!([{"sourceCIDR": {"value": "2001:db8::/32"}}]), &[], &["GET /"]),
        (json!([{"sourceCIDR": {"value": own, "invert": true}}]), &[], &["GET /"]),
        (
            json!([{"methods": [{"value": "PUT"}]}, {"path": {"value": "/a"}}]),
            &["PUT /a"],
            &["GET /a", "PUT /b"],
        ),
    ];
    let [pod] = site.pods().await;
    let mut routes = Vec::new();
    for (number, (selectors, ..)) in cases.iter().enumerate() {
        routes.push(
            site.route(&format!("selects-{number}"), &[&pod], limited(&[rule(0, selectors.clone())])).await,
        );
    }
    site.start().await;
    for (route, (selectors, selected, others)) in routes.iter().zip(cases) {
        for (line, status) in
            selected.iter().map(|line| (line, 429)).chain(others.iter().map(|line| (line, 200)))
        {
            assert_eq!(
                route.send(request(route.get("/"), line)).await.status,
                status,
                "{line} under {selectors}"
            );
        }
    }
}

pub(super) async fn distinct_values_are_counted_apart(site: &Site<'_>) {
    let [pod] = site.pods().await;
    let distinct = json!([{"name": "u", "type": "Distinct"}]);
    let rules = [rule(1, json!([{"headers": distinct}])), rule(1, json!([{"queryParams": distinct}]))];
    let route = site.route("distinct", &[&pod], limited(&rules)).await;
    let selector = json!([{"sourceCIDR": {"type": "Distinct", "value": "0.0.0.0/0"}}]);
    let by_source = site.route("each-source", &[&pod], limited(&[rule(1, selector)])).await;
    let other = site.bed.start_backend("another client").await.ip;
    site.start().await;

    let long = "x".repeat(512);
    for prefix in ["GET / u=", "GET /?u="] {
        for (value, status) in [
            ("a", 200),
            ("b", 200),
            ("a", 429),
            ("", 200),
            ("", 429),
            (&format!("{long}1"), 200),
            (&format!("{long}2"), 429),
        ] {
            let line = format!("{prefix}{value}");
            assert_eq!(route.send(request(route.get("/"), &line)).await.status, status, "{line}");
        }
    }
    assert_eq!([route.status("/").await, route.status("/").await], [200, 200]);

    assert_eq!([by_source.status("/").await, by_source.status("/").await], [200, 429]);
    let socket = TcpSocket::new_v4().expect("a socket");
    socket.bind((other, 0).into()).expect("an address of the test's");
    let (mut stream, mut status) =
        (socket.connect(by_source.address()).await.expect("Envoy listens"), [0; 12]);
    stream.write_all(b"GET / HTTP/1.1\r\nhost: each-source.test\r\n\r\n").await.expect("it is open");
    stream.read_exact(&mut status).await.expect("an answer");
    assert_eq!(&status, b"HTTP/1.1 200");
}

pub(super) async fn rules_combine_and_announce_themselves(site: &Site<'_>) {
    let [pod] = site.pods().await;
    let header = |name| json!([{"headers": [{"name": name, "value": "1"}]}]);
    let mut quiet = rule(1, header("quiet"));
    quiet["xRateLimitHeaders"] = "Off".into();
    let route =
        site.route("combined", &[&pod], limited(&[rule(2, json!([])), rule(3, header("gold")), quiet])).await;
    let each_second = limited(&[json!({"limit": {"requests": 1, "unit": "Second"}})]);
    let refilled = site.route("refilled", &[&pod], each_second).await;
    site.start().await;
    for (line, status, limit, remaining) in [
        ("GET /", 200, Some("2"), Some("1")),
        ("GET /", 200, Some("2"), Some("0")),
        ("GET /", 429, Some("2"), Some("0")),
        ("GET / gold=1", 200, Some("3"), Some("2")),
        ("GET / gold=1 quiet=1", 200, None, None),
        ("GET / gold=1 quiet=1", 429, None, None),
        ("GET / gold=1", 200, Some("3"), Some("0")),
    ] {
        let response = route.send(request(route.get("/"), line)).await;
        let seen =
            (response.status, response.header("x-ratelimit-limit"), response.header("x-ratelimit-remaining"));
        assert_eq!(seen, (status, limit, remaining), "{line}");
    }
    refilled.get("/").answers(429).await;
    refilled.get("/").answers(200).await;
}
