//! Changes to Berth and to the Envoys, under load.

use berth_testbed::{Load, NAMESPACE, Request, Value, ensure, eventually, http_route, json};

use crate::cluster::{Cluster, is_ready, key_of, run, text};

/// Starts a tenant on each of the chart's classes, and load on both.
async fn under_load(cluster: &Cluster) -> (Load, Request) {
    let tenants = [("team/shared", "berth"), ("team/own", "berth-dedicated")];
    for (key, class) in tenants {
        cluster.tenant(key, class).await;
    }
    let mut load = Load::default();
    for (key, _) in tenants {
        load.add(cluster.served(key).await.1, &[key]);
    }
    (load, cluster.served("team/shared").await.1)
}

async fn tag(image: &str, tag: &str) -> String {
    run(
        "ctr",
        &format!("--namespace k8s.io images tag --force berth.local/{image}:dev berth.local/{image}:{tag}"),
    )
    .await;
    format!("berth.local/{image}:{tag}")
}

/// Shows that every Envoy of the shared fleet follows Berth, by a new route that each must serve.
async fn assert_every_envoy_follows(cluster: &Cluster, host: &str) {
    let key = format!("team/{host}");
    cluster.backend(&key).await;
    let mut route = http_route(&key, "shared", host);
    route["spec"]["hostnames"] = json!([host]);
    cluster.apply(route).await;
    let port = cluster.target_port("team/shared", 80).await;
    for pod in cluster.pods_where("berth-0", 2, |_| true).await {
        let address: std::net::IpAddr = text(&pod["status"]["podIP"]).parse().expect("an IP");
        Request::to((address, port)).host(host).reaches(&key).await;
    }
}

