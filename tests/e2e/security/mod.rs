//! SecurityPolicy: what each field does, that no edit opens a route, and that no mistake harms a bystander.

mod authorization;
mod credentials;
mod edits;
pub(crate) mod ext_auth;
mod jwt;
pub(crate) mod key_server;
mod refusals;
mod schema;
pub(crate) mod site;
pub(crate) mod tokens;

use berth_testbed::{Bed, json};

use self::site::Site;

#[test]
fn every_field_changes_what_a_client_or_a_backend_sees() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let drains = site.drains().await;
        credentials::cors(&site).await;
        credentials::basic(&site).await;
        credentials::api_keys(&site).await;
        jwt::local_keys(&site).await;
        jwt::kinds_of_key(&site).await;
        jwt::providers_and_tolerance(&site).await;
        jwt::remote_keys(&site).await;
        ext_auth::over_http(&site).await;
        ext_auth::over_grpc(&site).await;
        authorization::requests(&site).await;
        authorization::claims(&site).await;
        assert_eq!(site.drains().await, drains, "a route's policy drained its listener");

        // Without a policy of its own, a route has the Gateway's. With `mergeType` it has both.
        let deny_posts = json!({"action": "Deny", "principal": {"clientCIDRs": ["0.0.0.0/0"]}, "operation": {"methods": ["POST"]}});
        site.on_gateway(
            "parent",
            json!({"authorization": {"defaultAction": "Allow", "rules": [deny_posts]}}),
        )
        .await;
        site.request("open").method("POST").answers(403).await;
        let merged = site
            .guard("merged", json!({"mergeType": "StrategicMerge", "basicAuth": site::basic_auth()}))
            .await;
        site::expect([
            (merged.clone(), 401),
            (site::as_ann(&merged), 200),
            (site::as_ann(&merged).method("POST"), 403),
        ])
        .await;
        bed.delete("SecurityPolicy", "team/parent").await;

        authorization::connections(&site).await;
        assert_eq!(bed.replicas()[0].metric("berth_xds_rejections_total").await, 0);
    });
}
