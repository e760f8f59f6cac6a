//! Tests that local counts outlast edits.

use berth_testbed::{Bed, json};

use super::{by_user, policy, route, rule, selecting, settle, statuses};
use crate::tenancy::site::Site;

#[test]
fn a_local_limit_keeps_its_count_through_edits_of_routes_and_other_policies() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team-a").await;
        let elsewhere = selecting(json!({"sourceCIDR": {"value": "192.0.2.0/24"}}));
        let trial = json!({"queryParams": [{"name": "trial", "value": "1"}], "methods": [{"value": "GET"}]});
        let mut bursting = rule(1, selecting(trial));
        bursting["limit"]["burst"] = 2.into();
        let mut shadow = rule(0, selecting(json!({"path": {"value": "/shadow"}})));
        shadow["shadowMode"] = true.into();
        let rules = [shadow, rule(1, by_user()), rule(0, elsewhere), bursting, rule(1, json!({}))];
        tenant.apply(policy("team-a/web", "Gateway", "local", &rules)).await;
        let plain = site.request("team-a/web", 80).await;
        let (ann, trial) = (plain.clone().header("user", "ann"), plain.clone().path("/?trial=1"));
        // Until its own route is there, it reaches the one for every host.
        let probe = plain.clone().header("user", "probe");
        settle(&tenant, "team-a", &[&probe]).await;
        assert_eq!(statuses([&ann, &ann, &plain, &plain]).await, [200, 429, 200, 429]);
        assert_eq!(statuses([&trial, &trial, &trial]).await, [200, 200, 429]);

        // A route under the same policy, the limited route itself, and a policy that limits nothing.
        route(&tenant, "team-a/second").await;
        let rules = json!([{"timeouts": {"request": "9s"}, "backendRefs": [{"name": "web", "port": 80}]}]);
        tenant.patch("HTTPRoute", "team-a/web", json!({"spec": {"rules": rules}})).await;
        tenant.patch(super::POLICY, "team-a/web", json!({"spec": {"retry": {"numRetries": 1}}})).await;
        settle(&tenant, "team-a", &[&probe]).await;
        let second = plain.clone().host("second");
        assert_eq!(statuses([&ann, &plain, &trial, &second, &second]).await, [429, 429, 429, 200, 429]);
        let watched = plain.clone().path("/shadow").header("user", "bob");
        assert_eq!(statuses([&watched, &watched]).await, [200, 429]);
        let spared = "rate_limit.team-a/web/shadow.http_local_rate_limit.rate_limited";
        assert_eq!(site.bystander.envoy.stat(spared).await, 1);
        site.finish().await;
    });
}
