//! Which requests, connections and probes are logged where, and the tracer for Datadog.

use berth_testbed::{Bed, ensure, eventually, json};

#[test]
fn each_log_has_only_what_it_asks_for_and_datadog_traces_a_request() {
    Bed::run(async |bed| {
        bed.class("berth", json!({})).await;
        let [service, agent] = [bed.backend("monitoring/als").await, bed.backend("monitoring/agent").await];
        let to = |name| json!([{"namespace": "monitoring", "name": name, "port": 80}]);
        let text = |label| json!({"text": format!("{label} %REQ(:PATH)% %RESPONSE_FLAGS% %ENVIRONMENT(ENVOY_POD_NAME)%")});
        let matches = ["'x-logged' in request.headers", "response.code >= 500 && response.code != 503"];
        let telemetry = json!({
            "accessLog": {"settings": [
                {"format": text("matched"), "matches": matches},
                {"format": text("unrouted"), "type": "Listener"},
                {"sinks": [{"type": "ALS", "als": {"type": "HTTP", "backendRefs": to("als")}}]},
            ]},
            "healthCheckLog": {"matches": ["Success"]},
            "tracing": {"provider": {"type": "Datadog", "backendRefs": to("agent")}},
        });
        bed.patch("EnvoyProxy", "berth-system/berth", json!({"spec": {"telemetry": telemetry}})).await;
        bed.start_replicas(1).await;
        let _backend = bed.tenant("team/web", "berth").await;
        bed.patch("HTTPRoute", "team/web", json!({"spec": {"hostnames": ["example.com"]}})).await;
        let policy = |active| {
            json!({
                "apiVersion": "berth.dev/v1alpha1", "kind": "BackendTrafficPolicy",
                "metadata": {"namespace": "team", "name": "web"},
                "spec": {"targetSelectors": [{"kind": "HTTPRoute"}], "healthCheck": {"active": active}},
            })
        };
        bed.apply(policy(json!({"type": "TCP", "tcp": {}, "interval": "1s"}))).await;
        let envoy = bed.start_envoy("berth:0").await;
        let request = envoy.request(bed.target_port("team/web", 80).await);

        let echo = request.clone().path("/quiet").reaches("team/web").await;
        assert!(echo.headers["x-datadog-sampling-priority"].parse::<i8>().unwrap() > 0, "{:?}", echo.headers);
        request.clone().path("/quiet").header("x-echo-status", "503").answers(503).await;
        request.clone().path("/asked").header("x-logged", "1").answers(200).await;
        request.clone().path("/failed").header("x-echo-status", "500").answers(500).await;
        request.clone().host("other.example").path("/lost").answers(404).await;
        for line in
            ["matched /asked", "matched /failed", "unrouted /lost NR", "successful_health_check_event"]
        {
            envoy.logged(&[line]).await;
        }
        let log = envoy.log();
        assert!(!log.contains("matched /quiet") && !log.contains("unrouted /asked"), "{log}");
        eventually("the collectors' requests", async || {
            ensure!(
                service.requests() > 0 && agent.requests() > 0,
                "{} {}",
                service.requests(),
                agent.requests()
            );
            Ok(())
        })
        .await;

        bed.patch(
            "EnvoyProxy",
            "berth-system/berth",
            json!({"spec": {"telemetry": {"healthCheckLog": null}}}),
        )
        .await;
        let failing = json!({"path": "/", "expectedStatuses": [204]});
        bed.apply(policy(json!({"type": "HTTP", "http": failing, "interval": "1s", "healthCheckLog": {}})))
            .await;
        envoy.logged(&["health_check_failure_event"]).await;

        let mut own = policy(json!({"type": "TCP", "tcp": {}}));
        own["spec"]["telemetry"] = json!({
            "tracing": {"samplingFraction": {"numerator": 0}, "tags": {"plan": "%REQ(x-plan)%"}},
            "metrics": {"routeStatName": "%ROUTE_KIND%/%ROUTE_NAME%"},
        });
        bed.apply(own).await;
        eventually("the route's own sampling and statistics", async || {
            let headers = request.send().await?.echo()?.headers;
            ensure!(
                headers.get("x-datadog-sampling-priority").is_none_or(|it| it == "0" || it == "-1"),
                "{headers:?}"
            );
            let counted = ".route.tenant/team/httproute/web.upstream_rq_total";
            ensure!(envoy.stats().await.iter().any(|(name, count)| name.ends_with(counted) && *count > 0));
            Ok(())
        })
        .await;
    });
}
