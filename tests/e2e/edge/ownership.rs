//! Behind an edge, a name is answered only by the namespace that owns it.

use berth::base::names::OWNED_CONDITION;
use berth_testbed::{Bed, condition, gateway, http_route, json, timed};

use super::site::{BYSTANDER, CLASS, EdgeSite, edge_gateway};

#[test]
fn a_gateway_answers_only_the_names_that_its_namespace_owns() {
    Bed::run(async |bed| {
        let rules = "--set=classes.berth-edge.parameters.hostnames.sharedDomains={apps.example.com}";
        let site = EdgeSite::start(bed, &[rules]).await;
        let (wild, _) = site.tenant_of("wild", CLASS, "shop.team.example.com").await;
        let request = site.https("shop.team.example.com");
        let ((), took) = timed("the first 200", async || request.send().await?.ok().map(drop)).await;
        println!("a new tenant's first 200 took {took:?}");

        // The certificates of both cover the bystander's name, so a browser would reuse their connections for it.
        let names = ["*.example.com", "*.team.example.com", "*.apps.example.com"];
        let (open, _backend) = (bed.namespace_admin("open").await, bed.backend("open/web").await);
        open.apply(site.authority.issue(&names).secret("open/cert")).await;
        wild.apply(site.authority.issue(&names).secret("wild/cert")).await;
        let mut unnamed = gateway("open/web", CLASS, &[80]);
        let https = json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "cert"}]}});
        unnamed["spec"]["listeners"].as_array_mut().unwrap().push(https);
        open.apply(unnamed).await;
        open.apply(http_route("open/web", "web", "web")).await;
        open.condition("HTTPRoute", "open/web", OWNED_CONDITION, "NoHostname").await;

        let mut named = http_route("open/named", "web", "web");
        named["spec"]["parentRefs"][0]["sectionName"] = "https".into();
        named["spec"]["hostnames"] =
            json!(["bystander.example.com", "open.apps.example.com", "old.team.example.com"]);
        open.apply(named).await;
        open.condition("HTTPRoute", "open/named", OWNED_CONDITION, "HostnameConflict").await;
        for request in [site.https("open.apps.example.com"), site.http("open.apps.example.com")] {
            request.reaches("open/web").await;
        }
        for dialled in ["open.apps.example.com", "shop.team.example.com"] {
            for host in ["bystander.example.com", "nobody.example.com"] {
                assert_eq!(
                    site.https(dialled).http2().host(host).send().await.unwrap().status,
                    421,
                    "{dialled} {host}"
                );
            }
        }

        site.https("old.team.example.com").reaches("open/web").await;
        wild.apply(edge_gateway("wild/web", CLASS, "*.team.example.com")).await;
        site.https("new.team.example.com").reaches("wild/web").await;
        assert_eq!(site.https("old.team.example.com").echo().await.backend, "open/web");
        let reused = site.https("new.team.example.com").host("old.team.example.com");
        assert_eq!(reused.send().await.unwrap().status, 421);
        open.delete("HTTPRoute", "open/named").await;
        site.http("old.team.example.com").answers(404).await;

        wild.apply(edge_gateway("wild/web", CLASS, "bystander.example.com")).await;
        wild.until("Gateway", "wild/web", "its listener to be refused", |gateway| {
            condition(&gateway["status"]["listeners"][0], "Accepted")
                .is_some_and(|it| it["reason"] == "HostnameConflict")
        })
        .await;
        assert_eq!(site.https("bystander.example.com").echo().await.backend, BYSTANDER);
        site.finish().await;
    });
}
