//! A tenant's text stays text, and its traffic is attributed to it.

use berth_testbed::{Bed, Context, Metrics, Value, eventually, gateway, http_route, json};

use super::bystander::Bystander;

#[test]
fn special_text_arrives_as_typed_and_logs_and_metrics_name_the_gateway() {
    Bed::run(async |bed| {
        let key = "team-a/web.site";
        let bystander = Bystander::start(bed).await;
        bed.backend("team-a/shop").await;
        bed.apply(gateway(key, "berth", &[80])).await;
        let text = "100% %REQ(:path)% %%ENVIRONMENT(HOME)%";
        let set = json!({"set": [{"name": "text", "value": text}]});
        let mut route = http_route("team-a/shop", "web.site", "shop");
        route["spec"]["rules"][0]["matches"] = json!([{"path": {"value": "/a.b+(c)*"}}]);
        route["spec"]["rules"][0]["filters"] = json!([
            {"type": "RequestHeaderModifier", "requestHeaderModifier": set},
            {"type": "ResponseHeaderModifier", "responseHeaderModifier": set},
            {"type": "URLRewrite", "urlRewrite": {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/\\1$0%20"}}},
        ]);
        bed.apply(route).await;

        let (envoy, port) = (&bystander.envoy, bed.target_port(key, 80).await);
        let response = envoy.request(port).path("/a.b+(c)*/rest").answers(200).await;
        let echo = response.echo().unwrap();
        assert_eq!(
            (&*echo.path, &*echo.headers["text"], response.header("text")),
            ("/\\1$0%20/rest", text, Some(text))
        );
        envoy.request(port).path("/aXbbc/rest").answers(404).await;

        let line = async |code: &str| -> Value {
            let line =
                envoy.logged(&["\"gateway_name\":\"web.site\"", &format!("\"response_code\":{code}")]).await;
            serde_json::from_str(&line).unwrap()
        };
        let (served, missed) = (line("200").await, line("404").await);
        assert_eq!(served["gateway_namespace"], "team-a");
        assert!(served["route_name"].as_str().unwrap().contains("team-a/shop"), "{served}");
        assert_eq!(missed["response_flags"], "NR");

        let own = [("gateway_namespace", "team-a"), ("gateway_name", "web_site")];
        let metrics = eventually("Envoy's metrics of the Gateway", async || {
            let metrics = Metrics { text: envoy.scrape().send().await?.ok()?.text() };
            metrics
                .labelled("envoy_http_downstream_rq_time_count", &own)
                .filter(|count| *count >= 2.0)
                .context("no latency")?;
            Ok(metrics)
        })
        .await;
        assert!(metrics.labelled("envoy_http_downstream_rq_total", &own) >= Some(2.0));
        let errors = [own[0], own[1], ("envoy_response_code_class", "4")];
        assert!(metrics.labelled("envoy_http_downstream_rq_xx", &errors) >= Some(1.0));
        assert!(!metrics.text.contains("envoy_vhost"), "per-route series are off by default");

        bed.patch(
            "EnvoyProxy",
            "berth-system/berth",
            json!({"spec": {"telemetry": {"metrics": {"enablePerRouteStats": true}}}}),
        )
        .await;
        eventually("a series for the route", async || {
            envoy.request(port).path("/a.b+(c)*").send().await?;
            let text = envoy.scrape().send().await?.text();
            text.lines()
                .find(|line| line.starts_with("envoy_vhost") && line.contains("shop"))
                .map(drop)
                .context("none")
        })
        .await;
        bystander.assert_unharmed().await;
    });
}
