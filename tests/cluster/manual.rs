//! The manual's pages, followed as a new user would, on a packaged chart.

use berth_testbed::{Authority, NAMESPACE, Request, Value, ensure, eventually, json, repository};

use crate::cluster::{Cluster, run, try_run};

/// A page's `yaml` blocks.
fn examples(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join("docs").join(page)).expect("the page");
    text.split("```yaml\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0.to_owned())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_packaged_chart_installs_with_the_manuals_values_and_serves_the_tenants_guide_to_a_namespaces_admin()
 {
    let cluster = Cluster::start().await;
    let directory = tempfile::tempdir().unwrap();
    let save = |name: &str, text: &str| {
        std::fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name).display().to_string()
    };
    let folder = directory.path().display();
    run("helm", &format!("package charts/berth --destination {folder}")).await;
    let values = format!(
        "--namespace {NAMESPACE} --values tests/cluster/values.yaml --values {} --values {}",
        save("cloud.yaml", &examples("cloud-balancers.md")[0]),
        save("metal.yaml", &examples("bare-metal.md")[0]),
    );
    let release = format!("berth {folder}/berth-{}.tgz {values}", env!("CARGO_PKG_VERSION"));
    cluster.spoil();
    run("helm", &format!("upgrade {release} --reset-values --force-conflicts --wait --timeout 3m")).await;
    cluster.condition("GatewayClass", "metal", "Accepted", "True").await;

    // As Argo CD does it.
    let rendered = run("helm", &format!("template {release} --include-crds --set crds.upgrade=false")).await;
    let file = save("rendered.yaml", &rendered);
    run("kubectl", &format!("apply --server-side --force-conflicts --dry-run=server --filename {file}"))
        .await;

    cluster.enforce("team", "restricted").await;
    cluster.backend("team/shop").await;
    for role in ["admin", "edit", "view"] {
        run(
            "kubectl",
            &format!("create rolebinding {role} --namespace team --clusterrole {role} --user {role}"),
        )
        .await;
    }
    let may = async |role: &str, action: &str| {
        try_run("kubectl", &format!("auth can-i {action} --namespace team --as {role}")).await.is_ok()
    };
    eventually("the roles to be aggregated", async || {
        ensure!(may("admin", "create gateways").await && may("edit", "create securitypolicies").await);
        ensure!(may("view", "watch httproutes").await);
        Ok(())
    })
    .await;
    assert!(!may("view", "create httproutes").await);
    assert!(!may("admin", "patch gateways --subresource status").await);
    let apply = async |text: &str| {
        let file = save("web.yaml", text);
        run("kubectl", &format!("apply --namespace team --as admin --filename {file}")).await
    };
    let guide = examples("tenants.md");
    apply(&guide[0]).await;
    cluster.programmed("team/web").await;
    let gateway = cluster.get("Gateway", "team/web").await;
    let address: std::net::IpAddr =
        gateway["status"]["addresses"][0]["value"].as_str().unwrap().parse().unwrap();
    let plain = Request::to((address, 80)).host("shop.example.com");
    plain.reaches("team/shop").await;

    apply(&guide[1]).await;
    assert_eq!(plain.answers(301).await.header("location"), Some("https://shop.example.com/"));
    let authority = Authority::new("shop");
    cluster.apply(authority.issue(&["shop.example.com"]).secret("team/shop-tls")).await;
    Request::to((address, 443)).tls("shop.example.com", &authority.pem()).reaches("team/shop").await;

    apply(&examples("cloud-balancers.md")[1]).await;
    cluster.condition("Gateway", "team/web", "Programmed", "AddressNotUsable").await;
    let service: Value =
        cluster.select("Service", "berth.dev/gateway-namespace=team").await.unwrap().remove(0);
    assert_eq!(service["metadata"]["annotations"]["balancer.example/target-type"], "ip");
    assert_eq!(service["spec"]["allocateLoadBalancerNodePorts"], json!(false));
}
