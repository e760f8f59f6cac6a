//! Real Envoy against the reference model and against `berth explain`, on generated routes and requests.

use std::collections::BTreeSet;

use berth_testbed::{Bed, Request, Value, json};
use fastrand::Rng;

use super::{
    assert_nothing_rejected, gateway, object,
    reference::{Outcome, Probe, decide},
    start,
};
use crate::explain;

const PATTERNS: [&str; 6] =
    ["a.example.com", "b.example.com", "x.a.example.com", "*.example.com", "*.a.example.com", "*.com"];
const HOSTS: [&str; 9] = [
    "a.example.com",
    "A.Example.com:8080",
    "b.example.com",
    "c.example.com",
    "x.a.example.com",
    "y.x.a.example.com",
    "example.com",
    "aexample.com",
    "other.org",
];
const SEGMENTS: [&str; 5] = ["a", "a", "ab", "A", "a.+"];
const REGEXES: [&str; 3] = ["/a.*", "/[aA]/[^/]+", "/(a|ab)/?"];
const REPLACEMENTS: [&str; 5] = ["", "/", "/new", "/new/", "/n.w/$1"];
const HEADERS: [(&str, &str); 3] = [("x-one", "1"), ("x-one", "2"), ("X-Two", "1")];
const QUERY: [(&str, &str); 3] = [("q", "1"), ("q", "2"), ("Q", "1")];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn path(rng: &mut Rng, most: usize) -> String {
    let path: String = (0..rng.usize(..=most)).map(|_| format!("/{}", pick(rng, &SEGMENTS))).collect();
    if path.is_empty() || rng.u8(..4) == 0 { path + "/" } else { path }
}

/// At most one value for each name.
fn pairs(
    rng: &mut Rng,
    from: &[(&'static str, &'static str); 3],
    odds: u8,
) -> Vec<(&'static str, &'static str)> {
    let candidates = [from[rng.usize(..2)], from[2]];
    candidates.into_iter().filter(|_| rng.u8(..odds) == 0).collect()
}

fn matcher(rng: &mut Rng, prefix: bool) -> Value {
    let mut tests = |from| {
        let chosen = pairs(rng, from, 5).into_iter().map(|(name, value)| match rng.u8(..4) {
            0 => json!({"name": name, "type": "RegularExpression", "value": "[0-9]"}),
            _ => json!({"name": name, "value": value}),
        });
        chosen.collect::<Value>()
    };
    let mut matcher = json!({"headers": tests(&HEADERS), "queryParams": tests(&QUERY)});
    matcher["path"] = match rng.u8(..8) {
        0 | 1 if !prefix => json!({"type": "Exact", "value": path(rng, 2)}),
        2 if !prefix => json!({"type": "RegularExpression", "value": pick(rng, &REGEXES)}),
        _ => json!({"type": "PathPrefix", "value": path(rng, 2)}),
    };
    if rng.u8(..5) == 0 {
        matcher["method"] = pick(rng, &["GET", "POST"]).into();
    }
    matcher
}

fn rule(rng: &mut Rng, name: String) -> Value {
    let (prefix, modifier) = match rng.u8(..5) {
        0 | 1 => (
            true,
            json!({"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": pick(rng, &REPLACEMENTS)}}),
        ),
        2 => (
            false,
            json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": pick(rng, &REPLACEMENTS[1..])}}),
        ),
        _ => (false, json!({})),
    };
    let count = if prefix { 1 } else { rng.usize(1..3) };
    let matches: Value = (0..count).map(|_| matcher(rng, prefix)).collect();
    if rng.u8(..6) == 0 {
        return json!({"matches": matches, "filters": [{"type": "RequestRedirect", "requestRedirect": modifier}]});
    }
    let mark = json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": "x-rule", "value": name}]}});
    let filters = json!([mark, {"type": "URLRewrite", "urlRewrite": modifier}]);
    json!({"matches": matches, "filters": filters, "backendRefs": [{"name": "web", "port": 80}]})
}

fn hostnames(rng: &mut Rng, count: usize) -> Vec<&'static str> {
    rng.choose_multiple(PATTERNS, count)
}

