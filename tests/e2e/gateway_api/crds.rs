//! Clusters lag: older releases of the CRDs, either channel, and kinds that are installed later.

use berth_testbed::{Authority, Bed, Channel, Crds, Envoy, ensure, eventually, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
};

use super::{assert_nothing_rejected, gateway, object, route, start};

/// Adds a TCP listener, and a route for it at an API version.
async fn serve_tcp(bed: &Bed, envoy: &Envoy, version: &str) {
    let mut tcp = route("TCPRoute", "tcp", json!([{"backendRefs": [{"name": "web", "port": 9000}]}]));
    tcp["apiVersion"] = format!("gateway.networking.k8s.io/{version}").into();
    bed.apply(tcp).await;
    bed.condition("TCPRoute", "a/tcp", "Accepted", "True").await;
    let address = envoy.address(bed.target_port("a/web", 9000).await);
    eventually("the backend's greeting", async || {
        let mut line = String::new();
        BufReader::new(TcpStream::connect(address).await?).read_line(&mut line).await?;
        ensure!(line == "a/web\n", "{line:?}");
        Ok(())
    })
    .await;
}

/// Every kind that all the releases have is served, and its status survives their schemas unpruned.
async fn serve_the_common_kinds(bed: &Bed) -> Envoy {
    let (envoy, request) = start(bed).await;
    let authority = Authority::new("authority");
    bed.backend("b/secure").await.serve_tls(&authority.issue(&["secure.example.com"]), None).await;
    bed.apply(authority.config_map("b/ca")).await;
    let from = ["HTTPRoute", "TLSRoute"]
        .map(|kind| json!({"group": "gateway.networking.k8s.io", "kind": kind, "namespace": "a"}));
    let validation = json!({"hostname": "secure.example.com", "caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "ca"}]});
    for mut in_b in [
        object("ReferenceGrant", "secure", json!({"from": from, "to": [{"group": "", "kind": "Service"}]})),
        object(
            "BackendTLSPolicy",
            "secure",
            json!({"targetRefs": [{"group": "", "kind": "Service", "name": "secure"}], "validation": validation}),
        ),
    ] {
        in_b["metadata"]["namespace"] = "b".into();
        bed.apply(in_b).await;
    }
    let mut web = gateway(
        "web",
        json!([{"name": "http", "port": 80, "protocol": "HTTP"}, {"name": "tcp", "port": 9000, "protocol": "TCP"}]),
    );
    web["spec"]["allowedListeners"] = json!({"namespaces": {"from": "Same"}});
    bed.apply(web).await;
    let listeners = json!([{"name": "tls", "port": 443, "protocol": "TLS", "tls": {"mode": "Passthrough"}}]);
    bed.apply(object("ListenerSet", "more", json!({"parentRef": {"name": "web"}, "listeners": listeners})))
        .await;
    let secure = json!([{"namespace": "b", "name": "secure", "port": 443}]);
    let parents = json!([{"kind": "ListenerSet", "name": "more"}]);
    let tls = json!({"parentRefs": parents, "hostnames": ["secure.example.com"], "rules": [{"backendRefs": secure}]});
    bed.apply(object("TLSRoute", "secure", tls)).await;
    bed.apply(route(
        "HTTPRoute",
        "secure",
        json!([{"matches": [{"path": {"value": "/secure"}}], "backendRefs": secure}]),
    ))
    .await;
    bed.apply(route("GRPCRoute", "grpc", json!([{"backendRefs": [{"name": "web", "port": 80}]}]))).await;

    request.clone().path("/secure").reaches("b/secure").await;
    envoy
        .request(bed.target_port("a/web", 443).await)
        .tls("secure.example.com", &authority.pem())
        .reaches("b/secure")
        .await;
    bed.condition("GRPCRoute", "a/grpc", "Accepted", "True").await;
    let grpc = request.http2().header("content-type", "application/grpc");
    eventually("gRPC to reach its backend in HTTP/2", async || {
        ensure!(grpc.send().await?.echo()?.version == "HTTP/2.0");
        Ok(())
    })
    .await;
    bed.condition("BackendTLSPolicy", "b/secure", "Accepted", "True").await;
    bed.condition("ListenerSet", "a/more", "Programmed", "True").await;
    bed.programmed("a/web").await;
    bed.at_rest().await;
    assert_nothing_rejected(bed).await;
    envoy
}

fn on(release: &str, channel: Channel) -> berth_testbed::Options {
    Bed::options().crds(Crds::gateway_api(release, channel).and(Crds::berth()))
}

#[test]
fn the_standard_crds_of_v1_5_are_served_and_an_upgrade_brings_tcp_routes_without_a_restart() {
    on("v1.5.1", Channel::Standard).run(async |bed| {
        let envoy = serve_the_common_kinds(bed).await;
        let pid = bed.replicas()[0].pid();
        bed.install(Crds::gateway_api(Crds::NEWEST, Channel::Standard)).await;
        serve_tcp(bed, &envoy, "v1").await;
        assert!(bed.replicas()[0].is_running() && bed.replicas()[0].pid() == pid);
    });
}

#[test]
fn the_experimental_crds_of_v1_5_are_served_with_tcp_routes_at_their_alpha_version() {
    on("v1.5.1", Channel::Experimental)
        .run(async |bed| serve_tcp(bed, &serve_the_common_kinds(bed).await, "v1alpha2").await);
}

#[test]
fn the_standard_crds_of_v1_6_are_served() {
    on("v1.6.3", Channel::Standard)
        .run(async |bed| serve_tcp(bed, &serve_the_common_kinds(bed).await, "v1").await);
}