fn image_of(pod: &Value, list: &str) -> String {
    text(&pod["spec"][list][0]["image"]).to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_restarts_no_envoy_and_a_new_envoy_image_rolls_one_fleet_at_a_time_with_no_failed_request()
{
    let cluster = Cluster::start().await;
    let (load, _) = under_load(&cluster).await;
    let before = [cluster.lives("berth-0").await, cluster.lives("team_own").await];

    let berth = tag("berth", "next").await;
    let crd = ("CustomResourceDefinition", "envoyproxies.berth.dev");
    cluster.patch(crd.0, crd.1, json!({"spec": {"names": {"shortNames": ["outdated"]}}})).await;
    cluster.helm(&format!("--set image={berth}")).await;
    assert_eq!(cluster.get(crd.0, crd.1).await["spec"]["names"]["shortNames"], json!(["bproxy"]));
    assert_every_envoy_follows(&cluster, "upgraded").await;
    assert_eq!([cluster.lives("berth-0").await, cluster.lives("team_own").await], before);

    // No such image can be pulled, so the first fleet never finishes. The roll of Berth changes the leader.
    cluster.helm(&format!("--set image={berth} --set envoyImage=berth.local/envoy:missing")).await;
    let trying = eventually("a pod to fail on the image", async || {
        let mut pods = cluster.select("Pod", "berth.dev/fleet").await?;
        pods.retain(|pod| image_of(pod, "containers").ends_with(":missing"));
        ensure!(pods.iter().any(|pod| pod["status"].to_string().contains("ImagePull")), "{pods:?}");
        Ok(pods)
    })
    .await;
    assert_eq!(trying.len(), 1, "{trying:?}");

    let envoy = tag("envoy", "next").await;
    cluster.helm(&format!("--set image={berth} --set envoyImage={envoy}")).await;
    for fleet in ["berth-0", "team_own"] {
        cluster
            .pods_where(fleet, 2, |pod| {
                image_of(pod, "containers") == envoy && image_of(pod, "initContainers") == berth
            })
            .await;
    }
    let tally = load.stop().await;
    println!("{} requests", tally.sent);
    tally.assert_clean();
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_through_a_ca_rotation_nor_with_berth_at_zero_while_an_envoy_is_deleted() {
    let cluster = Cluster::start().await;
    let (load, _) = under_load(&cluster).await;
    let before = cluster.lives("berth-0").await;
    let secret = key_of(&cluster.select("Secret", "berth.dev/fleet=berth-0").await.unwrap()[0]);
    let old = cluster.get("Secret", &secret).await["data"].take();

    let start = json!({"metadata": {"annotations": {"berth.dev/rotate": "start"}}});
    cluster.patch("Secret", &format!("{NAMESPACE}/berth-ca"), start).await;
    // Both CAs are trusted, then the new one signs, then it alone is trusted.
    let mut held = old.clone();
    for changing in ["ca.crt", "tls.crt", "ca.crt"] {
        let next = cluster
            .until("Secret", &secret, changing, |secret| secret["data"][changing] != held[changing])
            .await;
        held = next["data"].clone();
        // The kubelet delivers a Secret within a minute or two, which the default overlap outlasts and the
        // test's does not. An edit of the pod has it do so now.
        let nudge = json!({"metadata": {"annotations": {"nudge": next["metadata"]["resourceVersion"]}}});
        for pod in cluster.select("Pod", "berth.dev/fleet").await.unwrap() {
            cluster.patch("Pod", &key_of(&pod), nudge.clone()).await;
        }
    }
    assert_ne!(held["ca.crt"], old["ca.crt"]);
    assert_every_envoy_follows(&cluster, "rotated").await;
    assert_eq!(cluster.lives("berth-0").await, before);

    cluster.spoil();
    let scale = async |replicas: u32| {
        cluster
            .patch("Deployment", &format!("{NAMESPACE}/berth"), json!({"spec": {"replicas": replicas}}))
            .await
    };
    scale(0).await;
    eventually("Berth to stop", async || {
        ensure!(cluster.select("Pod", "app.kubernetes.io/name=berth").await?.is_empty());
        Ok(())
    })
    .await;
    let (victim, survivor) = (before.first().unwrap(), before.last().unwrap());
    cluster.delete("Pod", &victim.0).await;
    cluster.gone("Pod", &victim.0).await;
    load.run_for(500).await;
    let pods = cluster.select("Pod", "berth.dev/fleet=berth-0").await.unwrap();
    let ready: Vec<_> = pods.iter().filter(|pod| is_ready(pod)).map(key_of).collect();
    assert_eq!(
        (pods.len(), ready),
        (2, vec![survivor.0.clone()]),
        "an Envoy with no configuration is not Ready"
    );

    // These replicas have never known the old CA, so the survivor must have read its new certificate.
    scale(3).await;
    assert_every_envoy_follows(&cluster, "restarted").await;
    assert!(cluster.lives("berth-0").await.contains(survivor));
    let tally = load.stop().await;
    println!("{} requests", tally.sent);
    tally.assert_clean();
}

#[tokio::test(flavor = "multi_thread")]
async fn switching_between_deployment_and_daemon_set_fails_no_request_and_waits_for_a_slow_one() {
    let cluster = Cluster::start().await;
    cluster.class("switching", json!({"shutdown": {"minDrainDuration": "3s"}})).await;
    cluster.tenant("team/web", "switching").await;
    let (_, request) = cluster.served("team/web").await;
    cluster.lives("switching-0").await;
    let mut load = Load::default();
    load.add(request.clone(), &["team/web"]);
    let is_of = |kind: &'static str| move |pod: &Value| pod["metadata"]["ownerReferences"][0]["kind"] == kind;

    let proxy = format!("{NAMESPACE}/switching");
    let switch = |from: &str, to: &str| json!({"spec": {"provider": {"kubernetes": {from: null, to: {}}}}});
    cluster.patch("EnvoyProxy", &proxy, switch("envoyDeployment", "envoyDaemonSet")).await;
    let only = cluster.pods_where("switching-0", 1, is_of("DaemonSet")).await.remove(0);

    // A request that begins once its Envoy is stopping, and outlasts the least drain time.
    let mut connection = request.connect().await.unwrap();
    connection.send(&request).await.unwrap().ok().unwrap();
    cluster.patch("EnvoyProxy", &proxy, switch("envoyDaemonSet", "envoyDeployment")).await;
    cluster
        .until("Pod", &key_of(&only), "to stop", |pod| !pod["metadata"]["deletionTimestamp"].is_null())
        .await;
    let response = connection.send(&request.clone().path("/slow/7")).await.unwrap().ok().unwrap();
    assert_eq!(response.header("connection"), Some("close"));
    cluster.pods_where("switching-0", 2, is_of("ReplicaSet")).await;
    load.stop().await.assert_clean();
}
