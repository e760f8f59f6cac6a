//! From a released chart and image to this checkout's, under load. `./dev upgrade` builds the release and runs this.

use berth_testbed::{Authority, Load, NAMESPACE, Record, Request, Value, ensure, eventually, json};

use crate::cluster::{Cluster, is_ready, run};

const TENANTS: [(&str, &str); 2] = [("team-a/web", "berth"), ("team-b/web", "berth-dedicated")];
/// `ann:change-me`.
const LOGIN: &str = "Basic YW5uOmNoYW5nZS1tZQ==";

/// Gives a tenant HTTPS behind a login, a TCP port, and an annotation and a label on its Service.
async fn furnish(cluster: &Cluster, key: &str, authority: &Authority) {
    let namespace = key.split_once('/').expect("NAMESPACE/NAME").0;
    cluster.apply(authority.issue(&["shop.example.com"]).secret(&format!("{namespace}/tls"))).await;
    let spec = json!({
        "infrastructure": {"annotations": {"example.com/owner": namespace}, "labels": {"cost-centre": "7"}},
        "listeners": [
            {"name": "http-80", "port": 80, "protocol": "HTTP"},
            {"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "tls"}]}},
            {"name": "tcp", "port": 9000, "protocol": "TCP"},
        ],
    });
    cluster.patch("Gateway", key, json!({"spec": spec})).await;
    cluster
        .apply(format!(
            "
            apiVersion: gateway.networking.k8s.io/v1
            kind: TCPRoute
            metadata: {{namespace: {namespace}, name: web}}
            spec: {{parentRefs: [{{name: web}}], rules: [{{backendRefs: [{{name: web, port: 80}}]}}]}}
            ---
            apiVersion: v1
            kind: Secret
            metadata: {{namespace: {namespace}, name: staff}}
            stringData: {{.htpasswd: 'ann:{{SHA}}6NSi9zGis3/LFpY50UzLk1CVLVk='}}
            ---
            apiVersion: berth.dev/v1alpha1
            kind: SecurityPolicy
            metadata: {{namespace: {namespace}, name: login}}
            spec:
              targetRefs: [{{group: gateway.networking.k8s.io, kind: Gateway, name: web, sectionName: https}}]
              basicAuth: {{users: {{name: staff}}}}"
        ))
        .await;
}

/// All that an upgrade must leave as it is.
async fn places(cluster: &Cluster) -> Vec<(Record, Value)> {
    let mut places = Vec::new();
    for (key, _) in TENANTS {
        cluster.condition("Gateway", key, "Accepted", "True").await;
        cluster.programmed(key).await;
        let (gateway, service) = (cluster.get("Gateway", key).await, cluster.service(key).await);
        let metadata = &service["metadata"];
        let kept = json!({
            "addresses": gateway["status"]["addresses"], "service": metadata["uid"], "spec": service["spec"],
            "annotation": metadata["annotations"]["example.com/owner"], "label": metadata["labels"]["cost-centre"],
        });
        assert!(kept["annotation"].is_string() && kept["label"].is_string(), "{service}");
        places.push((cluster.record(key).await, kept));
    }
    places
}

/// Waits until Berth has rolled all that it means to, and the last old pod is gone.
async fn settled(cluster: &Cluster) {
    // One wait for each fleet, since they roll in turn.
    for fleet in ["berth-0", "team-b_web", "berth-0"] {
        eventually(&format!("the pods of {fleet} to settle"), async || {
            let selector = format!("berth.dev/fleet={fleet}");
            let (deployments, pods) =
                (cluster.select("Deployment", &selector).await?, cluster.select("Pod", &selector).await?);
            let (metadata, status) = (&deployments[0]["metadata"], &deployments[0]["status"]);
            ensure!(status["observedGeneration"] == metadata["generation"], "{status}");
            ensure!(status["updatedReplicas"] == pods.len() && pods.iter().all(is_ready), "{status}");
            Ok(())
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a build of the last release; ./dev upgrade runs it"]
async fn an_upgrade_from_the_last_release_moves_and_drops_nothing() {
    let released = std::env::var("BERTH_RELEASED_CHART").expect("use `./dev upgrade`");
    let (cluster, authority) = (Cluster::connect().await, Authority::new("shop"));
    let images = "--set image=berth.local/berth:released --set envoyImage=berth.local/envoy:dev";
    run("helm", &format!("install berth {released} --namespace {NAMESPACE} --wait {images}")).await;
    for (key, class) in TENANTS {
        cluster.tenant(key, class).await;
        furnish(&cluster, key, &authority).await;
    }
    let (mut load, mut intruders) = (Load::default(), Load::default());
    for (key, _) in TENANTS {
        let (address, http) = cluster.served(key).await;
        let https = Request::to((address, 443)).tls("shop.example.com", &authority.pem());
        https.answers(401).await;
        for request in [http, https.clone().header("authorization", LOGIN), Request::to((address, 9000))] {
            request.reaches(key).await;
            load.add(request, &[key]);
        }
        intruders.add(https, &[]);
    }
    settled(&cluster).await;
    let before = places(&cluster).await;

    let upgrade = format!("upgrade berth charts/berth --namespace {NAMESPACE} --reset-then-reuse-values");
    run("helm", &format!("{upgrade} --wait --set image=berth.local/berth:dev")).await;
    run("kubectl", &format!("rollout status --namespace {NAMESPACE} deployment/berth --timeout 3m")).await;
    // This shows that a replica of the new release leads.
    cluster.tenant("team-c/web", "berth").await;
    let _ = cluster.served("team-c/web").await;
    let is_limited = |pod: &Value| pod["spec"]["containers"][0]["resources"]["limits"]["memory"].is_string();
    cluster.pods_where("berth-0", 2, is_limited).await;
    settled(&cluster).await;
    assert_eq!(places(&cluster).await, before);

    let (tally, intruders) = (load.stop().await, intruders.stop().await);
    println!("{} requests, of which {} failed", tally.sent, tally.failed);
    println!("{} requests without a login, of which {} passed", intruders.sent, intruders.crossed);
    tally.assert_clean();
    assert!(intruders.sent > 0 && intruders.crossed == 0, "{intruders:?}");
}
