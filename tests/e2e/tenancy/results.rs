//! A tenant's slip, or a passing fault, gives no wrong address, status or routing.

use berth_testbed::{Bed, json};

use super::site::Site;

#[test]
fn a_mistyped_class_keeps_the_address() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team-a").await;
        site.request("team-a/web", 80).await.reaches("team-a/web").await;
        tenant.patch("Gateway", "team-a/web", json!({"spec": {"gatewayClassName": "breth"}})).await;
        site.finish().await;
    });
}
