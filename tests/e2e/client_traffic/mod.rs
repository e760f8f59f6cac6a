//! What each field of a ClientTrafficPolicy changes for a client or a backend. Each case has a Gateway of its own,
//! and the cases without a policy show what is seen by default.

mod address;
mod connections;
mod protocols;
mod requests;
mod rules;
mod site;
mod tls;
mod wire;

use berth_testbed::{Bed, json};

use self::site::Fixture;

#[test]
fn every_field_changes_what_a_client_or_a_backend_sees() {
    Bed::run(async |bed| {
        bed.class("berth", json!({})).await;
        bed.start_replicas(1).await;
        rules::refusals(bed).await;
        let fixture = &Fixture::new(bed).await;
        tokio::join!(
            address::cases(fixture),
            connections::cases(fixture),
            protocols::cases(fixture),
            requests::cases(fixture),
            tls::cases(fixture),
        );
        connections::keepalive(fixture).await;
        requests::health_while_stopping(fixture).await;
        fixture.assert_all_passed();
        assert_eq!(bed.leader().await.metric("berth_xds_rejections_total").await, 0);
    });
}
