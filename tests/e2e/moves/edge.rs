//! A Gateway that goes behind the edge and comes back, and one that changes fleet there, under the chart's classes.

use berth_testbed::{Bed, Envoy, Load, NAMESPACE, Record, Value, ensure, eventually, gateway, json};

use super::{change_class, light_load, move_says, moving, rests_on, through};
use crate::edge::site::{CLASS, EdgeSite, FLEET};

const WEB: &str = "a/web";
const HOST: &str = "a.example.com";

async fn services(bed: &Bed) -> Vec<Value> {
    bed.select("Service", "berth.dev/gateway-namespace=a").await.unwrap()
}

async fn address(bed: &Bed, gateway: &str) -> String {
    bed.get("Gateway", gateway).await["status"]["addresses"][0]["value"].as_str().unwrap().to_owned()
}

async fn add_edge_load(site: &EdgeSite<'_>, load: &mut Load) {
    for request in [site.http(HOST), site.https(HOST)] {
        // The status has said that the address answers.
        assert_eq!(request.echo().await.backend, WEB);
        load.add(request, &[WEB]);
    }
}

#[test]
fn a_gateway_that_changes_between_berth_and_the_edge_answers_at_both_addresses_until_the_grace_is_over() {
    Bed::run(async |bed| {
        let site = EdgeSite::start(bed, &[]).await;
        let (tenant, _backend) = site.tenant_of("a", "berth", HOST).await;
        // It keeps the fleet there while the other is away.
        let _neighbour = site.tenant_of("b", "berth", "b.example.com").await;
        let quota = json!({
            "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "a", "name": "one"},
            "spec": {"hard": {"services.loadbalancers": "1"}},
        });
        let fleet = bed.start_pod("berth:0").await;
        site.proxy.add("berth:0", &fleet);
        bed.programmed(WEB).await;
        bed.apply(quota).await;
        let (own, shared) = (address(bed, WEB).await, address(bed, "bystander/web").await);
        let (direct, mut own_load, mut edge_load) =
            (through(&bed.service(WEB).await).host(HOST), light_load(), light_load());
        direct.reaches(WEB).await;
        own_load.add(direct, &[WEB]);

        change_class(&tenant, WEB, CLASS).await;
        moving(bed, WEB, "OldAddressAnswers", &own).await;
        add_edge_load(&site, &mut edge_load).await;
        let uids =
            async || services(bed).await.iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>();
        let both = uids().await;

        // The load balancer that it is leaving still counts.
        tenant.apply(gateway("a/second", "berth", &[80])).await;
        let refusal = bed.condition("Gateway", "a/second", "Programmed", "NoResources").await;
        assert!(refusal["message"].as_str().unwrap().contains("services.loadbalancers"), "{refusal}");
        tenant.delete("Gateway", "a/second").await;

        for (class, new, old) in [("berth", &own, &shared), (CLASS, &shared, &own), ("berth", &own, &shared)]
        {
            change_class(&tenant, WEB, class).await;
            let gateway = moving(bed, WEB, "OldAddressAnswers", &format!("address {old},")).await;
            assert_eq!(gateway["status"]["addresses"][0]["value"], **new);
            bed.programmed(WEB).await;
            edge_load.run_for(20).await;
            assert_eq!(uids().await, both);
        }
        own_load.stop().await.assert_clean();

        site.replica.flag("--address-grace=1s").restart().await;
        change_class(&tenant, WEB, CLASS).await;
        rests_on(bed, WEB, FLEET).await;
        let types: Vec<_> = services(bed).await.iter().map(|it| it["spec"]["type"].clone()).collect();
        assert_eq!(types, ["ClusterIP"]);
        edge_load.stop().await.assert_clean();

        change_class(&tenant, WEB, "berth").await;
        rests_on(bed, WEB, "berth:0").await;
        eventually("the edge to let go of it", async || {
            ensure!(site.https(HOST).send().await.is_err() && services(bed).await.len() == 1);
            Ok(())
        })
        .await;
        site.finish().await;
    });
}

/// Each of its counts of updates that it was sent.
async fn updates(envoy: &Envoy) -> Vec<(String, u64)> {
    envoy.stats().await.into_iter().filter(|(name, _)| name.ends_with(".update_attempt")).collect()
}

#[test]
fn a_gateway_behind_the_edge_gets_a_fleet_to_itself_and_the_edge_is_sent_nothing() {
    Bed::run(async |bed| {
        let drain = ["--set=classes.berth-edge.parameters.shutdown.drainTimeout=2s"];
        let (site, mut load) = (EdgeSite::start(bed, &drain).await, light_load());
        let _tenant = site.tenant("a", HOST).await;
        add_edge_load(&site, &mut load).await;
        bed.at_rest().await;
        let before = updates(&site.edge).await;
        assert!(!before.is_empty());

        let text = move_says(bed, "a/web --alone --wait 0s", 0, FLEET).await;
        let alone = text.lines().nth(1).unwrap().split_whitespace().last().unwrap();
        let deployment = bed.fleet_object("Deployment", alone).await;
        assert_eq!(deployment["metadata"]["namespace"], NAMESPACE);
        let envoy = bed.start_pod(alone).await;
        site.proxy.add(alone, &envoy);
        let gateway = rests_on(bed, WEB, alone).await;
        assert_eq!(Record::of(&gateway).unwrap().class, CLASS);
        load.run_for(50).await;
        load.stop().await.assert_clean();
        assert_eq!(updates(&site.edge).await, before);
        assert!(!envoy.config_dump().await.to_string().contains("bystander"));
        site.finish().await;
    });
}
