//! A default Gateway takes its own namespace's routes, and other namespaces' only if its class names it.

use berth_testbed::{Bed, NAMESPACE, Objects, Value, http_route, json};

use crate::tenancy::site::Site;

async fn has_parents(tenant: &Objects, route: &str, wanted: &[&str]) {
    let parents = |route: &Value| {
        let entries = route["status"]["parents"].as_array().into_iter().flatten();
        entries.map(|entry| entry["parentRef"]["namespace"].clone()).collect::<Vec<_>>()
    };
    tenant
        .until("HTTPRoute", route, &format!("the parents {wanted:?}"), |route| parents(route) == wanted)
        .await;
}

#[test]
fn a_default_gateway_takes_other_namespaces_routes_only_if_its_class_names_it() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (owner, _web) = site.tenant("team-a").await;
        let guest = bed.namespace_admin("team-b").await;
        let _backends = (bed.backend("team-a/app").await, bed.backend("team-b/app").await);
        for (tenant, namespace) in [(&guest, "team-b"), (&owner, "team-a")] {
            let mut route = http_route(&format!("{namespace}/app"), "", "app");
            let rules = route["spec"]["rules"].take();
            route["spec"] = json!({"useDefaultGateways": "All", "hostnames": [format!("{namespace}.test")], "rules": rules});
            tenant.apply(route).await;
        }
        let web = site.request("team-a/web", 80).await;
        let (own, other) = (web.clone().host("team-a.test"), web.host("team-b.test"));
        let admit = async |from: &str, scope: &str| {
            let listener = json!({"name": "http-80", "port": 80, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": from}}});
            owner
                .patch(
                    "Gateway",
                    "team-a/web",
                    json!({"spec": {"defaultScope": scope, "listeners": [listener]}}),
                )
                .await;
        };
        admit("All", "All").await;
        own.reaches("team-a/app").await;
        assert_eq!(other.echo().await.backend, "team-a/web");
        assert_eq!(
            owner.condition("Gateway", "team-a/web", "DefaultGateway", "True").await["reason"],
            "OwnNamespace"
        );
        has_parents(&owner, "team-a/app", &["team-a"]).await;

        let named = json!({"spec": {"tenants": {"defaultGateways": ["team-a/web"]}}});
        bed.patch("EnvoyProxy", &format!("{NAMESPACE}/berth"), named).await;
        other.reaches("team-b/app").await;
        guest.condition("HTTPRoute", "team-b/app", "Accepted", "True").await;
        let explained = bed.berth().args(["explain", "team-a/web", "http://team-b.test/"]).output().unwrap();
        assert!(
            String::from_utf8_lossy(&explained.stdout).contains("Service team-b/app:80"),
            "{explained:?}"
        );

        admit("Same", "All").await;
        other.reaches("team-a/web").await;
        has_parents(&guest, "team-b/app", &[]).await;
        admit("All", "None").await;
        own.reaches("team-a/web").await;
        has_parents(&owner, "team-a/app", &[]).await;
        site.finish().await;
    });
}
