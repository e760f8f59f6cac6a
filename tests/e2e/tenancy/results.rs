//! A tenant's slip, or a passing fault, gives no wrong address, status or routing.

use std::{net::Ipv4Addr, time::Duration};

use berth_testbed::{Bed, Load, Value, condition, ensure, eventually, gateway, json};
use tokio::net::UdpSocket;

use super::site::Site;
use crate::isolation::table::told;

const WEB: &str = "team-a/web";

fn listener(protocol: &str, port: u16) -> Value {
    json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": port})
}

fn stream_route(kind: &str, gateway: &str, backends: Value) -> Value {
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"namespace": "team-a", "name": gateway},
        "spec": {"parentRefs": [{"name": gateway}], "rules": [{"backendRefs": backends}]},
    })
}

#[test]
fn a_mistyped_class_keeps_the_service_and_the_address() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team-a").await;
        let mut load = Load::default();
        load.add(site.request(WEB, 80).await, &[WEB]);
        let place = async || {
            let (service, gateway) = (bed.service(WEB).await, bed.get("Gateway", WEB).await);
            (
                service["metadata"]["uid"].clone(),
                gateway["status"]["addresses"].clone(),
                bed.record(WEB).await,
            )
        };
        let before = place().await;

        tenant.patch("Gateway", WEB, json!({"spec": {"gatewayClassName": "breth"}})).await;
        told(bed, ("Gateway", WEB), "Invalid", &["spec.gatewayClassName", "breth does not exist"]).await;
        site.bystander.replica.restart().await;
        bed.leader().await;
        bed.at_rest().await;
        assert_eq!(place().await, before);

        tenant.patch("Gateway", WEB, json!({"spec": {"gatewayClassName": "berth"}})).await;
        tenant.condition("Gateway", WEB, "Accepted", "True").await;
        tenant.programmed(WEB).await;
        assert_eq!(place().await, before);
        load.stop().await.assert_clean();
        site.finish().await;
    });
}

#[test]
fn an_accepted_tcp_port_does_not_count_for_a_rejected_udp_port() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team-a").await;
        let mut dns = gateway("team-a/dns", "berth-dedicated", &[]);
        dns["spec"]["listeners"] = json!([listener("TCP", 53)]);
        tenant.apply(&dns).await;
        for kind in ["TCPRoute", "UDPRoute"] {
            tenant.apply(stream_route(kind, "dns", json!([{"name": "web", "port": 9000}]))).await;
        }
        let envoy = bed.start_pod("team-a/dns").await;
        let port = bed.target_port("team-a/dns", 53).await;
        let _occupant =
            envoy.host().enter(|| std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap());

        dns["spec"]["listeners"] = json!([listener("TCP", 53), listener("UDP", 53)]);
        tenant.apply(&dns).await;
        tenant.condition("Gateway", "team-a/dns", "Programmed", "Rejected").await;
        assert_eq!(bed.record("team-a/dns").await.claims["UDP/53"].port, port);
        let listeners = tenant.get("Gateway", "team-a/dns").await["status"]["listeners"].take();
        let reason = |at: usize| &condition(&listeners[at], "Programmed").unwrap()["reason"];
        assert_eq!([reason(0), reason(1)], ["Programmed", "Invalid"]);
        let ports = bed.service("team-a/dns").await["spec"]["ports"].take();
        let udp = ports.as_array().unwrap().iter().find(|it| it["protocol"] == "UDP");
        assert!(udp.is_none_or(|udp| udp["targetPort"] != port), "{ports}");
        site.bystander.assert_served().await;
    });
}

#[test]
fn a_failing_service_write_shows_only_once_it_lasts() {
    Bed::options().flag("--programmed-grace=5m").run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team-a").await;
        let version = async || tenant.get("Gateway", WEB).await["metadata"]["resourceVersion"].take();
        bed.at_rest().await;
        let before = version().await;

        // The API server answers 500 for as long as it cannot reach a webhook.
        bed.apply(json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "down"},
            "webhooks": [{
                "name": "down.example.com", "clientConfig": {"url": "https://127.0.0.1:1"},
                "sideEffects": "None", "admissionReviewVersions": ["v1"],
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"], "operations": ["CREATE", "UPDATE"]}],
            }],
        }))
        .await;
        eventually("the webhook to take effect", async || {
            let touch = json!({"metadata": {"labels": {"touched": fastrand::u32(..).to_string()}}});
            ensure!(bed.try_patch("Service", WEB, touch).await.is_err());
            Ok(())
        })
        .await;
        let service = json!({"envoyService": {"annotations": {"example.com/edited": "yes"}}});
        bed.patch("EnvoyProxy", "berth-system/berth", json!({"spec": {"provider": {"kubernetes": service}}})).await;
        tenant.apply(gateway("team-a/new", "berth", &[80])).await;
        told(bed, ("Gateway", "team-a/new"), "Pending", &["Service could not be written", "down.example.com"]).await;

        bed.delete("ValidatingWebhookConfiguration", "down").await;
        tenant.programmed("team-a/new").await;
        eventually("the annotation", async || {
            ensure!(bed.try_service(WEB).await?["metadata"]["annotations"]["example.com/edited"] == "yes");
            Ok(())
        })
        .await;
        assert_eq!(version().await, before);
        site.finish().await;
    });
}

#[test]
fn the_share_of_an_invalid_or_empty_udp_backend_is_dropped() {
    Bed::run(async |bed| {
        let site = Site::start(bed).await;
        let (tenant, _backend) = site.tenant("team-a").await;
        tenant.apply(berth_testbed::Backend::service("team-a/empty")).await;
        let backend = |name: &str, weight: u32| json!({"name": name, "port": 9000, "weight": weight});
        let backends = json!([backend("web", 1), backend("missing", 2), backend("empty", 1)]);
        tenant.apply(stream_route("UDPRoute", "udp", backends)).await;
        let mut udp = gateway("team-a/udp", "berth", &[]);
        udp["spec"]["listeners"] = json!([listener("UDP", 53)]);
        tenant.apply(udp).await;
        tenant.programmed("team-a/udp").await;
        let address = site.bystander.envoy.address(bed.udp_target_port("team-a/udp", 53).await);

        let is_answered = async |_| {
            let socket = UdpSocket::bind((bed.ip(), 0)).await.unwrap();
            socket.send_to(b"hello", address).await.unwrap();
            tokio::time::timeout(Duration::from_secs(3), socket.recv(&mut [0; 64])).await.is_ok()
        };
        let answers = futures::future::join_all((0..100).map(is_answered)).await;
        let answered = answers.into_iter().filter(|answered| *answered).count();
        assert!((20..=30).contains(&answered), "{answered} of 100 sessions were answered");
        site.finish().await;
    });
}
