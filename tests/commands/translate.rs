//! Tests of `berth translate`. `tests/e2e/files` holds its output to a real cluster's status and to real
//! Envoy.

use berth_testbed::{Authority, condition};
use serde_json::json;

use crate::{SITE, berth};

#[test]
fn status_comes_as_a_list_with_the_defaults_that_reads_back_the_same() {
    let run = berth("translate --to status -o json -f -", &[("-", SITE.as_bytes())]);
    let list = run.json();
    let kinds: Vec<_> = list["items"].as_array().unwrap().iter().map(|item| &item["kind"]).collect();
    assert_eq!(
        json!([run.code, list["kind"], kinds]),
        json!([0, "List", ["Gateway", "Gateway", "HTTPRoute"]])
    );
    let route = &list["items"][2];
    assert_eq!(route["spec"]["rules"][1]["matches"], json!([{"path": {"type": "PathPrefix", "value": "/"}}]));
    assert_eq!(condition(&route["status"]["parents"][1], "ResolvedRefs").unwrap()["status"], "True");

    let yaml = berth("translate --to status -f -", &[("-", SITE.as_bytes())]).out;
    assert_eq!(
        berth("translate --to status -o json --assume all -f -", &[("-", yaml.as_bytes())]).json(),
        list
    );
}

#[test]
fn an_object_that_the_api_server_would_refuse_fails_it_and_a_false_condition_does_not() {
    let code = |text: String| berth("translate --to status -f -", &[("-", text.as_bytes())]).code;
    assert_eq!(code(SITE.replace("{name: app, port: 80}", "{name: gone, port: 80}")), 0);
    assert_eq!(code(SITE.replace("port: 8080", "port: 80800")), 1);
}

#[test]
fn a_private_key_is_printed_only_when_asked_for() {
    let certificate = Authority::new("site").issue(&["example.com"]);
    let site = SITE.replace("protocol: HTTP,", "protocol: HTTPS, tls: {certificateRefs: [{name: tls}]},");
    let secret = certificate.secret("default/tls").to_string();
    let files = [("site.yaml", site.as_bytes()), ("tls.json", secret.as_bytes())];
    let key = |arguments: &str| {
        let run = berth(&format!("translate --to envoy -o json -f .{arguments}"), &files);
        (run.json()["static_resources"]["secrets"][0]["tls_certificate"]["private_key"].to_string(), run.err)
    };
    let ((hidden, told), (shown, _)) = (key(""), key(" --reveal-keys"));
    assert!(
        hidden.contains("(redacted)") && told.contains("--reveal-keys") && shown.len() > 200,
        "{hidden} {shown}"
    );
    assert!(!berth("translate --to status -f .", &files).out.contains("tls.key"));
}