/// Applies a Gateway and its routes, and waits until Envoy has the last of them.
async fn generate(
    bed: &Bed,
    rng: &mut Rng,
    name: &str,
    envoy: &berth_testbed::Envoy,
) -> (Value, Vec<Value>, Request) {
    let count = rng.usize(..3);
    let mut listeners: Vec<_> = (hostnames(rng, count).into_iter().enumerate())
        .map(|(at, hostname)| json!({"name": format!("l{at}"), "port": 80, "protocol": "HTTP", "hostname": hostname}))
        .collect();
    if listeners.is_empty() || rng.u8(..4) > 0 {
        listeners.push(json!({"name": format!("l{count}"), "port": 80, "protocol": "HTTP"}));
    }
    let sections = listeners.len();
    listeners.push(json!({"name": "last", "port": 80, "protocol": "HTTP", "hostname": "last.test"}));
    let stored = bed.apply(gateway(name, listeners.into())).await;

    let mut routes = Vec::new();
    for number in 0..10 {
        let route = format!("{name}-{}{number}", rng.lowercase());
        let mut parent = json!({"name": name});
        if rng.bool() {
            parent["sectionName"] = format!("l{}", rng.usize(..sections)).into();
        }
        let rules: Value = (0..rng.usize(1..4)).map(|at| rule(rng, format!("{route}/{at}"))).collect();
        let count = rng.usize(..3);
        let spec = json!({"parentRefs": [parent], "hostnames": hostnames(rng, count), "rules": rules});
        routes.push(bed.apply(object("HTTPRoute", &route, spec)).await);
    }
    let rules = json!([{"filters": [{"type": "RequestRedirect", "requestRedirect": {"statusCode": 308}}]}]);
    let last = json!({"parentRefs": [{"name": name}], "hostnames": ["last.test"], "rules": rules});
    bed.apply(object("HTTPRoute", &format!("{name}-last"), last)).await;
    let request = envoy.request(bed.target_port(&format!("a/{name}"), 80).await);
    request.clone().host("last.test").answers(308).await;
    (stored, routes, request)
}

/// `BERTH_SEEDS=200` makes a longer run.
#[test]
fn envoy_routes_generated_requests_as_the_reference_model_and_explain_do() {
    Bed::run(async |bed| {
        let (envoy, _) = start(bed).await;
        let mut seen = BTreeSet::new();
        for seed in 0..std::env::var("BERTH_SEEDS").map_or(8, |count| count.parse().unwrap()) {
            let rng = &mut Rng::with_seed(seed);
            let (gateway, routes, base) = generate(bed, rng, &format!("seed-{seed}"), &envoy).await;
            let cluster = explain::resolve(bed).await;
            let mut connection = base.connect().await.unwrap();
            for _ in 0..250 {
                let probe = Probe {
                    host: pick(rng, &HOSTS).into(),
                    method: pick(rng, &["GET", "POST"]),
                    path: path(rng, 3),
                    query: pairs(rng, &QUERY, 2),
                    headers: pairs(rng, &HEADERS, 2),
                };
                let query: String =
                    probe.query.iter().map(|(name, value)| format!("&{name}={value}")).collect();
                let query = query.replacen('&', "?", 1);
                let request = base
                    .clone()
                    .host(&probe.host)
                    .method(probe.method)
                    .path(&format!("{}{query}", probe.path));
                let request =
                    probe.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
                let response = connection.send(&request).await.unwrap();

                let lines = probe.headers.iter().map(|(name, value)| format!("{name}: {value}"));
                let lines: Vec<_> = lines.chain([format!("Host: {}", probe.host)]).collect();
                let (key, url) = (format!("a/seed-{seed}"), format!("http://any.test{}{query}", probe.path));
                let explanation = explain::ask(&cluster, &key, probe.method, &url, &lines);
                explain::assert_foretold(&explanation, Some(&response));

                // The host and the query must arrive as they were sent.
                let path = |target: &str| {
                    target.strip_suffix(&query).unwrap_or_else(|| panic!("{target}: {probe:?}")).to_owned()
                };
                let actual = match (response.status, response.header("location")) {
                    (404, _) => Outcome::NotFound,
                    (302, Some(location)) => {
                        let origin = format!("http://{}", probe.host);
                        Outcome::Redirected { path: path(location.strip_prefix(&origin).unwrap_or(location)) }
                    }
                    _ => {
                        let echo = response.echo().unwrap();
                        assert_eq!(echo.host, probe.host);
                        let foretold = explanation.rule.unwrap();
                        let foretold = format!("{}/{}", foretold.route, foretold.position.unwrap());
                        assert_eq!(foretold, format!("HTTPRoute a/{}", echo.headers["x-rule"]));
                        Outcome::Forwarded { rule: echo.headers["x-rule"].clone(), path: path(&echo.path) }
                    }
                };
                let specs: Value =
                    routes.iter().map(|route| json!([route["metadata"]["name"], route["spec"]])).collect();
                assert_eq!(
                    actual,
                    decide(&gateway, &routes, &probe),
                    "seed {seed}: {probe:?}\n{}\n{specs}",
                    gateway["spec"]
                );
                seen.insert(format!("{actual:?}"));
            }
        }
        for kind in ["NotFound", "Forwarded", "Redirected"] {
            assert!(seen.iter().any(|outcome| outcome.starts_with(kind)), "no request was {kind}");
        }
        assert!(seen.len() > 100, "only {} outcomes", seen.len());
        assert_nothing_rejected(bed).await;
    });
}
