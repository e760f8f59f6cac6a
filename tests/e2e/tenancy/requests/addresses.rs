//! Address rules behind Services that may replace a client's address with a node's.

use berth_testbed::{Bed, NAMESPACE, Value, ensure, eventually, json};

use super::{accepted, route};
use crate::{
    isolation::table::told,
    security::site::{WEB, policy},
    tenancy::site::Site,
};

/// It denies one network that no client here is in.
fn blocklist(namespace: &str, route: &str) -> Value {
    let rule = json!({"action": "Deny", "principal": {"clientCIDRs": ["192.0.2.0/24"]}});
    let spec = json!({"authorization": {"defaultAction": "Allow", "rules": [rule]}});
    let mut policy = policy("blocklist", "HTTPRoute", route, spec);
    policy["metadata"]["namespace"] = namespace.into();
    policy
}

async fn traffic_policy_becomes(bed: &Bed, namespace: &str, wanted: &str) {
    eventually(&format!("the Service of {namespace} to be {wanted}"), async || {
        let services = bed.select("Service", &format!("berth.dev/gateway-namespace={namespace}")).await?;
        ensure!(services[0]["spec"]["externalTrafficPolicy"] == wanted, "it is {}", services[0]["spec"]);
        Ok(())
    })
    .await;
}

/// The policy's generation stays while the cause changes, so this waits for the message.
async fn is_refused(bed: &Bed, namespace: &str, cause: &str) {
    let policy = format!("{namespace}/blocklist");
    told(bed, ("SecurityPolicy", &policy), "Invalid", &["would judge a node's address", cause]).await;
}

#[test]
fn an_address_rule_gets_the_clients_address_or_closes_its_routes() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team").await;
        let request = site.request(WEB, 80).await;
        let open = json!([{"name": "http-80", "port": 80, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "All"}}}]);
        tenant.patch("Gateway", WEB, json!({"spec": {"listeners": open}})).await;

        // A guest of the Gateway cannot change its Service.
        let (guest, _backend) = (bed.namespace_admin("guest").await, bed.backend("guest/web").await);
        let mut visiting = route("guest/web", "guest.test", &[("PathPrefix", "/")]);
        visiting["spec"]["parentRefs"][0]["namespace"] = "team".into();
        accepted(&guest, visiting).await;
        guest.apply(blocklist("guest", "web")).await;
        is_refused(bed, "guest", "only a policy in the Gateway's namespace").await;
        let visitor = request.clone().host("guest.test");
        visitor.answers(500).await;
        request.reaches(WEB).await;
        traffic_policy_becomes(bed, "team", "Cluster").await;

        // Its owner's rule does, even while it is invalid.
        accepted(&tenant, blocklist("team", "web")).await;
        traffic_policy_becomes(bed, "team", "Local").await;
        traffic_policy_becomes(bed, "bystander", "Cluster").await;
        visitor.reaches("guest/web").await;
        request.reaches(WEB).await;
        tenant.patch("SecurityPolicy", "team/blocklist", json!({"spec": {"oidc": {}}})).await;
        request.answers(500).await;
        tenant.condition("SecurityPolicy", "team/blocklist", "Accepted", "Invalid").await;
        visitor.reaches("guest/web").await;
        traffic_policy_becomes(bed, "team", "Local").await;
        let class = format!("{NAMESPACE}/berth");
        let configure =
            async |spec: Value| drop(bed.patch("EnvoyProxy", &class, json!({"spec": spec})).await);
        configure(json!({"limits": {"nodePortsPerNamespace": 1}})).await;
        tenant.delete("SecurityPolicy", "team/blocklist").await;
        traffic_policy_becomes(bed, "team", "Cluster").await;
        visitor.answers(500).await;

        // The health check of a Local Service takes a NodePort, and the namespace now has none to spare.
        tenant.apply(blocklist("team", "web")).await;
        is_refused(bed, "team", "could not be given externalTrafficPolicy Local").await;
        request.answers(500).await;
        configure(json!({"limits": {"nodePortsPerNamespace": null}})).await;
        request.reaches(WEB).await;

        for service in [
            json!({"externalTrafficPolicy": "Cluster"}),
            json!({"externalTrafficPolicy": null, "type": "NodePort"}),
        ] {
            configure(json!({"provider": {"kubernetes": {"envoyService": service}}})).await;
            is_refused(bed, "team", "has externalTrafficPolicy Cluster.").await;
            request.answers(500).await;

            let mut detection = policy(
                "proxy",
                "Gateway",
                "web",
                json!({"clientIPDetection": {"xForwardedFor": {"numTrustedHops": 1}}}),
            );
            detection["kind"] = "ClientTrafficPolicy".into();
            accepted(&tenant, detection).await;
            request.clone().header("x-forwarded-for", "192.0.2.1").answers(403).await;
            visitor.reaches("guest/web").await;
            traffic_policy_becomes(bed, "team", "Cluster").await;
            tenant.delete("ClientTrafficPolicy", "team/proxy").await;
        }
        site.finish().await;
    });
}
