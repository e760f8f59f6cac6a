//! What users type reaches clients, backends and logs as they typed it.

use berth_testbed::{Bed, Value, ensure, eventually, json};
use fastrand::Rng;

use super::{assert_nothing_rejected, route, start};

fn to_web(mut rule: Value) -> Value {
    rule["backendRefs"] = json!([{"name": "web", "port": 80}]);
    rule
}

#[test]
fn text_that_is_special_to_envoy_arrives_as_typed_and_the_log_names_its_gateway() {
    let values = [
        "%",
        "100%",
        "%%",
        "%REQ(host)%",
        "%PROTOCOL%",
        "%PER_REQUEST_STATE(a)%",
        r#"%DYNAMIC_METADATA(["a","b"])%"#,
        r#"%UPSTREAM_METADATA(["\u0025PROTOCOL\u0025"])%"#,
        r"\1 {a}",
    ];
    Bed::run(async |bed| {
        let (envoy, request) = start(bed).await;
        let set: Value = values
            .iter()
            .enumerate()
            .map(|(at, value)| json!({"name": format!("x-{at}"), "value": value}))
            .collect();
        let full = json!({"type": "ReplaceFullPath", "replaceFullPath": r"/\1/$0/%25/%PROTOCOL%"});
        let prefix = json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": r"/\0/%25"});
        let rules = json!([
            to_web(json!({"name": "headers", "matches": [{"path": {"value": "/headers"}}], "filters": [
                {"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": set}},
                {"type": "ResponseHeaderModifier", "responseHeaderModifier": {"add": set}},
                {"type": "URLRewrite", "urlRewrite": {"path": full}},
            ]})),
            to_web(json!({"matches": [{"path": {"value": "/a.(b)+*$"}}], "filters": [{"type": "URLRewrite", "urlRewrite": {"path": prefix}}]})),
            {"matches": [{"path": {"value": "/away"}}], "filters": [{"type": "RequestRedirect", "requestRedirect": {"path": full}}]},
        ]);
        bed.apply(route("HTTPRoute", "text", rules)).await;
        let redirect = request.clone().path("/away").answers(302).await;
        assert_eq!(redirect.header("location"), Some(r"http://example.com/\1/$0/%25/%PROTOCOL%"));

        let response = request.clone().path("/headers?secret=1").send().await.unwrap();
        let echo = response.echo().unwrap();
        assert_eq!(echo.path, r"/\1/$0/%25/%PROTOCOL%?secret=1");
        for (at, value) in values.iter().enumerate() {
            let name = format!("x-{at}");
            assert_eq!((&*echo.headers[&name], response.header(&name)), (*value, Some(*value)));
        }
        assert_eq!(request.clone().path("/a.(b)+*$/c").echo().await.path, r"/\0/%25/c");
        assert_eq!(request.clone().path("/axbb/c").echo().await.path, "/axbb/c");

        let line: Value =
            serde_json::from_str(&envoy.logged(&["httproute/a/text/rule/headers"]).await).unwrap();
        let fields =
            ["gateway_namespace", "gateway_name", "listener_port", "response_code", "response_flags"];
        assert_eq!(json!(fields.map(|field| &line[field])), json!(["a", "web", "TCP/80", 200, "-"]));
        assert!(!line.to_string().contains("secret"), "{line}");
        assert_nothing_rejected(bed).await;
    });
}

const REGEX_PARTS: [&str; 54] = [
    "a",
    "k",
    "/",
    "é",
    ".",
    "*",
    "+",
    "?",
    "|",
    "(",
    ")",
    ")",
    "(?:",
    "(?i)",
    "(?s-i:",
    "(?P<n>",
    "(?<m>",
    "(?=",
    "[",
    "]",
    "]",
    "[^",
    "-",
    "[a-z]",
    "[:alpha:]",
    "[:",
    ":]",
    "{",
    "}",
    ",",
    "2",
    "{2}",
    "{0}",
    "{30,}",
    "{2,40}",
    "{999}",
    "^",
    "$",
    "\\",
    "\\d",
    "\\W",
    "\\pL",
    "\\P{Greek}",
    "\\Q",
    "\\E",
    "\\x41",
    "\\xff",
    "\\777",
    "\\x{10FFFF}",
    "\\1",
    "\\0",
    "\\b",
    "\\z",
    "\\C",
];

/// `BERTH_SEEDS=200` makes a longer run.
#[test]
fn envoy_takes_every_generated_regular_expression_that_berth_does() {
    Bed::run(async |bed| {
        let (envoy, request) = start(bed).await;
        let (mut offered, mut taken) = (0, 0);
        for seed in 0..std::env::var("BERTH_SEEDS").map_or(8, |count| count.parse().unwrap()) {
            let mut rng = Rng::with_seed(seed);
            let mut pattern =
                || (0..rng.usize(1..7)).map(|_| rng.choice(REGEX_PARTS).unwrap()).collect::<String>();
            let mut matcher = |_| json!({"queryParams": [{"type": "RegularExpression", "name": "x-regex", "value": pattern()}]});
            let mut rules: Vec<Value> =
                (0..2).map(|_| json!({"matches": (0..63).map(&mut matcher).collect::<Value>()})).collect();
            let mark = json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": {"set": [{"name": "x-seed", "value": seed.to_string()}]}});
            rules.push(to_web(json!({"matches": [{"path": {"value": "/seed"}}], "filters": [mark]})));
            bed.apply(route("HTTPRoute", "regex", rules.into())).await;
            eventually("Envoy to accept the route", async || {
                assert_nothing_rejected(bed).await;
                let response = request.clone().path("/seed").send().await?;
                ensure!(response.header("x-seed") == Some(&seed.to_string()), "{response:?}");
                Ok(())
            })
            .await;
            offered += 126;
            taken += envoy.config_dump().await.to_string().matches("x-regex").count();
        }
        assert!(taken > offered / 10 && taken < offered * 9 / 10, "{taken} of {offered} were taken");
    });
}
