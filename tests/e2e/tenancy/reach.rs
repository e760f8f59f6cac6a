//! A tenant reaches no other namespace's pods, and reads nothing of other tenants.

use berth_testbed::{
    Authority, Bed, Certificate, Envoy, NAMESPACE, Value, ensure, eventually, gateway, json,
};

use super::site::Site;
use crate::inspect::site::{OPERATOR, User, pod};

const SCRAPER: &str = "berth-system/berth-scraper";

#[test]
fn an_envoys_metrics_are_only_for_the_scraper_and_its_own_fleet() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let tenant = bed.namespace_admin("team-a").await;
        tenant.apply(gateway("team-a/own", "berth-dedicated", &[80])).await;
        let (shared, dedicated) = (&site.bystander.envoy, &bed.start_pod("team-a/own").await);
        let name = bed.fleet_object("Secret", "team-a/own").await["metadata"]["name"].take();
        let own = Certificate::in_secret(
            &tenant.get("Secret", &format!("team-a/{}", name.as_str().unwrap())).await,
        );
        let issued =
            async || Certificate::in_secret(&bed.until("Secret", SCRAPER, "to exist", |_| true).await);
        let (scraper, stranger) = (issued().await, Authority::new("stranger").issue(&["xds.berth.dev"]));
        assert!(tenant.try_get("Secret", SCRAPER).await.is_err());

        let metrics = |envoy: &Envoy| envoy.request(19001).path("/stats/prometheus");
        let with = |envoy: &Envoy, certificate: &Certificate| {
            metrics(envoy).unverified_tls().client_certificate(certificate)
        };
        assert!(with(shared, &scraper).answers(200).await.text().contains("bystander"));
        with(dedicated, &scraper).answers(200).await;
        with(dedicated, &own).answers(200).await;
        for (what, request) in [
            ("plain text", metrics(shared)),
            ("plain text, of a dedicated fleet", metrics(dedicated)),
            ("no certificate", metrics(shared).unverified_tls()),
            ("another CA's", with(shared, &stranger)),
            ("another fleet's", with(shared, &own)),
        ] {
            assert!(request.send().await.is_err(), "{what}");
        }
        let ports = bed.fleet_object("Deployment", "berth:0").await["spec"]["template"]["spec"]["containers"]
            [0]["ports"]
            .take();
        assert_eq!(ports[0]["name"], "metrics-tls");

        shared.request(19003).path("/ready").answers(200).await;
        shared.request(19003).path("/stats/prometheus").answers(404).await;
        for path in ["/metrics", "/readyz", "/healthz"] {
            let page = site.bystander.replica.request(path).answers(200).await.text();
            assert!(!page.contains("bystander") && !page.contains("team-a"), "{path}: {page}");
        }

        bed.delete("Secret", SCRAPER).await;
        with(shared, &issued().await).answers(200).await;
        site.finish().await;
    });
}

#[test]
fn no_command_shows_a_headers_value_or_a_collectors_token() {
    Bed::run(async |bed| {
        let headers = json!([{"name": "x-tenant", "value": "hidden-collector"}]);
        let collector = json!({"host": "collector.invalid", "headers": headers});
        let sinks = json!([{"type": "OpenTelemetry", "openTelemetry": collector}]);
        let logs = format!(
            "--set-json=classes.berth.parameters.telemetry.accessLog.settings={}",
            json!([{"sinks": sinks}])
        );
        let site = Site::start_with(bed, &[&logs]).await;
        let operators = r#"--set-json=rbac.operators=[{"kind": "ServiceAccount", "namespace": "ops", "name": "operator"}]"#;
        bed.apply_chart(&["ServiceAccount", "Role", "RoleBinding", "ClusterRoleBinding"], &[operators]).await;
        let replica = &site.bystander.replica;
        let status = json!({"podIP": replica.host().ip, "podIPs": [{"ip": replica.host().ip}]});
        pod(bed, json!({"namespace": NAMESPACE, "name": replica.name}), status).await;

        let (tenant, _backend) = site.tenant("team-a").await;
        let set = json!({"set": [{"name": "x-upstream", "value": "hidden-set"}]});
        let rule = json!({
            "matches": [{
                "headers": [{"name": "x-api-key", "value": "hidden-match"}],
                "queryParams": [{"name": "token", "value": "hidden-query"}],
            }],
            "filters": [
                {"type": "RequestHeaderModifier", "requestHeaderModifier": set},
                {"type": "ResponseHeaderModifier", "responseHeaderModifier": set},
            ],
            "backendRefs": [{"name": "web", "port": 80}],
        });
        tenant.patch("HTTPRoute", "team-a/web", json!({"spec": {"rules": [rule]}})).await;
        let principal = json!({"headers": [{"name": "x-group", "values": ["hidden-rule"]}]});
        tenant
            .apply(policy(
                "team-a/web",
                json!({"authorization": {"rules": [{"action": "Allow", "principal": principal}]}}),
            ))
            .await;

        let operator = User::new(bed, OPERATOR).await;
        let shown = eventually("the route and the policy", async || {
            let run = operator.run("config web -n team-a").await;
            let names = ["x-tenant", "x-api-key", "x-upstream", "x-group"];
            ensure!(names.iter().all(|name| run.out.contains(name)), "{run:?}");
            Ok(run.out)
        })
        .await;
        let page = operator.dashboard().await.request("config/team-a/web").answers(200).await.text();
        let explained = operator.run("explain team-a/web http://example.com/").await;
        assert!(explained.out.contains("x-api-key"), "{explained:?}");
        for text in [shown, page, explained.out] {
            assert!(text.contains("(redacted)") && !text.contains("hidden-"), "{text}");
        }
        site.finish().await;
    });
}

/// A SecurityPolicy of the route that has the same key.
fn policy(key: &str, mut spec: Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    spec["targetRefs"] = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": name}]);
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": "SecurityPolicy", "metadata": metadata, "spec": spec})
}
