//! What `status` and `explain` show of an edge and its claims, to an operator and to a tenant.

use berth_testbed::{Bed, ensure, eventually, json};

use super::site::{CLASS, EDGE, FLEET, edge_gateway};
use crate::inspect::site::{OPERATOR, User, install};

#[test]
fn status_and_explain_know_the_edge_and_who_won_a_name() {
    Bed::run(async |bed| {
        bed.apply_chart(&["ClusterRole", "EnvoyProxy", "GatewayClass"], &[]).await;
        bed.start_load_balancer();
        let replica = install(bed, 1).await.remove(0);
        replica.flag(&format!("--envoy-xds-host={}", replica.host().ip)).restart().await;
        let plain = |key| {
            let mut gateway = edge_gateway(key, CLASS, "shop.example.com");
            gateway["spec"]["listeners"].as_array_mut().unwrap().pop();
            gateway
        };
        bed.tenant("a/web", CLASS).await;
        bed.apply(plain("a/web")).await;
        let _envoys = tokio::join!(bed.start_pod(EDGE), bed.start_pod(FLEET));
        bed.programmed("a/web").await;

        let operator = User::new(bed, OPERATOR).await;
        eventually("the edge's Envoy to have accepted the Gateway", async || {
            let status: berth_testbed::Value =
                serde_json::from_str(&operator.run("status a/web -o json").await.out)?;
            ensure!(
                status["gateways"][0]["edge"] == EDGE && status["gateways"][0]["accepted"] == 1,
                "{status}"
            );
            let envoy = status["envoys"].as_array().unwrap().iter().find(|it| it["fleet"] == EDGE);
            ensure!(
                envoy.is_some_and(|it| it["behind"] == json!([]) && it["server"].is_string()),
                "{status}"
            );
            let fleet = status["fleets"].as_array().unwrap().iter().find(|it| it["name"] == EDGE);
            ensure!(fleet.is_some_and(|it| it["gateways"] == 1), "{status}");
            Ok(())
        })
        .await;

        bed.apply(plain("b/web")).await;
        let won = "shop.example.com at berth-edge belongs to namespace a, so Gateway b/web is refused";
        eventually("the operator to be told who won", async || {
            let run = operator.run("status -n b").await;
            ensure!(run.out.matches(won).count() == 1, "{run:?}");
            Ok(())
        })
        .await;

        let subjects = json!([{"kind": "ServiceAccount", "namespace": "a", "name": "dev"}]);
        let roles = bed.list("ClusterRole").await;
        let name =
            roles.iter().filter_map(|it| it["metadata"]["name"].as_str()).find(|it| it.ends_with(":inspect"));
        bed.apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
            "metadata": {"namespace": "a", "name": "dev"}, "subjects": subjects,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        }))
        .await;
        // Neither may read the class's EnvoyProxy, and the tenant may not read the class or the claims.
        for user in [operator, User::new(bed, "a/dev").await] {
            let run = user.run("explain http://shop.example.com/").await;
            let is_told = run.out.contains("on Gateway a/web")
                && run.out.contains("berth-edge passes shop.example.com");
            assert!(is_told, "{run:?}");
        }
        let mut admin = tokio::process::Command::from(bed.berth());
        let output = admin.args(["explain", "b/web", "http://shop.example.com/"]).output().await.unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("belongs to another namespace"),
            "{output:?}"
        );
    });
}
