//! When Envoy rejects something that passed validation, its owner is told and nobody else notices.

use std::net::TcpListener;

use berth_testbed::{Bed, Envoy, Load, Value, ensure, eventually, http_route, json};

const BYSTANDER: &str = "bystander/web";
const REGEX: &str = "regex/web";
const BLOCKED: &str = "blocked/web";
const PORTS: std::ops::RangeInclusive<u16> = 10000..=10007;

/// An Envoy whose operator has lowered the limit on regexes below Berth's, and on whose host something else has
/// these ports.
pub(crate) async fn start_awkward_envoy(bed: &Bed, taken: &[u16]) -> (Envoy, Vec<TcpListener>) {
    let envoy = bed.add_envoy();
    let occupy = |port: &u16| TcpListener::bind(("0.0.0.0", *port)).unwrap();
    let squatters = envoy.host().enter(|| taken.iter().map(occupy).collect());
    let mut bootstrap = bed.bootstrap(&envoy, "berth:0").await;
    bootstrap["layered_runtime"]["layers"][0]["static_layer"]["re2.max_program_size.error_level"] =
        100.into();
    envoy.start(&bootstrap, &[]).await;
    envoy.ready().await;
    (envoy, squatters)
}

pub(crate) fn route_with(key: &str, rule: Value) -> Value {
    let mut route = http_route(key, "web", "web");
    route["spec"]["rules"].as_array_mut().unwrap().push(rule);
    route
}

/// The `Programmed` condition, once it and an Event both tell of the rejection.
async fn told(bed: &Bed, key: &str, words: &str) -> Value {
    let condition = bed.condition("Gateway", key, "Programmed", "Rejected").await;
    let message = condition["message"].as_str().unwrap();
    assert!(message.contains(words) && !message.contains("bystander"), "{condition}");
    eventually(&format!("an Event for {key}"), async || {
        let events = bed.try_list("Event").await?;
        let tells = |event: &Value| {
            key.split('/').next() == event["metadata"]["namespace"].as_str()
                && (event["type"] == "Warning" && event["reason"] == "Rejected")
                && (event["message"] == message || event["note"] == message)
        };
        ensure!(events.iter().any(tells), "{events:?}");
        Ok(())
    })
    .await;
    condition
}

/// Adds a rule to the bystander's route, and waits until it answers.
async fn edit_bystander(bed: &Bed, envoy: &Envoy, path: &str) {
    let redirect = json!({"type": "RequestRedirect", "requestRedirect": {"hostname": "elsewhere.example"}});
    bed.apply(route_with(BYSTANDER, json!({"matches": [{"path": {"value": path}}], "filters": [redirect]})))
        .await;
    envoy.request(bed.target_port(BYSTANDER, 80).await).path(path).answers(302).await;
}

#[test]
fn a_rejection_seen_by_a_follower_is_told_contained_and_kept_through_failovers() {
    Bed::run(async |bed| {
        bed.class("berth", json!({"portRange": {"min": PORTS.start(), "max": PORTS.end()}})).await;
        bed.start_replicas(3).await;
        let _backends = (bed.tenant(BYSTANDER, "berth").await, bed.tenant(REGEX, "berth").await);
        let held = [bed.record(BYSTANDER).await.tcp(80).port, bed.record(REGEX).await.tcp(80).port];
        let rest: Vec<u16> = PORTS.filter(|port| !held.contains(port)).collect();
        let mut on_follower = None;
        for _ in 0..20 {
            let (envoy, squatters) = start_awkward_envoy(bed, &rest).await;
            if bed.server_of(&envoy).await.name != bed.leader().await.name {
                on_follower = Some((envoy, squatters));
                break;
            }
            envoy.kill();
        }
        let (envoy, squatters) = on_follower.expect("one of twenty Envoys hashes to a follower");
        let mut load = Load::default();
        for (key, port) in [BYSTANDER, REGEX].into_iter().zip(held) {
            bed.programmed(key).await;
            envoy.request(port).reaches(key).await;
            load.add(envoy.request(port), &[key]);
        }

        let path = json!({"type": "RegularExpression", "value": "/[a-z]{200}"});
        let rule = json!({"matches": [{"path": path}], "backendRefs": [{"name": "web", "port": 80}]});
        bed.apply(route_with(REGEX, rule)).await;
        let _backend = bed.tenant(BLOCKED, "berth").await;
        let conditions =
            async || [told(bed, REGEX, "RE2 program size").await, told(bed, BLOCKED, "in use").await];
        let first = conditions().await;
        edit_bystander(bed, &envoy, "/rejected").await;

        for fault in ["/server", "/leader"] {
            let victim = if fault == "/server" { bed.server_of(&envoy).await } else { bed.leader().await };
            victim.kill();
            edit_bystander(bed, &envoy, fault).await;
            eventually("the Envoy's replica to withhold both", async || {
                let metrics = bed.try_server_of(&envoy).await?.try_metrics().await?;
                ensure!(metrics.count("berth_xds_withheld_resources") == 2);
                Ok(())
            })
            .await;
            bed.leader().await;
            bed.at_rest().await;
            assert_eq!(conditions().await, first, "after the loss of the {fault}");
        }
        let server = bed.server_of(&envoy).await;
        let nacks = async || {
            server.try_metrics().await.unwrap().labelled("berth_xds_rejections_total", &[("type", "routes")])
        };
        let before = nacks().await;
        bed.heartbeats(3).await;
        assert!(before >= Some(1.0) && nacks().await == before, "the routes are sent once");

        let (fresh, more_squatters) = start_awkward_envoy(bed, &rest).await;
        assert_eq!(fresh.request(held[0]).echo().await.backend, BYSTANDER);
        assert_eq!(fresh.request(held[1]).send().await.unwrap().status, 404);
        bed.programmed(BYSTANDER).await;

        drop((squatters, more_squatters));
        bed.apply(http_route(REGEX, "web", "web")).await;
        for key in [REGEX, BLOCKED] {
            bed.programmed(key).await;
            for envoy in [&envoy, &fresh] {
                envoy.request(bed.target_port(key, 80).await).reaches(key).await;
            }
        }
        load.stop().await.assert_clean();
    });
}
