//! A class's limits refuse the newcomer, say so, and leave incumbents and other tenants alone.

use berth_testbed::{Bed, Value, ensure, eventually, gateway, http_route, json};

use super::{bystander::Bystander, table};

/// Its name sorts after the incumbent's, for routes made in one second are ordered by name.
fn later_route(name: &str, header_value: &str) -> Value {
    let mut route = http_route(&format!("greedy/x-{name}"), "web", "web");
    let headers: Vec<Value> =
        (0..16).map(|n| json!({"name": format!("h{n}"), "value": header_value})).collect();
    route["spec"]["rules"][0]["matches"] = json!([{"path": {"value": format!("/{name}")}}]);
    route["spec"]["rules"][0]["filters"] =
        json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": headers}}]);
    route
}

#[test]
fn each_limit_refuses_the_newcomer_alone() {
    Bed::run(async |bed| {
        let mut bystander = Bystander::start(bed).await;
        let limits = json!({"gatewaysPerNamespace": 1, "routesPerGateway": 2, "configBytesPerGateway": 65_536, "connectionsPerGateway": 8});
        bed.patch("EnvoyProxy", "berth-system/berth", json!({"spec": {"limits": limits}})).await;
        bed.tenant("greedy/web", "berth").await;
        let port = bed.target_port("greedy/web", 80).await;
        let envoy = bystander.envoy.clone();
        let is_served = async |name: &str| {
            envoy.request(port).path(&format!("/{name}")).echo().await.headers.contains_key("h0")
        };

        bed.apply(gateway("greedy/another", "berth", &[80])).await;
        table::told(bed, ("Gateway", "greedy/another"), "LimitExceeded", &["gatewaysPerNamespace"]).await;

        bed.apply(later_route("a-large", &"a".repeat(4096))).await;
        table::told(
            bed,
            ("HTTPRoute", "greedy/x-a-large"),
            "ConfigurationTooLarge",
            &["configBytesPerGateway"],
        )
        .await;
        bed.apply(later_route("b-second", "a")).await;
        bed.apply(later_route("c-third", "a")).await;
        table::told(bed, ("HTTPRoute", "greedy/x-c-third"), "TooManyRoutes", &["routesPerGateway"]).await;
        bystander.edit_lands().await;
        assert_eq!(
            [is_served("a-large").await, is_served("b-second").await, is_served("c-third").await],
            [false, true, false]
        );

        let request = envoy.request(port);
        let mut held = Vec::new();
        eventually("eight connections", async || {
            while held.len() < 8 {
                let mut connection = request.connect().await?;
                connection.send(&request).await?.ok()?;
                held.push(connection);
            }
            Ok(())
        })
        .await;
        assert!(request.send().await.is_err(), "a ninth connection was served");
        bystander.edit_lands().await;
        assert_eq!(held[0].send(&request).await.unwrap().status, 200);
        drop(held);
        request.reaches("greedy/web").await;

        bed.delete("HTTPRoute", "greedy/x-b-second").await;
        eventually("the route that waited", async || {
            ensure!(is_served("c-third").await);
            Ok(())
        })
        .await;
        bed.delete("Gateway", "greedy/web").await;
        bed.programmed("greedy/another").await;
        bystander.assert_unharmed().await;
    });
}
