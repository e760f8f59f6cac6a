//! `check`, `translate` and `explain` on manifests of the class `berth-edge`.

use serde_json::json;

use crate::{Run, berth};

/// Gateways `NAMESPACE/NAME CLASS HOSTNAME`, each with a route that redirects.
fn run(arguments: &str, gateways: &[&str]) -> Run {
    let mut text = String::new();
    for gateway in gateways {
        let [namespace, name, class, hostname] = gateway.split(['/', ' ']).collect::<Vec<_>>()[..] else {
            panic!("{gateway}")
        };
        let listener = json!({"name": "http", "port": 80, "protocol": "HTTP", "hostname": hostname});
        let redirect = json!([{"type": "RequestRedirect", "requestRedirect": {"scheme": "https"}}]);
        for (kind, spec) in [
            ("Gateway", json!({"gatewayClassName": class, "listeners": [listener]})),
            ("HTTPRoute", json!({"parentRefs": [{"name": name}], "rules": [{"filters": redirect}]})),
        ] {
            let metadata = json!({"namespace": namespace, "name": name});
            let object = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec});
            text += &format!("---\n{object}\n");
        }
    }
    berth(&format!("{arguments} -f -"), &[("-", text.as_bytes())])
}

const SITE: [&str; 6] = [
    "a/shop berth-edge shop.x.org",
    "a/younger berth-edge shop.x.org",
    "b/rival berth-edge shop.x.org",
    "c/wild berth-edge *.x.org",
    "d/own berth own.org",
    "e/own berth own.org",
];

#[test]
fn check_finds_the_names_that_a_gateway_would_not_get_at_its_edge() {
    let checked = run("check -q", &SITE);
    let errors: Vec<_> = checked.out.lines().filter(|line| line.contains("error:")).collect();
    assert_eq!((checked.code, errors.len()), (1, 2), "{checked:?}");
    assert!(
        errors[0].contains("Gateway a/younger") && errors[0].contains("to the older Gateway a/shop"),
        "{checked:?}"
    );
    assert!(
        errors[1].contains("Gateway b/rival") && errors[1].contains("belongs to another namespace"),
        "{checked:?}"
    );
}

#[test]
fn translate_prints_an_edges_table_and_resources() {
    let edge = run("translate --to edge -o json", &SITE).json()["berth-edge"].take();
    assert_eq!(edge["table"], json!({"TCP/80": {"*.x.org": "c/wild", "shop.x.org": "a/shop"}}));
    assert!(edge["resources"].to_string().contains("shop.x.org"), "{edge}");
    assert_eq!(run("translate --to edge", &SITE[4..]).code, 2);
}

#[test]
fn explain_finds_the_gateway_from_the_url_and_shows_the_edges_hop() {
    for (url, gateway, matched) in
        [("shop.x.org", "a/shop", "shop.x.org"), ("http://any.x.org/", "c/wild", "*.x.org")]
    {
        let found = run(&format!("explain {url} -o json"), &SITE).json();
        let hop = json!({"class": "berth-edge", "port": "TCP/80", "matched": matched});
        assert_eq!(
            [&found["gateway"], &found["edge"], &found["answer"]["status"]],
            [&json!(gateway), &hop, &json!(302)]
        );
    }
    for (arguments, code, told) in [
        ("shop.x.org", 0, "Edge:        berth-edge passes shop.x.org on TCP/80 to the Gateway"),
        (
            "b/rival -X POST shop.x.org",
            1,
            "404, because the edge has no entry of this Gateway for shop.x.org (listener http:",
        ),
        ("c/wild shop.x.org", 1, "404, because the edge has no entry"),
        ("a/shop https://shop.x.org", 1, "no connection, because the edge has no entry"),
        ("nobody.org", 1, "no Gateway has a listener for it on TCP/80"),
        ("own.org", 2, "several Gateways have it, each at its own address; name one of d/own, e/own"),
        ("d/own own.org", 0, "302"),
    ] {
        let explained = run(&format!("explain {arguments}"), &SITE);
        assert!(
            explained.code == code && format!("{}{}", explained.out, explained.err).contains(told),
            "{explained:?}"
        );
    }
}
