//! A Gateway's own EnvoyProxy sets its TLS to backends, the order of its rules, and whether it uses cluster IPs.

use berth_testbed::{Authority, Backend, Bed, Value, eventually, json};

use super::running;
use crate::tenancy::{
    route_filters::{object, route},
    site::Site,
};

#[test]
fn an_envoy_proxy_sets_backend_tls_the_order_of_rules_and_routing_by_cluster_ip() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _web) = site.tenant("team-a").await;
        let web = site.request("team-a/web", 80).await;
        let set = async |spec: Value| drop(tenant.apply(object("EnvoyProxy", "own", spec)).await);
        set(json!({"routingType": "Endpoint"})).await;
        let parameters =
            json!({"parametersRef": {"group": "berth.dev", "kind": "EnvoyProxy", "name": "own"}});
        tenant.patch("Gateway", "team-a/web", json!({"spec": {"infrastructure": parameters}})).await;

        let (authority, strict) = (Authority::new("ca"), bed.backend("team-a/strict").await);
        strict.serve_tls(&authority.issue(&["strict.test"]), Some(&authority.pem())).await;
        tenant.apply(authority.issue(&["client.test"]).secret("team-a/client")).await;
        let endpoint = json!({"fqdn": {"hostname": "strict", "port": 443}});
        tenant
            .apply(object(
                "Backend",
                "tls",
                json!({"endpoints": [endpoint], "tls": {"insecureSkipVerify": true}}),
            ))
            .await;
        route(
            &tenant,
            "tls",
            json!({"backendRefs": [{"group": "berth.dev", "kind": "Backend", "name": "tls"}]}),
        )
        .await;
        let secure = web.clone().path("/tls");
        secure.answers(503).await;
        set(json!({"backendTLS": {"clientCertificateRef": {"name": "client"}}})).await;
        secure.reaches("team-a/strict").await;
        set(json!({"backendTLS": {"clientCertificateRef": {"name": "client"}, "ecdhCurves": ["P-521"]}}))
            .await;
        secure.answers(503).await;
        set(json!({"backendTLS": {"clientCertificateRef": {"namespace": "bystander", "name": "client"}}}))
            .await;
        assert_eq!(
            tenant.condition("Gateway", "team-a/web", "ResolvedRefs", "False").await["reason"],
            "RefNotPermitted"
        );

        let to = |name, port: u16| json!([{"name": name, "port": port}]);
        let rules = json!([{"backendRefs": to("web", 80)}, {"matches": [{"path": {"value": "/late"}}], "backendRefs": to("strict", 80)}]);
        tenant.patch("HTTPRoute", "team-a/web", json!({"spec": {"rules": rules}})).await;
        let late = web.clone().path("/late");
        late.reaches("team-a/strict").await;
        set(json!({"preserveRouteOrder": true})).await;
        late.reaches("team-a/web").await;

        // The bed has no kube-proxy, so a backend has the cluster IP itself.
        let (proxy, other) = (bed.start_backend("cluster IP").await, bed.start_backend("team-b/db").await);
        let range =
            json!({"cidrs": [format!("{}/24", std::net::Ipv4Addr::from_bits(proxy.ip.to_bits() & !0xff))]});
        bed.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "bed"}, "spec": range})).await;
        let mut service = Backend::service("team-a/meshed");
        (service["spec"]["clusterIP"], service["spec"]["ports"][0]["port"]) = (json!(proxy.ip), json!(8080));
        eventually("the API server to take the range", async || tenant.try_apply(&service).await).await;
        bed.apply(Backend::endpoint_slice("team-a/meshed", &[&strict])).await;
        set(json!({"routingType": "Endpoint"})).await;
        route(&tenant, "meshed", json!({"backendRefs": to("meshed", 8080)})).await;
        let meshed = web.clone().path("/meshed");
        meshed.reaches("team-a/strict").await;
        set(json!({"routingType": "Service"})).await;
        meshed.reaches("cluster IP").await;
        let target = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "meshed"}]);
        let policy = |routing| {
            object("BackendTrafficPolicy", "meshed", json!({"targetRefs": target, "routingType": routing}))
        };
        tenant.apply(policy("Endpoint")).await;
        meshed.reaches("team-a/strict").await;
        set(json!({"routingType": "Endpoint"})).await;
        tenant.apply(policy("Service")).await;
        meshed.reaches("cluster IP").await;
        running(bed, "team-b/db", other.ip).await;
        bed.apply(Backend::endpoint_slice("team-a/meshed", &[&strict, &other])).await;
        meshed.reaches("team-a/strict").await;
        assert_eq!(other.requests(), 0);
        site.finish().await;
    });
}
